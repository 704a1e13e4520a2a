"""The Python API, with the real model, encoders and library."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from localthought import LocalthoughtError, Reasoner
from localthought.errors import ContextError, UsageError
from localthought.pipeline.resources import fetch_encoders
from localthought.progress import Reporter

ROOT = Path(__file__).parents[1]
CONTRACTS = ROOT / "examples" / "contracts"
RENT = "How much is the rent for the Leeds office?"


@pytest.fixture(autouse=True, scope="module")
def models(smollm2, shared_settings):
    fetch_encoders(shared_settings, Reporter())


@pytest.fixture(scope="module")
def reasoner(shared_settings, models):
    directories = {"models_dir": shared_settings.models_dir, "indexes_dir": shared_settings.indexes_dir}
    with Reasoner("smollm2-135m", docs=CONTRACTS, **directories) as reasoner:
        yield reasoner


def test_ask_streams_inside_running_event_loop(reasoner):
    events = []

    async def run_notebook_cell():
        return reasoner.ask(RENT, method="rag", short=True, on_event=events.append)

    answer = asyncio.run(run_notebook_cell())

    assert "86,500" in answer.text
    assert "".join(event.text for event in events if event.node.kind == "answer") == answer.text


def test_threads_get_their_own_answers(reasoner):
    questions = {"What is the capital of France?": "Paris", "What is the capital of Japan?": "Tokyo"}
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda question: reasoner.ask(question, "io", short=True), questions))
    assert all(questions[answer.question] in answer.text for answer in answers)


def test_reasoner_is_usable_after_errors(reasoner):
    with pytest.raises(ZeroDivisionError):
        reasoner.ask(RENT, on_event=lambda event: event.type == "text" and 1 / 0)
    with pytest.raises(UsageError, match="on_event cannot ask"):
        reasoner.ask(RENT, on_event=lambda event: reasoner.ask(RENT))
    with pytest.raises(UsageError, match="list of questions"):
        next(reasoner.ask_many(RENT))
    with pytest.raises(UsageError, match="model cannot be set"):
        reasoner.ask(RENT, model="other")
    empty, long, answer = reasoner.ask_many(["", "a" * 2_000_000, RENT], "rag", short=True)

    assert isinstance(empty, UsageError)
    assert isinstance(long, ContextError)
    assert "86,500" in answer.text


def test_garbage_collected_reasoner_frees_model():
    initial_threads = set(threading.enumerate())
    Reasoner("smollm2-135m")
    gc.collect()
    for thread in set(threading.enumerate()) - initial_threads:
        thread.join(timeout=30)
    assert set(threading.enumerate()) <= initial_threads


def test_close_cancels_question_with_error():
    reasoner = Reasoner("smollm2-135m")
    with pytest.raises(LocalthoughtError, match="closed"):
        reasoner.ask("Write a long story.", "io", on_event=lambda event: reasoner.close())
    with pytest.raises(LocalthoughtError, match="closed"):
        reasoner.ask("Why?")
