"""The /v1 routes. A chat completion runs one question per choice, concurrently."""

import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from fastapi import APIRouter
from starlette.responses import Response

from localthought.answer import Answer
from localthought.methods import METHODS, together
from localthought.pipeline.planning import Plan
from localthought.server.chat import schemas
from localthought.server.chat.content import ContentBuilder
from localthought.server.chat.schemas import ChatRequest, ModelCard, ModelList
from localthought.server.errors import ApiError
from localthought.server.reporters import RequestReporter
from localthought.server.responses import EventEmitter, EventStreamResponse, JsonResponse
from localthought.server.service import ReasonerService, ServiceDependency
from localthought.trace import Event

_START_TIME = int(time.time())

router = APIRouter(prefix="/v1", tags=["OpenAI"])


@router.get("/models")
async def list_models(service: ServiceDependency) -> ModelList:
    """List the methods as models, with the default method first."""
    return ModelList(data=[ModelCard(id=name, created=_START_TIME) for name in service.methods])


@router.get("/models/{model}")
async def show_model(model: str, service: ServiceDependency) -> ModelCard:
    _parse_model_name(service, model)
    return ModelCard(id=model, created=_START_TIME)


@router.post(
    "/chat/completions",
    response_model=schemas.ChatCompletion,
    responses=EventStreamResponse.describe_events(schemas.ChatCompletionChunk),
)
async def complete_chat(request: ChatRequest, service: ServiceDependency) -> Response:
    """Answer the last message with the method that `model` names. Sources are appended to the content."""
    handler = _CompletionHandler(service, request)
    if request.stream:
        return EventStreamResponse(handler.stream_chunks)
    return JsonResponse(await handler.build_completion())


def _parse_model_name(service: ReasonerService, model: str) -> tuple[str, str | None]:
    """Return (method, library). The loaded model's name selects the default method."""
    if model == service.reasoner.model_name:
        return service.default_method, None
    method, _, library = model.partition("@")
    if method not in service.methods:
        message = f"Unknown model {model!r}. model must name a method: {', '.join(service.methods)}."
        raise ApiError(404, "model_not_found", message, param="model")
    return method, library or None


class _CompletionHandler:
    def __init__(self, service: ReasonerService, request: ChatRequest) -> None:
        self._service = service
        self._request = request
        self._reporter = RequestReporter()
        completion_id = f"chatcmpl-{secrets.token_hex(12)}"
        self._metadata = {"id": completion_id, "created": int(time.time()), "model": request.model}

    async def build_completion(self) -> dict[str, Any]:
        answers = await self._run_choices(lambda _, plan: self._service.run_plan(plan))
        choices = []
        for index, answer in enumerate(answers):
            text = ContentBuilder(self._request.stop_sequences).finish_content(answer, self._reporter.notes)
            message = {"role": "assistant", "content": text, "refusal": None}
            choices.append({"index": index, "message": message, "logprobs": None} | _get_final_fields(answer))
        usage = _sum_usage(answers)
        return self._metadata | {"object": "chat.completion", "choices": choices, "usage": usage}

    async def stream_chunks(self, emit: EventEmitter) -> None:
        options = self._request.stream_options
        usage_field = {"usage": None} if options and options.include_usage else {}
        chunk_fields = self._metadata | {"object": "chat.completion.chunk"} | usage_field

        async def stream_choice(index: int, plan: Plan) -> Answer:
            builder = ContentBuilder(self._request.stop_sequences)
            # A `short` answer is post-processed, and a custom method may rewrite its answer.
            can_stream = plan.settings.method in METHODS and not plan.settings.short

            def send_delta(delta: Mapping[str, str], **fields: object) -> None:
                choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": None} | fields
                emit(chunk_fields | {"choices": [choice]})

            def handle_event(event: Event) -> None:
                if event.type == "added" and event.node.id == 0:
                    send_delta({"role": "assistant", "content": ""})
                elif can_stream and (text := builder.process_event(event)):
                    send_delta({"content": text})

            answer = await self._service.run_plan(plan, handle_event)
            if remainder := builder.finish_content(answer, self._reporter.notes):
                send_delta({"content": remainder})
            send_delta({}, **_get_final_fields(answer))
            return answer

        answers = await self._run_choices(stream_choice)
        if usage_field:
            emit(chunk_fields | {"choices": [], "usage": _sum_usage(answers)})
        emit("[DONE]")

    async def _run_choices(self, run_choice: Callable[[int, Plan], Awaitable[Answer]]) -> list[Answer]:
        service = self._service
        method, library = _parse_model_name(service, self._request.model)
        turns, text = self._request.parse_messages()
        questions = self._request.build_questions(text, service.reasoner.settings)
        self._reporter.activate()
        with service.question_queue.reserve_slots(len(questions)):
            plans = [await service.create_plan(question, turns, method, library) for question in questions]
            return await together(run_choice(index, plan) for index, plan in enumerate(plans))


def _get_final_fields(answer: Answer) -> dict[str, object]:
    return {
        "finish_reason": "length" if answer.truncated else "stop",
        "citations": [citation.to_json() for citation in answer.citations],
    }


def _sum_usage(answers: Sequence[Answer]) -> dict[str, object]:
    """Count all prompt and generated tokens, including those of intermediate reasoning steps."""
    prompt_tokens = sum(answer.stats.prompt_tokens for answer in answers)
    completion_tokens = sum(answer.stats.generated_tokens for answer in answers)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": sum(answer.stats.cached_tokens for answer in answers)},
    }
