"""Delegation of `ask` and `search` to a live server. Most tests use a scripted model in both roles."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import psutil
import pytest

from localthought.client.discovery import find_running_servers, register_server
from localthought.client.server_client import ServerConnection
from localthought.errors import LocalthoughtError
from localthought.progress import Reporter
from localthought.server import admission
from localthought.settings import Settings
from tests.cli.support import (
    CLI_COMMAND,
    CONTRACTS_DIRECTORY,
    MODEL_FLAGS,
    RENT_QUESTION,
    parse_imported_modules,
    run_cli,
)
from tests.library.mail_support import ORLA, format_message
from tests.server.support import BlockingModel, run_test_server, wait_until

DELEGATION_NOTICE = "Using the server at"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals or modes")


@contextmanager
def patch_model(model):
    with mock.patch("localthought.reasoner.open_model", lambda *_: nullcontext(model)):
        yield


@contextmanager
def run_scripted_server(model="smollm2-135m", **settings):
    with ExitStack() as stack:
        with patch_model(BlockingModel(context_size=8192)):
            client = stack.enter_context(run_test_server(model, **settings))
        yield client


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("working_directory")
    shutil.copytree(CONTRACTS_DIRECTORY, directory / "papers" / "contracts")
    (directory / "note.txt").write_text("The gate code is 4711.")
    (directory / "rent.eml").write_text(format_message(ORLA, "2031-03-03", "Rent", "The rent is due."))
    (directory / "questions.txt").write_text(
        "\n".join([RENT_QUESTION, "why " * 9000, "Who repairs the roof?"])
    )
    return directory


@pytest.fixture(scope="module")
def directory_settings(smollm2, shared_settings, working_directory):
    return {"models_dir": shared_settings.models_dir, "indexes_dir": working_directory / "indexes"}


@pytest.fixture(scope="module")
def shared_server(directory_settings, working_directory):
    """A server whose defaults differ from the CLI's."""
    defaults = {"method": "cot", "branches": 3, "rounds": 1, "top_k": 1, "short": True, "abstain": False}
    with run_scripted_server(
        docs=working_directory / "papers" / "contracts", **defaults, **directory_settings
    ) as client:
        yield client


@pytest.fixture
def server(shared_server, directory_settings, working_directory, monkeypatch):
    monkeypatch.setenv("LOCALTHOUGHT_INDEXES_DIR", str(directory_settings["indexes_dir"]))
    monkeypatch.chdir(working_directory)
    shared_server.reasoner.model.reset_script()
    yield shared_server
    shared_server.reasoner.model.is_blocked = False


def run_ask(*arguments, **options):
    with patch_model(BlockingModel(context_size=8192)):
        return run_cli("ask", *MODEL_FLAGS, *arguments, **options)


def parse_without_timings(result):
    def drop_times(pairs):
        return {key: value for key, value in pairs if not key.endswith("seconds")}

    return [json.loads(line, object_pairs_hook=drop_times) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--library", "contracts", "--branches", 2, "--rounds", 2, "--exhaustive", "--without", "lookahead"],
        ["--library", "contracts", "--method", "rag", "--in", "papers/contracts/leeds*", "--in", "./papers"],
        ["--library", "contracts", "--all", "--in", "contracts/insur*"],
        ["--docs", "papers/contracts/leeds-lease.md", "--method", "thot", "--trigger", "Go on."],
        ["--context", "note.txt"],
        ["--context", "rent.eml"],
        ["--context", "-", "--method", "cot"],
    ],
)
def test_delegated_answer_matches_standalone(server, arguments):
    delegated = run_ask(RENT_QUESTION, *arguments, "--json", input="Some piped text.")
    call_count = len(server.reasoner.model.calls)
    standalone = run_ask(RENT_QUESTION, *arguments, "--json", "--standalone", input="Some piped text.")

    assert DELEGATION_NOTICE in delegated.stderr
    assert DELEGATION_NOTICE not in standalone.stderr
    assert len(server.reasoner.model.calls) == call_count > 0
    assert parse_without_timings(delegated) == parse_without_timings(standalone)


