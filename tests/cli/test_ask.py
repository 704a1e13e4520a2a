"""`localthought ask`, with the real model, encoders and library."""

import json
import re

import pytest
from reportlab.pdfgen.canvas import Canvas

from localthought.pipeline.resources import fetch_encoders
from localthought.progress import Reporter
from tests.cli.support import CONTRACTS_DIRECTORY, MODEL_FLAGS, RENT_QUESTION, ROOT, run_cli


@pytest.fixture(autouse=True, scope="module")
def downloaded_models(smollm2, shared_settings):
    fetch_encoders(shared_settings, Reporter())


def run_ask(*arguments, **options):
    return run_cli("ask", *arguments, **options)


def run_ask_json(*arguments):
    return json.loads(run_ask(*arguments, *MODEL_FLAGS, "--json").stdout)


def test_exhaustive_ratt_batches_branches_and_caches_most_tokens():
    answer = run_ask_json(
        RENT_QUESTION,
        "--docs",
        CONTRACTS_DIRECTORY,
        "--branches",
        4,
        "--rounds",
        2,
        "--exhaustive",
        "--short",
    )

    assert (answer["question"], answer["method"], answer["model"]) == (RENT_QUESTION, "ratt", "smollm2-135m")
    assert answer["answer"]
    assert answer["abstained"] is False
    assert "£86,500" in answer["passages"][0]["text"]
    assert {"path", "page", "heading", "text", "score"} <= answer["passages"][0].keys()
    nodes = answer["trace"]["nodes"]
    round_kinds = ["thought"] * 4 + ["correction"] * 4 + ["integration"]
    assert [node["kind"] for node in nodes] == ["question", *round_kinds * 2, "answer"]
    passage_ids = [passage["id"] for passage in answer["passages"]]
    assert sorted(passage_ids) == sorted({passage for node in nodes for passage in node["evidence"]})
    stats = answer["stats"]
    assert stats["max_batch"] >= 4
    assert stats["prompt_tokens"] / 2 <= stats["cached_tokens"] < stats["prompt_tokens"]
    assert stats["decode_steps"] < stats["generated_tokens"] / 2


def test_citation_has_path_page_and_exact_quote(tmp_path):
    pdf = Canvas(str(tmp_path / "guide.pdf"))
    for sentence in "Visitors sign in at the desk.", "The gate code is 4711.":
        pdf.drawString(72, 720, sentence)
        pdf.showPage()
    pdf.save()

    arguments = "What is the gate code?", "--docs", tmp_path, "--method", "rag", "--short"
    answer, stdout = run_ask_json(*arguments), run_ask(*arguments, *MODEL_FLAGS).stdout

    assert f'Sources\n  {tmp_path / "guide.pdf"}, page 2\n    "The gate code is 4711."' in stdout

    assert answer["citations"] == [
        {"path": str(tmp_path / "guide.pdf"), "page": 2, "quote": "The gate code is 4711."}
    ]


def test_tree_prints_to_stderr_and_answer_to_stdout(monkeypatch):
    monkeypatch.chdir(ROOT)

    result = run_ask(
        RENT_QUESTION,
        "--docs",
        CONTRACTS_DIRECTORY,
        "--rounds",
        1,
        "--branches",
        2,
        "--top-k",
        1,
        "--short",
        *MODEL_FLAGS,
    )

    assert re.search(r"Round 1, \w+ search\n├─ key fact.*integrated", result.stderr, re.DOTALL)
    assert "Round 1" not in result.stdout
    assert re.search(r"\w.*\n\nSources\n.* examples/contracts/", result.stdout, re.DOTALL)


def test_tree_is_determined_by_seed():
    def get_node_texts(seed):
        answer = run_ask_json("Why is the sky blue?", "--rounds", 1, "--short", "--seed", seed)
        return [node["text"] for node in answer["trace"]["nodes"]]

    assert get_node_texts(1) == get_node_texts(1) != get_node_texts(2)


def test_batch_preserves_order_and_continues_after_error(tmp_path):
    questions = [RENT_QUESTION, "why " * 9000 + "not?", "Who repairs the roof?"]
    (tmp_path / "questions.txt").write_text("\r\n\r\n".join(questions), encoding="utf-8-sig", newline="")

    options = "--docs", CONTRACTS_DIRECTORY, "--method", "rag", "--short", "--json"
    result = run_ask("--batch", tmp_path / "questions.txt", *options, *MODEL_FLAGS, exit_code=1)

    rent, rejected, roof = map(json.loads, result.stdout.splitlines())
    assert [line["question"] for line in (rent, rejected, roof)] == questions
    assert "86,500" in rent["answer"]
    assert rent["stats"]["max_batch"] == 2
    assert re.search(r"9,\d\d\d tokens.*8,192", rejected["error"])


def test_passages_exceeding_context_are_dropped_with_trace_note(tmp_path):
    for number in range(8):
        clauses = " ".join(f"Crane {number} lifts {ton * 7} tonnes at berth {ton}." for ton in range(18))
        (tmp_path / f"crane{number}.txt").write_text(clauses)

    options = "--context-size", 1024, "--top-k", 8, "--method", "rag", "--short"
    answer = run_ask_json("What does crane 3 lift?", "--docs", tmp_path, *options)

    answer_node = answer["trace"]["nodes"][-1]
    assert 0 < len(answer_node["evidence"]) < 8
    assert any("Left out, for lack of context" in note for note in answer_node["notes"])


