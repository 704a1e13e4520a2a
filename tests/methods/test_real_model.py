"""Each method once on the real model, and the Python API around contexts and user-defined methods."""

import re
import tomllib
from dataclasses import FrozenInstanceError
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from localthought import Question, Reasoner
from localthought.errors import LibraryError, UsageError
from localthought.methods import METHODS, Query, answer, find_method, together, walk

ROOT = Path(__file__).parents[2]
CONTRACTS = ROOT / "examples" / "contracts"
MANUAL = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
RENT = "How much is the rent for the Leeds office?"
KINDS = {
    "thot": {"analysis"},
    "compress": {"extract", "combination"},
    "cot": {"chain"},
    "cot-sc": {"chain", "vote"},
    "tot": {"thought"},
    "rat": {"chain", "thought", "correction"},
}


def get_manual_example(language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[number]


@pytest.fixture(scope="module")
def reasoner(shared_settings, smollm2):
    directories = {"models_dir": shared_settings.models_dir, "indexes_dir": shared_settings.indexes_dir}
    small = {"context_size": 1024, "top_k": 2, "branches": 2, "rounds": 1, "short": True}
    with Reasoner("smollm2-135m", docs=CONTRACTS, **directories, **small) as reasoner:
        yield reasoner


@pytest.mark.parametrize("method", KINDS)
def test_each_method_answers_from_library_and_fills_trace(reasoner, method):
    result = reasoner.ask(RENT, method)

    # The answer of so small a model is unreliable, so only its evidence is checked.
    assert any("86,500" in hit.text for hit in result.passages if hit.id in result.trace[-1].evidence)
    assert result.text == result.trace[-1].text != ""
    assert not result.abstained
    assert {node.kind for node in result.trace} == {"question", *KINDS[method], "answer"}
    assert result.stats.max_batch == (2 if method in ("compress", "cot-sc", "tot") else 1)
    assert KINDS.keys() | {"ratt", "rag", "io"} == METHODS.keys()


def test_oversized_context_needs_no_library_and_writes_no_file(home, smollm2):
    days = [f"On day {day} the ship sailed {day * 7} miles in calm weather." for day in range(54)]
    days[25] = "The gate code is 4711."
    with Reasoner(
        "smollm2-135m", context_size=1024, short=True, embedder="no/such-model", reranker="no/such-model"
    ) as reasoner:
        result = reasoner.ask("What is the gate code?", context="\n\n".join(days))

    assert (result.method, "4711" in result.text) == ("thot", True)
    assert [citation.quote for citation in result.citations] == [days[25]]
    assert result.coverage.passages_read == result.coverage.passages > 1
    assert sum(node.kind == "analysis" for node in result.trace) > 1
    assert not list(home.iterdir())


def test_all_reads_selected_files_in_shared_batches(reasoner):
    result = reasoner.ask(RENT, all=True, within=["leeds*", "agent*"])

    assert "86,500" in result.text
    assert (result.method, result.stats.max_batch > 1) == ("thot", True)
    assert (result.coverage.files_read, result.coverage.files) == (2, 2)
    assert result.coverage.passages_read == result.coverage.passages > 2


def test_manual_method_example_runs(reasoner, tmp_path):
    code = get_manual_example("python")
    assert len(code.splitlines()) < 30
    assert code == (ROOT / "examples" / "methods" / "second_hop.py").read_text(encoding="utf-8")
    (tmp_path / "mine.py").write_text(code, encoding="utf-8-sig", newline="\r\n")

    result = reasoner.ask(RENT, tmp_path / "mine.py")

    assert "86,500" in result.text
    assert [node.kind for node in result.trace] == ["question", "thought", "thought", "integration", "answer"]


def test_manual_task_and_prompt_examples_run(reasoner, tmp_path):
    names = {"reasoner": SimpleNamespace(ask=partial(reasoner.ask, context="Sums are exact."))}
    exec(get_manual_example("python", 1), names)
    (tmp_path / "prompts.toml").write_text(get_manual_example("toml"))

    async def echo_system_message(inquiry):
        return inquiry.trace.add("answer", [inquiry.root], 0, text=inquiry.prompt([], "").messages[0].content)

    result = reasoner.ask(RENT, echo_system_message, prompts=tmp_path / "prompts.toml")

    assert [node.kind for node in names["answer"].trace[:3]] == ["question", "thought", "thought"]
    assert result.text == tomllib.loads(get_manual_example("toml"))["layout"]["system"]


def test_method_api_accepts_documented_keywords(reasoner):
    async def use_every_call(inquiry):
        [hits] = inquiry.search(queries=[Query(text=inquiry.query, thought="rent")])
        node = inquiry.trace.add(kind="thought", parents=[inquiry.root], round=1)

        def make_prompt(passages):
            template = "{question} Use {unit}."
            return inquiry.prompt(
                passages=passages, template=template, notes="", reply_start="It", unit="pounds"
            )

        fitted = inquiry.read(node=node, passages=hits, make_prompt=make_prompt, reply_tokens=8)
        prompt = make_prompt(fitted)
        await inquiry.write(
            node=node, prompt=prompt, max_tokens=8, temperature=0, stop=["\n"], one_sentence=True
        )
        follow_up = prompt.followed_by(reply=f"It {node.text}", request="Is that right?")
        [node.score] = await together(calls=[inquiry.chance_of_yes(prompt=follow_up)])
        analysis = await walk(inquiry=inquiry, parent=node, passages=fitted[:1])
        with pytest.raises(FrozenInstanceError):
            inquiry.question = "Another question"
        return await answer(inquiry=inquiry, parent=analysis, passages=fitted, notes=node.text)

    events = []
    plan = reasoner.plan(question=RENT, method=use_every_call, library=None, within="leeds*", context=None)
    result = reasoner.start(plan=plan, on_event=events.append).result()

    assert [node.kind for node in result.trace] == ["question", "thought", "analysis", "answer"]
    assert 0 < result.trace[1].score < 1
    assert {hit.path.name for hit in result.passages} == {"leeds-lease.md"}
    assert [hit for event in events for hit in event.passages] == result.passages


def test_one_batch_mixes_methods_functions_and_contexts(reasoner):
    async def answer_from_first_hit(inquiry):
        return await answer(inquiry, inquiry.root, inquiry.search_for_question()[:1])

    questions = [
        Question(RENT, settings={"method": method}) for method in (answer_from_first_hit, "rag", "io")
    ]
    custom, rag, refused = reasoner.ask_many(questions, context="The rent for the Leeds office is £12.")

    assert (custom.method, rag.method, custom.stats.max_batch) == ("answer_from_first_hit", "rag", 2)
    assert "12" in custom.text
    assert "io reads nothing" in str(refused)


@pytest.mark.filterwarnings("error:Module globals:DeprecationWarning")
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("async def method(inquiry)\n", r"SyntaxError.*line 1"),
        ("\nimport no_such_module", r"mine.py, line 2 failed with ModuleNotFoundError"),
        ("raise SystemExit(3)", "line 1 failed with SystemExit"),
        ("async def other(inquiry): ...", "has no method"),
        ("def method(inquiry): ...", "is not a method.*async def"),
        ("async def method(): ...", "must take one argument"),
        ("async def method(inquiry):\n    return 'Leeds'", "returned str"),
        ("async def method(inquiry):\n    inquiry.serch()", "line 2 failed with AttributeError"),
    ],
)
def test_invalid_method_file_error_names_cause(reasoner, tmp_path, code, cause):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(UsageError, match=cause):
        reasoner.ask(RENT, tmp_path / "mine.py")


def test_invalid_settings_are_reported_before_model_lookup(tmp_path):
    (tmp_path / "prompts.toml").write_text("cot.thinks = ''")
    for settings, cause in [
        ({"prompts": tmp_path / "prompts.toml"}, "cot.thinks is unknown"),
        ({"method": "missing.py"}, "Cannot read the method"),
        ({"context": tmp_path / "missing.txt"}, "cannot be opened"),
        ({"context": "Text.", "docs": CONTRACTS}, "only one"),
        ({"reading": "slow"}, "plain or thot"),
        ({"without": "leaves"}, "no part 'leaves'"),
        ({"all": True}, "--all answers from documents"),
    ]:
        with pytest.raises((UsageError, LibraryError), match=cause):
            Reasoner("no-such-model", **settings)
    with pytest.raises(UsageError, match="cot-sc"):
        find_method("cotsc")
