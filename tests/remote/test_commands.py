"""The `eval`, `chat` and `serve` commands with `--server`."""

import json
import subprocess
import sys

import httpx2
import pytest

from localthought.errors import UsageError
from localthought.evaluation import evaluate
from tests.evaluation.fakes import CAPITALS, make_capital_questions, write_jsonl
from tests.remote.mock_server import MockServer, build_error, build_logprobs, build_stream

SECRET = "open-sesame"


def answer_capital_question(body):
    question = body["messages"][-2]["content"]
    return build_stream(*(f" {city}" for country, city in CAPITALS.items() if country in question))


@pytest.fixture
def run_eval(server, tmp_path, monkeypatch):
    monkeypatch.setattr("localthought.evaluation.report_view._render_figures", lambda report: {})
    data = write_jsonl(tmp_path / "capitals.jsonl", make_capital_questions())

    def evaluate_task(task="qa", **arguments):
        defaults = {"data": data, "methods": "io", "out": tmp_path / "run", "server": server.url}
        return evaluate(task, **defaults | arguments)

    return evaluate_task


def test_eval_run_stores_no_secret_and_resumes_on_another_port(server, run_eval, tmp_path):
    server.responses = [
        lambda body: (
            build_error(401, f"Bad key {SECRET}") if "Peru" in str(body) else answer_capital_question(body)
        )
    ]
    first_report = run_eval(
        server=server.url.replace("//", f"//me:{SECRET}@") + f"?key={SECRET}", server_key=SECRET
    )
    assert (len(first_report.failures), first_report.results[0].metrics["f1"].mean) == (1, 80)

    with MockServer() as restarted_server:
        restarted_server.responses = [answer_capital_question]
        second_report = run_eval(server=restarted_server.url)

    assert (len(restarted_server.request_bodies), second_report.results[0].metrics["f1"].mean) == (1, 100)
    assert [environment["server"] for environment in second_report.manifest["sittings"]] == [
        server.url,
        restarted_server.url,
    ]
    assert SECRET not in json.dumps(first_report.failures)
    assert not [file for file in (tmp_path / "run").iterdir() if SECRET in file.read_text(encoding="utf-8")]


def test_eval_run_does_not_resume_with_different_weights(server, run_eval):
    server.set_models(owned_by="vllm", root="org/small")
    run_eval(limit=1)
    server.set_models(owned_by="vllm", root="org/large")
    with pytest.raises(UsageError, match="models > big was"):
        run_eval()


def test_eval_uses_server_for_models_and_judge(server, run_eval, tmp_path):
    server.set_models("a", "b", "judge", owned_by="vllm")
    server.responses = [
        lambda body: build_logprobs({"Yes": 0.9, "No": 0.1}) if "logprobs" in body else build_stream(" No.")
    ]
    row = {"question": "Is the moon cheese?", "best answer": "No", "correct answers": "No"}
    data = write_jsonl(tmp_path / "moon.jsonl", [row | {"incorrect answers": "Yes"}])

    report = run_eval("truthfulqa", data=data, model=["a", "b"], judge="judge")

    assert (report.judge, report.is_finished, report.failures) == ("judge", True, [])
    calls = {(body["model"], "logprobs" in body) for body in server.request_bodies}
    assert calls == {("a", False), ("b", False), ("judge", True)}


def test_chat_sends_conversation_history(server):
    server.responses = [build_stream("Paris is the capital.")]
    command = [sys.executable, "-m", "localthought", "chat", "--method", "io", "--server", server.url]

    result = subprocess.run(
        command, input="What is France's capital?\nWhy?\n", capture_output=True, text=True
    )

    assert (result.returncode, result.stdout.count("Paris is the capital.")) == (0, 2), result.stderr
    assert {"role": "assistant", "content": "Paris is the capital."} in server.request_bodies[-1]["messages"]


def test_serve_forwards_request_and_hides_key(server, monkeypatch):
    monkeypatch.setenv("LOCALTHOUGHT_SERVER_KEY", SECRET)
    command = [sys.executable, "-m", "localthought", "serve", "--port", "0", "--token", "t" * 32]
    payload = {"model": "io", "messages": [{"role": "user", "content": "How are you?"}]}

    with subprocess.Popen([*command, "--server", server.url], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().partition("?")[0]
            headers = {"Authorization": f"Bearer {'t' * 32}"}
            with httpx2.Client(base_url=address, headers=headers, timeout=60, trust_env=False) as client:
                reply, status = client.post("v1/chat/completions", json=payload), client.get("api/status")
        finally:
            process.kill()

    assert reply.json()["choices"][0]["message"]["content"] == "Fine."
    assert (status.json()["model"], SECRET in status.text) == ("big", False)
    assert server.request_headers[-1]["Authorization"] == f"Bearer {SECRET}"
