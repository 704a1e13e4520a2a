"""Request and response schemas of the chat API. Unsupported request fields are ignored."""

import secrets
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from localthought.engine import Message
from localthought.methods.core.question import Question, Task
from localthought.methods.core.steps import SAMPLING_TEMPERATURE
from localthought.methods.core.templates import load_prompts
from localthought.pipeline.history import Turn, convert_to_turns
from localthought.server import admission
from localthought.server.chat.content import strip_sources
from localthought.server.errors import ApiError
from localthought.server.native.schemas import Citation
from localthought.settings import Settings

_SEED_MODULUS = 1 << 63
_StopSequence = Annotated[str, StringConstraints(max_length=admission.MAX_STOP_CHARS)]
_StopSequenceList = Annotated[list[_StopSequence], Field(max_length=admission.MAX_STOP_SEQUENCES)]
FinishReason = Literal["stop", "length"]


class ContentPart(BaseModel):
    type: Literal["text", "refusal"]
    text: str = ""


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None
    tool_calls: list[object] | None = None

    @property
    def text(self) -> str:
        parts = self.content or ""
        text = parts if isinstance(parts, str) else "\n".join(part.text for part in parts)
        return strip_sources(text) if self.role == "assistant" else text


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    model: str = Field(description="METHOD or METHOD@LIBRARY, such as `ratt` or `ratt@contracts`.")
    messages: list[ChatMessage] = Field(min_length=1, max_length=admission.MAX_MESSAGES)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: int | None = Field(None, ge=1, le=admission.MAX_CHOICES)
    stop: _StopSequence | _StopSequenceList | None = None
    seed: int | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)

    @property
    def stop_sequences(self) -> list[str]:
        return list(filter(None, self.stop if isinstance(self.stop, list) else [self.stop]))

    def parse_messages(self) -> tuple[list[Turn], str]:
        """Return the earlier turns, without tool calls, and the text of the question."""
        messages = [
            Message(message.role, message.text)
            for message in self.messages
            if message.role in ("user", "assistant") and not message.tool_calls
        ]
        if messages[-1:] == [Message("assistant", "")]:
            messages.pop()  # Some clients append an empty placeholder for the reply.
        if not messages or messages[-1].role != "user":
            raise ApiError(400, "invalid_value", "The last message must have role 'user'.", param="messages")
        *turns, last_turn = convert_to_turns([*messages, Message("assistant", "")])
        return turns, last_turn.question

    def build_questions(self, text: str, defaults: Settings) -> list[Question]:
        """Return one question for each of the `n` choices."""
        first_temperature = other_temperature = self.temperature
        if self.temperature is None:
            # At temperature 0, all choices would be identical.
            first_temperature = defaults.temperature
            other_temperature = defaults.temperature or SAMPLING_TEMPERATURE
        temperatures = [first_temperature] + [other_temperature] * ((self.n or 1) - 1)
        seed = self.seed
        if seed is None:
            # A random seed makes a client's "regenerate" produce a different answer.
            seed = secrets.randbits(31) if self.temperature else defaults.seed
        task = self._build_task(defaults)
        return [
            Question(text, task=task, settings={"temperature": value, "seed": (seed + index) % _SEED_MODULUS})
            for index, value in enumerate(temperatures)
        ]

    def _build_task(self, defaults: Settings) -> Task:
        texts = [item.text for item in self.messages if item.role in ("system", "developer") and item.text]
        # Appended, because a client's default system message must not replace the grounding instructions.
        instructions = "\n\n".join([load_prompts(defaults)["layout"]["system"], *texts]) if texts else ""
        max_tokens = self.max_completion_tokens or self.max_tokens
        return Task(
            instructions,
            answer_tokens=max_tokens and min(max_tokens, admission.MAX_ANSWER_TOKENS),
            answer_stop=[*self.stop_sequences, "\n"] if defaults.short else self.stop_sequences,
        )


class ModelCard(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "localthought"


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]


class PromptTokensDetails(BaseModel):
    cached_tokens: int


class CompletionUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails


class AssistantMessage(BaseModel):
    role: Literal["assistant"]
    content: str
    refusal: None


class CompletionChoice(BaseModel):
    index: int
    message: AssistantMessage
    finish_reason: FinishReason
    logprobs: None
    citations: list[Citation]


class ChatCompletion(BaseModel):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[CompletionChoice]
    usage: CompletionUsage


class ChoiceDelta(BaseModel):
    role: Literal["assistant"] | None = None
    content: str | None = None


class ChunkChoice(BaseModel):
    index: int
    delta: ChoiceDelta
    finish_reason: FinishReason | None
    logprobs: None
    citations: list[Citation] = []


class ChatCompletionChunk(BaseModel):
    id: str
    object: Literal["chat.completion.chunk"]
    created: int
    model: str
    choices: list[ChunkChoice]
    usage: CompletionUsage | None = None