def test_delegated_tree_sources_and_trace_page_match_standalone(server, tmp_path):
    arguments = RENT_QUESTION, "--library", "contracts", "--exhaustive", "--trace", tmp_path / "trace.html"
    standalone, delegated = run_ask(*arguments, "--standalone"), run_ask(*arguments)

    assert delegated.stdout == standalone.stdout
    notice, *tree = delegated.stderr.splitlines()[:-2]
    assert DELEGATION_NOTICE in notice
    assert tree == standalone.stderr.splitlines()[:-2]
    assert sum("corrected" in line for line in tree) == 12
    assert "86,500" in (tmp_path / "trace.html").read_text(encoding="utf-8")


def test_batch_preserves_order_and_errors_when_queue_is_full(server, monkeypatch):
    arguments = "--batch", "questions.txt", "--library", "contracts", "--method", "rag", "--json"
    standalone = run_ask(*arguments, "--standalone", exit_code=1)
    assert parse_without_timings(run_ask(*arguments, exit_code=1)) == parse_without_timings(standalone)

    model = server.reasoner.model
    model.is_blocked = True
    with ThreadPoolExecutor(admission.QUEUE_CAPACITY) as pool:
        futures = [pool.submit(server.post_question, method="io") for _ in range(admission.QUEUE_CAPACITY)]
        expected_waiting = admission.QUEUE_CAPACITY - admission.MAX_CONCURRENT_QUESTIONS
        wait_until(lambda: server.get_status()["queue"]["waiting"] == expected_waiting)
        fake_time = mock.Mock(sleep=mock.Mock(side_effect=lambda _: setattr(model, "is_blocked", False)))
        monkeypatch.setattr("localthought.client.server_client.time", fake_time)
        assert parse_without_timings(run_ask(*arguments, exit_code=1)) == parse_without_timings(standalone)
    assert fake_time.sleep.called
    assert all(future.result().status_code == 200 for future in futures)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([RENT_QUESTION, "--library", "contracts", "--in", "nothing*"], 2),
        (["why " * 9000], 1),
        ([RENT_QUESTION, "--library", "missing"], 1),
        ([RENT_QUESTION, "--method", "rag"], 1),
        ([RENT_QUESTION, "--in", "*.pdf"], 2),
        ([RENT_QUESTION, "--library", "contracts", "--context", "note.txt"], 2),
        (["--batch", "questions.txt", "--without", "nothing"], 2),
    ],
)
def test_delegated_error_matches_standalone_message_and_status(server, arguments, status):
    delegated = run_ask(*arguments, exit_code=status)
    standalone = run_ask(*arguments, "--standalone", exit_code=status)
    assert delegated.stderr.splitlines()[-1] == standalone.stderr.splitlines()[-1]


def test_all_flag_reports_progress(server):
    with mock.patch("localthought.cli.terminal.show_progress_bar") as progress_bar_mock:
        assert DELEGATION_NOTICE in run_ask(RENT_QUESTION, "--library", "contracts", "--all").stderr
    progress_total = sum(
        call.args[0] for call in progress_bar_mock.return_value.__enter__.return_value.call_args_list
    )
    assert progress_total == progress_bar_mock.call_args.args[2] > 0
    assert progress_bar_mock.return_value.__exit__.call_count == 1


def test_delegated_search_matches_standalone(server):
    arguments = "search", "--batch", "-", "--library", "contracts", "--in", "papers/contracts/*lease*"
    delegated, standalone = (
        run_cli(*arguments, "--json", *extra_flags, input="rent\nroof")
        for extra_flags in ([], ["--standalone"])
    )
    assert (DELEGATION_NOTICE in delegated.stderr, DELEGATION_NOTICE in standalone.stderr) == (True, False)
    assert delegated.stdout == standalone.stdout
    assert len(parse_without_timings(delegated)[0]["hits"]) == 5


