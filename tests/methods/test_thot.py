"""Thread of Thought in one call, in chunks, and over all passages, against a scripted model."""

import asyncio
import itertools
import re
from contextlib import contextmanager
from dataclasses import replace

import pytest

from localthought import Question
from localthought.engine import Message
from localthought.methods import walk
from localthought.progress import Reporter
from tests.methods.scripted import (
    QUESTION,
    ScriptedLibrary,
    ScriptedModel,
    create_inquiry,
    create_passage,
    create_plan,
    get_nodes,
    get_prompt_text,
    run_method,
)

ITEMS = ["Item" + "".join(letters) for letters in itertools.product("bcfhjkmpqrtvwxz", repeat=3)]
TRIGGER = "Walk me through this context in manageable parts step by step, summarizing and analyzing as we go."


class RecordingReporter(Reporter):
    def __init__(self):
        self.tasks = []

    @contextmanager
    def track_progress(self, label, total, unit):
        done = []
        yield done.append
        self.tasks.append((total, sum(done), unit))


def create_long_passages(count, words=100):
    """Each opens with the sentence that matters."""
    return [
        create_passage(n, f"{ITEMS[n]} is due. Filler " + " ".join(f"{n}x{i}" for i in range(words)))
        for n in range(count)
    ]


def extract_items(text):
    return list(dict.fromkeys(re.findall(r"Item[a-z]{3}", text)))


def create_echo_model(context_size, **script):
    """A model that reports each item that it is shown."""

    def echo_chunk_items(n):
        return " ".join(
            f"{item} is due."
            for item in extract_items(get_prompt_text(model.prompt).split("Notes so far")[0])
        )

    def echo_all_items(n):
        return " ".join(f"{item}." for item in extract_items(get_prompt_text(model.prompt)))

    model = ScriptedModel(
        context_size,
        **{"find": echo_chunk_items, "combine": echo_all_items, "answer": echo_all_items} | script,
    )
    return model


def test_second_greedy_call_continues_first():
    model = ScriptedModel()
    _, answer = run_method(model, ScriptedLibrary(), method="thot", abstain=False)

    (_, first), (_, second) = model.calls
    assert re.search(rf"Fact number 0\..*Who signs\?\s+{TRIGGER}$", first.messages[-1].content, re.DOTALL)
    assert second.messages[:-1] == [*first.messages, Message("assistant", "Analysis 0.")]
    assert second.messages[-1].content.endswith("Therefore, the answer:")
    assert [sampling.temperature for sampling in model.samplings] == [0, 0]
    assert (model.samplings[1].max_tokens, model.samplings[1].stop, answer.evidence) == (2048, [], [0])


def test_trigger_is_configurable_and_braces_stay_literal():
    model = ScriptedModel()
    run_method(model, None, method="thot", trigger="Go through {question} {0}.")
    assert model.calls[0][1].messages[-1].content.endswith("Go through {question} {0}.")


def test_oversized_context_is_chunked_in_order_with_carried_notes():
    model, progress, context = create_echo_model(1024), RecordingReporter(), create_long_passages(40)

    inquiry, answer = run_method(model, None, Question(QUESTION, context=context), progress, method="thot")

    chunks = [extract_items(prompt.split("Notes so far")[0]) for prompt in model.get_requests("analyse")]
    assert [item for chunk in chunks for item in chunk] == extract_items(answer.text) == ITEMS[:40]
    assert ITEMS[0] in model.get_requests("analyse")[1].split("Notes so far")[1]
    assert answer.evidence == list(inquiry.recorder.passages) == list(range(40))
    assert progress.tasks == [(len(chunks), len(chunks), "parts")]


@pytest.mark.parametrize(
    "merging", ["Merged.", " ".join(map(str, range(999)))], ids=["complete", "truncated"]
)
def test_notes_stay_bounded_and_keep_first_finding(merging):
    model = create_echo_model(1024, combine=lambda n: merging)
    inquiry = create_inquiry(model, create_plan(None))

    notes = asyncio.run(
        walk(inquiry, inquiry.root, [create_passage(-1, "Northgate signs."), *create_long_passages(200)])
    )

    assert "Northgate signs." in notes.text
    assert "Northgate signs." in model.get_requests("analyse")[-1]
    assert len(notes.text.split()) <= 256
    assert ITEMS.index(extract_items(notes.text)[-1]) > 180
    assert bool(notes.notes) == (merging != "Merged.")


def test_closest_passage_is_included_in_answer_prompt():
    context = create_long_passages(30)
    context[17] = create_passage(17, "Northgate signs all leases.")
    model = ScriptedModel(1024)
    run_method(model, None, Question(QUESTION, context=context), method="thot")
    assert "Northgate signs all leases." in model.get_requests("answer")[0]