def test_question_exceeding_context_reports_both_sizes():
    result = run_ask("why " * 1500, "--context-size", 1024, *MODEL_FLAGS, exit_code=1)
    assert re.search(r"1,5\d\d tokens.*1,024", result.stderr)


def test_docs_accepts_several_paths_and_in_filters_them():
    files = CONTRACTS_DIRECTORY / "leeds-lease.md", CONTRACTS_DIRECTORY / "insurance.md"
    answer = run_ask_json(
        "--docs", *files, RENT_QUESTION, "--in", "insur*", "--method", "rag", "--no-abstain", "--short"
    )
    assert {passage["path"] for passage in answer["passages"]} == {str(files[1])}


def test_piped_context_creates_no_index(home):
    result = run_ask(
        "What is the gate code?", "--context", "-", "--short", *MODEL_FLAGS, input="The gate code is 4711."
    )
    assert "analysis" in result.stderr
    assert "Read 1 of 1 passage, in 1 of 1 file." in result.stdout
    assert not (home / "indexes").exists()


def test_all_reads_every_passage_of_selected_files():
    options = "--docs", CONTRACTS_DIRECTORY, "--in", "agent*", "--in", "insur*", "--top-k", 1, "--short"
    assert run_ask_json("Who is the agent?", *options, "--method", "rag")["coverage"]["files_read"] == 1
    coverage = run_ask_json("Who is the agent?", *options, "--all")["coverage"]
    assert (coverage["passages_read"], coverage["files_read"]) == (coverage["passages"], 2)


def test_unanswerable_question_abstains_unless_no_abstain():
    arguments = "Why do cats purr?", "--docs", CONTRACTS_DIRECTORY, "--method", "rag", "--short", "--top-k", 1
    abstention, forced = run_ask_json(*arguments), run_ask_json(*arguments, "--no-abstain")
    assert (abstention["abstained"], abstention["citations"], forced["abstained"]) == (True, [], False)


def test_trace_page_contains_every_batch_answer(tmp_path):
    questions = ["What is a pear?", "What is a plum?"]
    options = "--method", "io", "--short", "--json", "--trace", tmp_path / "trace.html"
    result = run_ask("--batch", "-", *options, *MODEL_FLAGS, input="\n".join(questions))

    data = re.search(r'json">(.*)</script>', (tmp_path / "trace.html").read_text(encoding="utf-8"))[1]
    assert json.loads(data)["answers"] == list(map(json.loads, result.stdout.splitlines()))


def test_answer_is_printed_when_trace_write_fails(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "custom.py").write_text(
        "import os\n"
        "async def method(inquiry):\n"
        f"    os.rmdir({str(tmp_path / 'out')!r})\n"
        "    return inquiry.trace.add('verdict', [inquiry.root], 1, text='Because.')\n"
    )
    result = run_ask(
        "Why?",
        "--method",
        tmp_path / "custom.py",
        "--trace",
        tmp_path / "out/a.html",
        *MODEL_FLAGS,
        exit_code=1,
    )
    assert result.stdout == "Because.\n"
    assert "Cannot write" in result.stderr


def test_markup_and_control_characters_print_literally(tmp_path):
    (tmp_path / "[red]\x1b[31m.txt").write_text("The code is [bold]4711[/bold].")
    result = run_ask("What is the code?", "--docs", tmp_path, "--method", "rag", "--short", *MODEL_FLAGS)
    assert "[red]\\x1b[31m.txt" in result.stdout
    assert "\x1b" not in result.output


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ([" "], 2, "question is empty"),
        ([], 2, "either a question or --batch"),
        (["Why?", "--method", "rut"], 2, "ratt, thot"),
        (["Why?", "--method", "nowhere.py"], 2, "Cannot read the method"),
        (["Why?", "--prompts", "nowhere.toml"], 2, "nowhere.toml"),
        (["Why?", "--temperature", 3], 2, "from 0 to 2"),
        (["Why?", "--trace", "nowhere/trace.html", "--library", "missing"], 2, "Cannot write"),
        (["Why?", "--context", "-"], 2, "context is empty"),
        (["--batch", "-", "--context", "-"], 2, "not both"),
        (["Why?", "--all"], 1, "there is no library"),
        (["Why?", "--branches", 0], 2, "from 1 to 64"),
        (["Why?", "--docs", "nowhere"], 2, "nowhere"),
        (["Why?", "--docs", CONTRACTS_DIRECTORY, "--library", "a"], 2, "not both"),
        (["Why?", "--in", "*.pdf"], 2, "No library"),
        (["Why?", "--method", "rag"], 1, "there is no library"),
        (["Why?", "--library", "missing"], 1, "missing"),
    ],
)
def test_invalid_arguments_report_message_and_exit_code(arguments, exit_code, message):
    assert message in run_ask(*arguments, *MODEL_FLAGS, exit_code=exit_code).stderr


def test_missing_model_offline_reports_name_and_directory(tmp_path):
    result = run_ask(
        "Why?", *MODEL_FLAGS, "--offline", exit_code=1, env={"LOCALTHOUGHT_MODELS_DIR": str(tmp_path)}
    )
    assert "smollm2-135m" in result.stderr
    assert str(tmp_path) in result.stderr