def test_changed_file_is_reported_once_per_command(server, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(f"The rent of {name} is £5.")
    run_cli("index", tmp_path, "--library", "changing")
    (tmp_path / "a.txt").write_text("It is now £60.")
    for command in ["search"], ["search"], ["ask", *MODEL_FLAGS, "--method", "rag"]:
        result = run_cli(*command, "--batch", "-", "--library", "changing", input="rent\nthe rent")
        assert DELEGATION_NOTICE in result.stderr
        assert result.stderr.count("Left out, because changed") == 1


@pytest.mark.parametrize(
    ("arguments", "environment"),
    [
        (["--template", "chatml"], {}),
        (["--context-size", 1024], {}),
        (["--threads", 1], {}),
        (["--prompts", "prompts.toml"], {}),
        (["--method", "custom.py"], {}),
        (["--model", "other.gguf"], {}),
        (["--branches", 17], {}),
        (["--context", "-"], {}),
        ([], {"LOCALTHOUGHT_EMBEDDER": "some/other"}),
        ([], {"LOCALTHOUGHT_INDEXES_DIR": "elsewhere"}),
        ([], {"LOCALTHOUGHT_STANDALONE": "1"}),
    ],
)
def test_incompatible_request_runs_standalone(server, smollm2, tmp_path, monkeypatch, arguments, environment):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(admission, "MAX_REQUEST_BYTES", 8000)
    (tmp_path / "prompts.toml").write_text("")
    (tmp_path / "custom.py").write_text("from localthought.methods.baselines import run_cot as method\n")
    (tmp_path / "other.gguf").symlink_to(smollm2)

    result = run_ask(RENT_QUESTION, *arguments, env=environment, input="Some text. " * 500)

    assert "The agent." in result.stdout
    assert DELEGATION_NOTICE not in result.stderr
    assert not server.reasoner.model.calls


def test_version_mismatch_skips_server(server):
    with mock.patch("localthought.client.discovery.version", lambda name: "9.0"):
        assert "its version differs" in run_ask(RENT_QUESTION).stderr
        assert DELEGATION_NOTICE not in run_cli("search", "rent", "--library", "contracts").stderr


def test_model_is_matched_by_file_signature(server, smollm2):
    by_path = run_ask(RENT_QUESTION, "--model", smollm2, "--json")
    assert DELEGATION_NOTICE in by_path.stderr
    assert parse_without_timings(by_path)[0]["model"] == smollm2.name


def test_unset_model_uses_server_model_and_load_settings(tmp_path):
    shutil.copy(CONTRACTS_DIRECTORY / "leeds-lease.md", tmp_path)
    (model_path := tmp_path / "custom.gguf").write_bytes(b"GGUF")
    load_settings = {"template": "chatml", "context_size": 4096, "pool_size": 4096, "threads": 1}
    with run_scripted_server(str(model_path), docs=tmp_path / "leeds-lease.md", **load_settings) as client:
        library = client.reasoner.libraries.resolve_name()
        result = run_cli("ask", RENT_QUESTION, "--library", library, "--json", "--offline")
        assert "its model differs" in run_ask(RENT_QUESTION).stderr
    assert f"{DELEGATION_NOTICE} {client.server.url} with the model custom.gguf" in result.stderr
    assert parse_without_timings(result)[0]["model"] == "custom.gguf"
    assert parse_without_timings(result)[0]["passages"]


def test_compatible_server_is_selected_among_several(server, directory_settings):
    with run_scripted_server(template="chatml", trigger="Go.", **directory_settings) as other_client:
        assert (
            other_client.server.url
            in run_ask(RENT_QUESTION, "--template", "chatml", "--trigger", "Go on.").stderr
        )
        assert server.server.url in run_ask(RENT_QUESTION).stderr


def test_failed_status_request_is_reported(server):
    with mock.patch("localthought.server.service.ReasonerService.get_status", side_effect=RuntimeError):
        assert "its status request failed" in run_ask(RENT_QUESTION, "--method", "io").stderr


def test_request_over_server_limits_is_reported(server):
    assert (
        "the request exceeds its limits" in run_ask(RENT_QUESTION, "--method", "io", "--branches", 17).stderr
    )


@posix_only
def test_record_is_private_omits_server_key_and_is_deleted_on_exit(home):
    with register_server(Settings.load(server_key="secret-key"), None, "127.0.0.1", 1, "token"):
        [file] = (home / "indexes" / ".servers").iterdir()
        assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
        assert "secret-key" not in file.read_text()
    assert not file.exists()


@pytest.mark.parametrize("scenario", ["crashed", "reused pid", "port closed", "corrupt", "wrong types"])
def test_stale_record_opens_no_connection(home, smollm2, scenario):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        register_server(Settings.load(), smollm2, *listener.getsockname(), "token"),
        subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other_process,
    ):
        assert len(list(find_running_servers(Settings.load()))) == 1
        [file] = (home / "indexes" / ".servers").iterdir()
        overrides = {
            "crashed": {"pid": 2**22 + 1},
            "reused pid": {"started": 1.0},
            "port closed": {
                "pid": other_process.pid,
                "started": psutil.Process(other_process.pid).create_time(),
            },
            "wrong types": {"pid": "one"},
        }
        file.write_text(
            json.dumps(json.loads(file.read_text()) | overrides[scenario]) if scenario in overrides else "{"
        )

        assert "server" not in run_ask(RENT_QUESTION).stderr

        other_process.kill()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_no_data_is_sent_if_port_owner_changes_after_discovery():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with register_server(Settings.load(), None, *listener.getsockname(), "token"):
            [record] = find_running_servers(Settings.load())
        with mock.patch("psutil.Process.net_connections", return_value=[]):
            assert ServerConnection.connect_to_server(record, Reporter()) is None
        with listener.accept()[0] as accepted:
            assert accepted.recv(100) == b""


