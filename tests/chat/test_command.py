"""`localthought chat`, with piped input and in a terminal."""

import json
import sys
import tempfile

import pexpect
import pytest
from click.testing import CliRunner

from localthought.cli import main

QUESTION = "When does the Leeds lease end?"


@pytest.fixture
def flags(contracts):
    fast_flags = "--model", "smollm2-135m", "--method", "rag", "--short", "--top-k", "2"
    return ["chat", "--docs", str(contracts), *fast_flags]


@pytest.fixture
def chat(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_chat(lines, *extra_flags, exit_code=0):
        stdin = "\r\n".join(lines).encode("utf-8-sig")
        result = CliRunner().invoke(main, [*flags, *extra_flags], input=stdin, catch_exceptions=False)
        assert result.exit_code == exit_code, result.stderr
        return result

    return run_chat


def test_history_survives_errors_and_method_change_until_clear(chat, tmp_path):
    (tmp_path / "faulty.py").write_text("async def method(inquiry):\n    return 1 / 0\n")
    invalid_lines = [
        "/method nothing",
        "/set top_k 0",
        "/nonsense",
        "why " * 9000 + "not?",
        "/method faulty.py",
        "Why?",
    ]
    lines = [
        QUESTION,
        "",
        *invalid_lines,
        "/method rag",
        "/set top_k 1",
        "and the rent?",
        "/clear",
        "and the rent?",
    ]

    result = chat([*lines, "/exit", QUESTION], "--json", exit_code=1)

    first, *errors, rent, after_clear = map(json.loads, result.stdout.splitlines())
    assert first["question"] == QUESTION
    assert [error["question"] for error in errors if error["error"]] == [*invalid_lines[:4], "Why?"]
    assert "Leeds" in rent["trace"]["nodes"][1]["text"]
    assert ["£86,500" in passage["text"] for passage in rent["passages"]] == [True]
    assert [node["kind"] for node in after_clear["trace"]["nodes"]] == ["question", "answer"]


def test_conversation_is_written_only_on_request(chat, home, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for variable in "HOME", "USERPROFILE", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME":
        monkeypatch.setenv(variable, str(tmp_path))

    def find_files_containing(secret):
        files = [file for directory in (home, tmp_path) for file in directory.rglob("*") if file.is_file()]
        return sorted(file.name for file in files if secret in file.read_bytes())

    question = "How much is the rent for the Leeds office, zebra?"
    result = chat([question, "/sources", "/trace", "/help"])
    assert "It is fixed for the whole term." in result.stdout
    assert "/save FILE" in result.stderr
    assert find_files_containing(b"zebra") == []

    (tmp_path / "existing.txt").write_text("existing")
    save_commands = [
        "/save transcript.txt",
        "/save transcript.txt",
        "/save transcript.json",
        "/save existing.txt",
        "/trace manual.html",
    ]
    result = chat([question, *save_commands], "--trace", "all.html", exit_code=1)
    assert find_files_containing(b"zebra") == ["all.html", "manual.html", "transcript.json", "transcript.txt"]
    assert "existing.txt exists" in result.stderr
    assert "leeds-lease.md" in (tmp_path / "transcript.txt").read_text(encoding="utf-8")
    messages = json.loads((tmp_path / "transcript.json").read_bytes())
    assert [message["role"] for message in messages] == ["user", "assistant"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_interactive_editing_history_and_ctrl_c_cancellation(flags, tmp_path, monkeypatch):
    left, up, ctrl_c = "\x1b[D", "\x1b[A", "\x03"
    (tmp_path / "infinite.py").write_text(
        "async def method(inquiry):\n"
        "    node = inquiry.trace.add('custom-step', [inquiry.root], 1)\n"
        "    while True:\n"
        "        await inquiry.write(node, inquiry.prompt([], 'Tell a story.'), 50)\n"
    )
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")
    child = pexpect.spawn(
        sys.executable,
        ["-m", "localthought", *flags],
        cwd=tmp_path,
        timeout=60,
    )

    def send_keys(keys, *expected):
        child.expect_exact("\x1b[?2004h")  # Bracketed paste mode: the line editor is reading.
        child.send(keys)
        for text in expected:
            child.expect_exact(text)

    with child:
        send_keys(f"When does the Leeds end?{left * 4}lease \r", "generated")
        send_keys("/method infinite.py\r", "The method is")
        send_keys("Go on for ever.\r", "custom-step")
        child.sendintr()
        child.expect_exact("Stopped.")
        send_keys(f"never mind{ctrl_c}")
        send_keys("/method rag\r", "The method is rag")
        send_keys("and the rent?\r", "follow-up", "Leeds", "generated")
        send_keys(f"{up}\r", "follow-up", "generated")
        send_keys("/save transcript.json\r", "The conversation is in")
        send_keys("\x04")
        child.expect(pexpect.EOF)

    assert child.exitstatus == 0
    messages = json.loads((tmp_path / "transcript.json").read_bytes())
    assert [message["content"] for message in messages[::2]] == [QUESTION, "and the rent?", "and the rent?"]