def test_oversized_passage_is_split_and_recorded_whole():
    whole = create_passage(0, " ".join(ITEMS[:3000]))
    model = ScriptedModel(512)
    inquiry, _ = run_method(model, None, Question(QUESTION, context=[whole]), method="thot")
    assert extract_items(" ".join(model.get_requests("analyse"))) == whole.text.split()
    assert inquiry.recorder.passages == {0: whole}


@pytest.mark.parametrize("count", [2, 40])
def test_history_is_analyzed_as_context(count):
    turns = [Message(("user", "assistant")[hit.id % 2], hit.text) for hit in create_long_passages(count)]
    model = create_echo_model(1024)
    inquiry, answer = run_method(model, None, Question(QUESTION, history=turns), method="thot")
    assert extract_items(answer.text) == ITEMS[:count]
    assert (inquiry.recorder.passages, answer.evidence) == ({}, [])


def test_all_reads_files_separately_and_concurrently():
    def score_relevance(n):
        return 0.9 if ITEMS.index(extract_items(get_prompt_text(model.prompt))[0]) % 3 == 0 else 0.01

    model, progress = create_echo_model(2048, bears=score_relevance), RecordingReporter()
    library = ScriptedLibrary(files=[[hit] for hit in create_long_passages(60, words=5)])

    inquiry, answer = run_method(model, library, reporter=progress, all=True)

    assert (library.searches, model.max_concurrency["analyse"]) == ([], 16)
    assert [extract_items(prompt) for prompt in model.get_requests("analyse")] == [
        [item] for item in ITEMS[:60]
    ]
    assert extract_items(answer.text) == ITEMS[:60:3]
    assert answer.evidence == list(range(0, 60, 3))
    assert (len(inquiry.recorder.passages), progress.tasks) == (60, [(60, 60, "passages")])


@pytest.mark.parametrize("count", [20, 700])
def test_all_keeps_every_item_when_notes_exceed_context(count):
    model = create_echo_model(512)
    _, answer = run_method(
        model, ScriptedLibrary(files=[[hit] for hit in create_long_passages(count, 1)]), all=True
    )
    assert extract_items(answer.text) == ITEMS[:count]
    assert (len(model.get_requests("answer")) > 1) == (count == 700)


@pytest.mark.parametrize("probability", [0.7, 0.99])
def test_notes_are_verbatim_unless_probability_is_high(probability):
    model = ScriptedModel(bears=lambda n: probability, find=lambda n: "The Derby lease ends in 2027.")
    derby = create_passage(0, "Tea is dear. The Derby lease ends in 2030.")
    table = create_passage(1, "Lease | End\nHull | 2027\nYork | 2031\nBath | 2027")
    run_method(model, ScriptedLibrary(files=[[derby], [table]]), "Which leases end in 2027?", all=True)

    [notes] = model.get_requests("answer")
    assert all(
        text in notes for text in ("file0.txt:\nThe Derby lease ends in 2030.", "End: Hull | 2027", "Bath")
    )
    assert not any(text in notes for text in ("Tea", "York"))
    assert ("Derby lease ends in 2027" in notes) == (probability == 0.99)


def test_all_sorts_files_by_relevance():
    model = ScriptedModel()
    files = [
        [create_passage(0, "Rain fell.")],
        [create_passage(1, "Northgate signs.")],
        [create_passage(2, "Snow fell.")],
    ]
    run_method(model, ScriptedLibrary(files=files), all=True)
    assert re.findall(r"file(\d)", model.get_requests("answer")[0]) == ["1", "0", "2"]


def test_notes_are_reduced_by_level_and_keep_question_matches():
    files = [[hit] for hit in create_long_passages(900, 1)]
    files[333] = [create_passage(333, "Northgate signs.")]
    model = create_echo_model(
        512, combine=lambda n: " is due. ".join(extract_items(get_prompt_text(model.prompt))[:5])
    )
    inquiry, _ = run_method(model, ScriptedLibrary(files=files), all=True)

    [notes] = model.get_requests("answer")
    assert all(text in notes for text in (ITEMS[0], "Northgate signs.", ITEMS[899]))
    assert {node.round for node in get_nodes(inquiry, "combination")} >= {2, 3}


def test_all_reads_long_context_to_its_end():
    context = [replace(hit, path=create_passage(0).path) for hit in create_long_passages(50)]
    _, answer = run_method(
        create_echo_model(1024), None, Question("Summarise it.", context=context), all=True
    )
    assert extract_items(answer.text) == ITEMS[:50]


@pytest.mark.parametrize("abstain", [True, False])
def test_all_abstains_when_no_chunk_is_relevant(abstain):
    model = ScriptedModel(bears=lambda n: 0.0)
    inquiry, answer = run_method(
        model, ScriptedLibrary(files=[[create_passage(0)]]), all=True, abstain=abstain
    )
    assert (bool(inquiry.recorder.abstention_ids), answer.evidence, bool(model.get_requests("answer"))) == (
        abstain,
        [],
        not abstain,
    )
