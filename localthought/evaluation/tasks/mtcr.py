"""Multi-turn response, built from Multi-Session Chat (Xu et al. 2021) as the ThoT paper does."""

import random
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import ClassVar

from localthought.answer import Answer
from localthought.engine import Message, Model, Prompt, SamplingParams
from localthought.errors import UsageError
from localthought.evaluation.benchmark import Benchmark, Dataset, Item, Metric, Scores
from localthought.evaluation.data import Row, find_file, read_rows, shuffle_items
from localthought.evaluation.tasks import load_prompts
from localthought.evaluation.tasks.judge import get_yes_probability, grade_criteria
from localthought.methods.core.question import Question, Task
from localthought.system.concurrency import together
from localthought.text.sentences import split_sentences
from localthought.text.terms import compute_overlap_ratio, extract_term_set

_PROMPTS = load_prompts("mtcr")
_TASK = Task(**_PROMPTS["task"])
_CRITERIA: dict[str, str] = _PROMPTS["judge"]["criteria"]
_GRADE_RANGE = (1, 5)
_SPEAKERS = {"user": "Speaker 1", "assistant": "Speaker 2"}
_TEST_FILE = "msc_dialogue/session_3/test.txt"

_MAX_CANDIDATE_FACTS = 3
_SINGLE_LINE = SamplingParams(max_tokens=48, stop=("\n",))
_MAX_PERSONA_OVERLAP = 0.5


class MultiTurnResponse(Benchmark):
    metrics = (
        *(Metric(name, name.capitalize(), *_GRADE_RANGE, judged=True) for name in ["average", *_CRITERIA]),
        Metric("rebuilt", "Rebuilt %", high=None),
    )
    downloads: ClassVar = {"msc_v0.1.tar.gz": "https://parl.ai/downloads/msc/msc_v0.1.tar.gz"}
    settings = frozendict(abstain=False)
    uses_library = False

    def load(self, data: Path) -> Dataset:
        file = find_file(data, f"**/{_TEST_FILE}", "*.jsonl*", "*.tar.gz", "test.txt")
        items = _read_archive(file) if file.name.endswith(".tar.gz") else read_rows(file, _parse_item)
        return Dataset(shuffle_items(items))

    async def prepare(self, model: Model, item: Item) -> Item:
        """Generate Speaker 1's last message, so that a good reply requires Speaker 2's persona.

        If no candidate is acceptable, keep the crowdworker's message.
        """
        persona = item.reference["persona"]
        facts = random.Random(item.id).sample(persona, min(_MAX_CANDIDATE_FACTS, len(persona)))
        messages = await together(_generate_message(model, item.question.history, fact) for fact in facts)
        for fact, message in zip(facts, messages, strict=True):
            if await _is_acceptable_message(model, message, fact, persona):
                reference = item.reference | {"written_by": "model", "fact": fact}
                return replace(item, question=replace(item.question, text=message), reference=reference)
        return item

    def score(self, item: Item, answers: Sequence[Answer]) -> Scores:
        return Scores({"rebuilt": 100 * (item.reference["written_by"] == "model")})

    async def judge(self, model: Model, item: Item, answers: Sequence[str]) -> Scores:
        [answer] = answers
        grades = dict.fromkeys(_CRITERIA, float(min(_GRADE_RANGE)))
        if answer.strip():
            context = _PROMPTS["judge"]["material"].format(
                conversation=_format_transcript(item.question.history),
                persona=" ".join(item.reference["persona"]),
                message=item.question.text,
                answer=answer,
            )
            grades = await grade_criteria(model, context, _CRITERIA, *_GRADE_RANGE)
        return Scores({"average": fmean(grades.values())} | grades)


async def _generate_message(model: Model, history: Sequence[Message], fact: str) -> str:
    texts = _PROMPTS["build"]
    request = texts["situation"].format(conversation=_format_transcript(history), fact=fact)
    first = Prompt([Message("system", texts["system"]), Message("user", request)], texts["situation_start"])
    situation = await model.generate(first, _SINGLE_LINE)
    second = first.followed_by(first.reply_start + situation.text, texts["message"])
    message = await model.generate(replace(second, reply_start=texts["message_start"]), _SINGLE_LINE)
    # Drop the text after the question mark, which could contain the answer.
    return "".join(message.text.partition("?")[:2]).strip(' "“')


async def _is_acceptable_message(model: Model, message: str, fact: str, persona: Sequence[str]) -> bool:
    leaks_persona = any(
        compute_overlap_ratio(extract_term_set(entry), extract_term_set(message)) > _MAX_PERSONA_OVERLAP
        for entry in persona
    )
    if leaks_persona or "?" not in message:
        return False
    context = _PROMPTS["build"]["material"].format(fact=fact, message=message)
    return await get_yes_probability(model, context, _PROMPTS["build"]["relevant"]) > 0.5


def _format_transcript(history: Sequence[Message]) -> str:
    return "\n".join(f"{_SPEAKERS[turn.role]}: {turn.content}" for turn in history)


def _read_archive(archive: Path) -> list[Item]:
    try:
        with tarfile.open(archive) as members, tempfile.TemporaryDirectory() as directory:
            for member in members:
                if member.name.endswith(_TEST_FILE) and (content := members.extractfile(member)):
                    file = Path(directory, "test.txt")
                    file.write_bytes(content.read())
                    return read_rows(file, _parse_item)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise UsageError(f"Cannot read {archive}: {error}. Download it again.") from error
    raise UsageError(f"{archive} does not contain {_TEST_FILE}. Pass the Multi-Session Chat archive.")


def _parse_item(_: int, row: Row) -> Item:
    # Chat templates require alternating roles, including across session boundaries.
    turns = [
        Message(role, " ".join(turn.content for turn in group))
        for role, group in groupby(_iterate_turns(row), key=lambda turn: turn.role)
    ]
    *history, last = turns[:-1] if turns[-1].role == "assistant" else turns
    persona = [fact for entry in row["personas"][1] for fact in split_sentences(entry)]
    question = Question(last.content, task=_TASK, history=history)
    reference = {"persona": persona, "written_by": "crowdworker"}
    return Item(row["metadata"]["initial_data_id"], question, reference)


def _iterate_turns(row: Row) -> Iterator[Message]:
    pause = ""
    for session in [*row["previous_dialogs"], row]:
        for index, turn in enumerate(session["dialog"]):
            tokens = [*([] if index else pause.split()), *turn["text"].split()]
            # The published `id` of a session's first turn is sometimes a number, so use the index.
            yield Message("assistant" if index % 2 else "user", " ".join(tokens))
        pause = f"({session['time_num']} {session.get('time_unit')} later)" if "time_num" in session else ""
