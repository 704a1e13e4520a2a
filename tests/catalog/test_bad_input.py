"""CLI behaviour on invalid model files, insufficient memory or disk space, and SIGINT."""

import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time

import gguf
import numpy as np
import psutil
import pytest
from click.testing import CliRunner

from localthought.cli import main
from scripts.benchmarks.random_gguf import RandomModelSpec, build_word_vocabulary, write_model
from tests.catalog.checkpoints import edit_json
from tests.confined import LOCALTHOUGHT_COMMAND, run_confined

MODEL_NAME = "maker/model:model.gguf"
ASK_ARGUMENTS = ["ask", "Who?", "--method", "io", "--short"]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize 4081004224\n" % (b"0" * 64)
TIMEOUT_SECONDS = 120
for_ask_and_pull = pytest.mark.parametrize(
    "command", [[*ASK_ARGUMENTS, "--model"], ["models", "pull"]], ids=["ask", "pull"]
)
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="requires signals or a shell")

pytestmark = pytest.mark.usefixtures("models_dir", "hub")


def run_expecting_error(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (1, "")
    return result.stderr


def assert_error_exit(process, cause):
    assert process.returncode == 1, process.stderr
    assert cause in process.stderr
    assert "Traceback" not in process.stderr


@for_ask_and_pull
@pytest.mark.parametrize(
    ("corrupt_bytes", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"\n<!DOCTYPE html><title>404</title>", "is a web page"),
        (lambda data: LFS_POINTER, "git lfs pull"),
        (lambda data: b"tjgg" + data[4:], "is not a GGUF file"),
        (lambda data: data[:2000], "truncated"),
        (lambda data: data[:-1], "truncated"),
    ],
)
def test_invalid_file_is_reported_and_unmodified(tmp_path, tiny_gguf, command, corrupt_bytes, cause):
    (file := tmp_path / "model.gguf").write_bytes(corrupt_bytes(tiny_gguf))
    message = run_expecting_error(*command, file)
    assert cause in message
    assert str(file) in message
    assert file.read_bytes() == corrupt_bytes(tiny_gguf)


@for_ask_and_pull
def test_directory_without_model_is_rejected(tmp_path, command):
    assert "neither a config.json nor exactly one GGUF" in run_expecting_error(*command, tmp_path)


def test_git_lfs_pointers_are_detected(tiny_checkpoint, tmp_path):
    directory = shutil.copytree(tiny_checkpoint, tmp_path / "clone")
    for file in directory.glob("*.safetensors"):
        file.write_bytes(LFS_POINTER)
    assert "git lfs pull" in run_expecting_error(*ASK_ARGUMENTS, "--model", directory)


def test_split_model_requires_all_parts_intact(tmp_path, tiny_gguf):
    (tmp_path / "unsplit").write_bytes(tiny_gguf)
    reader = gguf.GGUFReader(tmp_path / "unsplit")
    writer = gguf.GGUFWriter(tmp_path / "split.gguf", "llama", split_max_tensors=8)
    for name, field in reader.fields.items():
        if name.startswith(("llama.", "tokenizer.")):
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, np.array(tensor.data))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    first_part, second_part, _ = sorted(tmp_path.glob("split-*"))
    assert CliRunner().invoke(main, [*ASK_ARGUMENTS, "--model", str(first_part)]).exit_code == 0

    second_part.write_bytes(second_part.read_bytes()[:-100])
    assert "truncated" in run_expecting_error(*ASK_ARGUMENTS, "--model", first_part)
    second_part.unlink()
    assert f"{second_part} is missing" in run_expecting_error(*ASK_ARGUMENTS, "--model", first_part)


def test_llama_cpp_abort_is_reported_as_corrupt_file(tmp_path):
    pieces = build_word_vocabulary(400)
    file = write_model(tmp_path / "duplicate_token.gguf", RandomModelSpec(), [*pieces, pieces[-1]])
    process = subprocess.run(
        [*LOCALTHOUGHT_COMMAND, *ASK_ARGUMENTS, "--model", file], capture_output=True, text=True
    )
    assert_error_exit(process, f"{file}, as it is truncated or corrupt")