def test_server_shutdown_during_request_raises_error():
    with ThreadPoolExecutor() as pool:
        with run_scripted_server() as client:
            client.reasoner.model.is_blocked = True
            connection = ServerConnection(next(find_running_servers(Settings.load())), Reporter())
            body = {"question": RENT_QUESTION, "stream": True}
            pending = pool.submit(list, connection.stream_events("/api/ask", body))
            wait_until(lambda: client.reasoner.model.pending_count)
        with pytest.raises(LocalthoughtError, match="The server"):
            pending.result()


@posix_only
@pytest.mark.parametrize("arguments", [[RENT_QUESTION], ["--batch", "questions.txt"]])
def test_sigint_cancels_server_request(server, arguments):
    model = server.reasoner.model
    model.is_blocked = True
    with subprocess.Popen(
        [*CLI_COMMAND, "ask", *arguments, *MODEL_FLAGS], stderr=subprocess.PIPE, text=True
    ) as process:
        wait_until(lambda: model.pending_count)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read().splitlines()[-1], process.wait()) == ("Interrupted.", 130)
    wait_until(lambda: model.pending_count == 0)


def test_real_model_delegation_skips_heavy_imports_and_proxies():
    arguments = (
        "ask",
        RENT_QUESTION,
        "--docs",
        CONTRACTS_DIRECTORY,
        "--method",
        "rag",
        "--short",
        "--top-k",
        "1",
        *MODEL_FLAGS,
    )
    standalone = run_cli(*arguments)
    with run_test_server("smollm2-135m"), socket.create_server(("127.0.0.1", 0)) as proxy:
        proxies = dict.fromkeys(["http_proxy", "all_proxy"], f"http://127.0.0.1:{proxy.getsockname()[1]}")
        environment = os.environ | proxies | {"no_proxy": "", "NO_PROXY": "", "PYTHONPROFILEIMPORTTIME": "1"}
        command = [*CLI_COMMAND, *arguments[:2], "--library", "contracts", *arguments[4:]]
        delegated = subprocess.run(
            command, env=environment, capture_output=True, encoding="utf-8", timeout=120
        )

    assert "86,500" in standalone.stdout
    assert delegated.stdout == standalone.stdout
    assert DELEGATION_NOTICE in delegated.stderr
    assert not parse_imported_modules(delegated.stderr) & {
        "llama_cpp",
        "numpy",
        "ctranslate2",
        "tokenizers",
        "httpx2",
        "fastapi",
    }
