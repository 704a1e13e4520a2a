"""The Python API of `chat`, and the text of a saved conversation."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict

from localthought.answer import Answer
from localthought.engine import Message
from localthought.methods import METHODS
from localthought.methods.core.question import Question, Task
from localthought.pipeline.history import Turn, convert_to_messages, convert_to_turns
from localthought.reasoner import Reasoner
from localthought.settings import drop_none_values
from localthought.trace import Event


class Conversation:
    """Questions that depend on earlier turns. It is held in memory, and any number can share one Reasoner."""

    def __init__(
        self,
        reasoner: Reasoner,
        messages: Iterable[Message | Mapping[str, str]] = (),
        *,
        within: str | Sequence[str] = (),
        **settings: object,
    ) -> None:
        """`messages` are earlier turns. `within` and `settings` are those of `Reasoner.ask`."""
        parsed = list(map(_parse_message, messages))
        self._task = Task("\n\n".join(message.content for message in parsed if message.role == "system"))
        self._reasoner = reasoner
        self._overrides: dict[str, object] = {}
        self.turns = convert_to_turns(message for message in parsed if message.role != "system")
        self.within = within
        self.change(**settings)

    @property
    def messages(self) -> list[Message]:
        return convert_to_messages(self.turns)

    def change(self, **settings: object) -> None:
        """Set the method, or any per-question setting, for later turns. An invalid one changes nothing."""
        overrides = self._overrides | settings
        self.settings = self._reasoner.check(**overrides)
        self._overrides = overrides

    def clear(self) -> None:
        self.turns = []

    def ask(
        self,
        question: str,
        method: str | None = None,
        *,
        on_event: Callable[[Event], None] | None = None,
        **settings: object,
    ) -> Answer:
        """Answer, and add the turn. After an error or an interrupt, the conversation is unchanged."""
        overrides = self._overrides | drop_none_values(settings | {"method": method})
        # `within` is invalid for a method without a library, such as io.
        builtin_method = METHODS.get(self._reasoner.check(**overrides).method)
        answer = self._reasoner.ask(
            Question(question, task=self._task, settings=overrides),
            within=() if builtin_method and builtin_method.library == "unused" else self.within,
            turns=tuple(self.turns),
            on_event=on_event,
        )
        self.turns.append(Turn(question, answer.text, answer.query, answer))
        return answer


def _parse_message(message: Message | Mapping[str, str]) -> Message:
    if isinstance(message, Message):
        return message
    return Message(message.get("role"), message.get("content"))  # type: ignore[arg-type]  # Validated later.


def format_transcript(turns: Sequence[Turn], *, as_json: bool) -> str:
    """The JSON form is a list of messages, from which a new Conversation can continue."""
    if as_json:
        return json.dumps(list(map(asdict, convert_to_messages(turns))), indent=2, ensure_ascii=False) + "\n"
    return "\n".join(f"{paragraph}\n" for turn in turns for paragraph in _format_turn(turn))


def _format_turn(turn: Turn) -> Iterator[str]:
    yield f"Question: {turn.question}"
    yield f"Answer: {turn.reply}"
    if turn.answer:
        for citation in turn.answer.citations:
            page = f", page {citation.page}" if citation.page else ""
            location = f"{citation.path}{page}{citation.format_mail_suffix()}"
            yield f'Source: {location}: "{" ".join(citation.quote.split())}"'
        for sentence in turn.answer.sentences:
            if sentence.supported is False:
                yield f"Not supported: {sentence.text}"