def test_model_larger_than_free_memory_is_rejected(tmp_path, tiny_gguf, machine):
    (file := tmp_path / "model.gguf").write_bytes(tiny_gguf)
    machine(0.3)
    assert "and 0.3 GB is free" in run_expecting_error(*ASK_ARGUMENTS, "--model", file)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_model_larger_than_address_space_limit_is_rejected(tmp_path, tiny_gguf):
    (file := tmp_path / "model.gguf").write_bytes(tiny_gguf)
    # A pool of 4 million tokens takes 2 GB with this model. Each OpenBLAS thread also uses address space.
    command = [*LOCALTHOUGHT_COMMAND, *ASK_ARGUMENTS, "--model", file, "--pool-size", "4000000"]
    limited_command = ["sh", "-c", 'ulimit -v 2000000; OPENBLAS_NUM_THREADS=1 exec "$@"', "sh", *command]
    assert_error_exit(
        subprocess.run(limited_command, capture_output=True, text=True), "GB is free to this process"
    )


def test_oversized_model_warning_precedes_download(hub, catalog, reporter, machine):
    hub.repos["maker/model"] = {"model.gguf": b"GGUF"}
    machine(0.5)
    hub.before_send = lambda: reporter.report_message("sending")
    catalog.pull_model(MODEL_NAME)
    assert "unlikely to fit" in reporter.messages[reporter.messages.index("sending") - 1]


@for_ask_and_pull
def test_encoder_is_rejected_as_chat_model(tmp_path, hub, models_dir, command):
    file = write_model(
        tmp_path / "e.gguf", RandomModelSpec(), build_word_vocabulary(400), {"llama.attention.causal": False}
    )
    directories = {name: tmp_path / name for name in ("bert", "reranker", "decoder")}
    for directory in directories.values():
        directory.mkdir()
        (directory / "model.safetensors").write_bytes(b"weights")
    edit_json(directories["bert"] / "config.json", model_type="xlm-roberta")
    edit_json(directories["reranker"] / "config.json", architectures=["Qwen3ForSequenceClassification"])
    edit_json(directories["decoder"] / "config.json", model_type="llama")
    (directories["decoder"] / "modules.json").write_text("[]")
    shutil.copytree(directories["bert"], models_dir / "encoders" / "maker" / "installed")

    for name in (file, *directories.values(), "maker/installed", "sentence-transformers/all-MiniLM-L6-v2"):
        assert "is not a chat model" in run_expecting_error(*command, name)
    assert hub.requests == []
    for name, directory in directories.items():
        hub.add_directory(f"maker/{name}", directory)
        assert f"maker/{name} is not a chat model" in run_expecting_error(*command, f"maker/{name}")
    assert hub.list_downloads() == []


@for_ask_and_pull
@pytest.mark.parametrize("cause", ["Read-only file system", "disk space"])
def test_unwritable_or_full_home_fails_before_download(home, hub, tiny_gguf, command, cause):
    hub.repos["maker/model"] = {"model.gguf": tiny_gguf}
    mounts = {"small_disk": home, "free_bytes": 100_000} if cause == "disk space" else {"read_only": [home]}
    process = run_confined([*LOCALTHOUGHT_COMMAND, *command, MODEL_NAME], **mounts)
    assert_error_exit(process, cause)
    assert "LOCALTHOUGHT_MODELS_DIR" in process.stderr
    assert hub.list_downloads() == []


def test_full_disk_during_download_keeps_partial_file(home, hub, catalog):
    weights = b"GGUF" + random.Random(0).randbytes(400_000)
    hub.repos["maker/model"] = {"model.gguf": weights}
    # Another process fills most of the disk after the free-space check has passed.
    requested_flag, filled_flag = (home.parent / f"{home.name}.{step}" for step in ("requested", "filled"))
    hub.before_send = lambda: (requested_flag.touch(), wait_until(filled_flag.exists))
    fill_script = f"until [ -e {requested_flag} ]; do sleep 0.02; done; "
    fill_script += f"head -c 300000 /dev/zero > {home}/x; touch {filled_flag}"
    pull_script = f"{' '.join(LOCALTHOUGHT_COMMAND)} models pull {MODEL_NAME}"
    process = run_confined(
        f"timeout 60 sh -c '{fill_script}' & {pull_script}", small_disk=home, free_bytes=500_000
    )
    assert_error_exit(process, "No space left on device. Free some disk space")

    assert catalog.pull_model(MODEL_NAME).path.read_bytes() == weights
    assert int(hub.list_downloads()[-1].headers["Range"][6:-1]) > 100_000


@pytest.mark.parametrize(
    "arguments",
    [
        [*ASK_ARGUMENTS, "--model", "smollm2-135m"],
        [*ASK_ARGUMENTS, "--model", "{models_dir}/mine.gguf"],
        ["models", "list"],
        ["models", "remove", "smollm2-135m"],
        ["models", "pull", "--encoders"],
    ],
    ids=["name", "path", "list", "remove", "encoders"],
)
def test_inaccessible_models_directory_is_not_reported_as_empty(models_dir, monkeypatch, arguments):
    monkeypatch.setenv("LOCALTHOUGHT_OFFLINE", "1")
    models_dir.mkdir(mode=0)
    arguments = [argument.format(models_dir=models_dir) for argument in arguments]
    process = run_confined([*LOCALTHOUGHT_COMMAND, *arguments])
    models_dir.chmod(0o700)
    assert_error_exit(process, "Permission denied")


def test_ask_and_remove_need_no_disk_writes(home, models_dir, tiny_gguf):
    models_dir.mkdir()
    (models_dir / "mine.gguf").write_bytes(tiny_gguf)
    for mounts in {"read_only": [home]}, {"small_disk": home}:
        process = run_confined([*LOCALTHOUGHT_COMMAND, *ASK_ARGUMENTS], **mounts)
        assert process.returncode == 0, process.stderr
    assert run_confined([*LOCALTHOUGHT_COMMAND, "models", "remove", "mine"], small_disk=home).returncode == 0
    assert list(models_dir.iterdir()) == []


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def interrupt_pull(name, is_ready):
    """Send SIGINT to the whole process group, as a terminal does. Return the group id."""
    command = [*LOCALTHOUGHT_COMMAND, "models", "pull", name]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_until(lambda: is_ready(process) or process.poll() is not None)
        os.killpg(process.pid, signal.SIGINT)
        message = process.stderr.read()
    assert (process.returncode, message.splitlines()[-1]) == (130, "Interrupted.")
    assert "Traceback" not in message
    return process.pid


@posix_only
def test_sigint_during_download_keeps_partial_file(hub, catalog):
    weights = b"GGUF" + random.Random(0).randbytes(300_000)
    hub.repos["maker/model"], hub.disconnect_offsets = {"model.gguf": weights}, [100_000]
    interrupted = threading.Event()
    hub.before_send = lambda: hub.disconnect_offsets or interrupted.wait(TIMEOUT_SECONDS)
    interrupt_pull(MODEL_NAME, lambda _: len(hub.list_downloads()) == 2)
    interrupted.set()
    assert not any(row.installed for row in catalog.list_models())

    assert catalog.pull_model(MODEL_NAME).path.read_bytes() == weights
    assert hub.list_downloads()[-1].headers["Range"] == "bytes=100000-"


@posix_only
def test_sigint_during_conversion_keeps_download_and_kills_quantizer(
    hub, catalog, tiny_checkpoint, models_dir
):
    def suspend_quantizer(process):
        children = list(models_dir.rglob("quantized.gguf")) and psutil.Process(process.pid).children()
        return [child.suspend() for child in children if "quantize" in str(child.cmdline())]

    hub.add_directory("maker/weights", tiny_checkpoint)
    process_group = interrupt_pull("maker/weights", suspend_quantizer)
    with pytest.raises(ProcessLookupError):
        os.killpg(process_group, 0)
    assert list(models_dir.rglob("*.gguf")) == []

    hub.requests.clear()
    assert catalog.pull_model("maker/weights").path.is_file()
    assert hub.list_downloads() == []
