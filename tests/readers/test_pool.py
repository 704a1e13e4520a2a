"""The worker processes."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import docx
import psutil
import pytest

from localthought.library.readers import ParseLimits, pool, read_files
from tests.readers import samples

FAULTY_WORKER_COMMAND = [sys.executable, str(Path(__file__).with_name("faulty_worker.py"))]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals or files")


@pytest.fixture
def write_notes(tmp_path):
    def write_notes(*names):
        paths = [tmp_path / name for name in names]
        for path in paths:
            path.write_text(f"Note {path.stem}.", encoding="utf-8")
        return paths

    return write_notes


@pytest.fixture
def faulty_worker(monkeypatch):
    monkeypatch.setattr(pool, "_COMMAND", FAULTY_WORKER_COMMAND)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def wait_for_worker_pid(path):
    pid_file = path.with_suffix(".pid")
    return int(wait_until(lambda: pid_file.exists() and pid_file.read_text()))


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start_parent(path, timeout_seconds):
    limits = ParseLimits(timeout_seconds=timeout_seconds)
    script = f"""
from pathlib import Path
from localthought.library.readers import pool
pool._COMMAND = {FAULTY_WORKER_COMMAND!r}
try:
    list(pool.read_files([Path({str(path)!r})], limits=pool.{limits!r}))
except KeyboardInterrupt:
    raise SystemExit(130)
"""
    return subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, start_new_session=True)


def test_results_keep_input_order_despite_unreadable_files(write_notes, tmp_path):
    paths = write_notes(*(f"{number}.{'md' if number % 3 else 'txt'}" for number in range(200)))
    paths[50].write_bytes(random.Random(0).randbytes(400))
    paths[100].unlink()
    results = list(read_files(paths, workers=2))
    assert [result.path for result in results] == paths
    assert "binary" in results[50].skip_reason
    assert results[100].is_retryable
    assert [result.documents[0].blocks for result in results if not result.skip_reason] == [
        [f"Note {number}."] for number in range(200) if number not in (50, 100)
    ]


def test_hang_crash_or_memory_overrun_skips_only_one_file(write_notes, faulty_worker):
    paths = write_notes("hang.md", "a.md", "crash.md", "noisy.md", "allocate.md", "b.md", "slow.md")
    results = list(
        read_files(paths, workers=2, limits=ParseLimits(timeout_seconds=2, max_memory_bytes=150 << 20))
    )
    skip_reasons = {result.path.stem: result.skip_reason for result in results if result.skip_reason}
    assert list(skip_reasons) == ["hang", "crash", "allocate"]
    assert "no progress for 2 seconds" in skip_reasons["hang"]
    assert "crashed" in skip_reasons["crash"]
    assert "150 MiB" in skip_reasons["allocate"]
    assert all(result.is_retryable == bool(result.skip_reason) for result in results)


def test_small_text_file_starts_no_process(write_notes, monkeypatch):
    monkeypatch.setattr(pool, "_COMMAND", ["no-such-program"])
    plain, markdown = read_files(write_notes("a.txt", "b.md"))
    assert plain.documents[0].blocks == ["Note a."]
    assert "failed to start" in markdown.skip_reason


def test_prefetch_is_bounded_and_close_kills_workers(write_notes, faulty_worker):
    paths = write_notes("a.md", "hang.md", *(f"{number}.md" for number in range(50)))
    remaining_paths = iter(paths)
    results = read_files(remaining_paths, workers=2)
    next(results)
    worker_pid = wait_for_worker_pid(paths[1])
    results.close()
    assert has_exited(worker_pid)
    assert len(list(remaining_paths)) > 40


@pytest.mark.parametrize(("name", "timeout_seconds"), [("hang.md", 600), ("spin.md", 2)])
def test_workers_exit_when_parent_is_killed(write_notes, name, timeout_seconds):
    (path,) = write_notes(name)
    with start_parent(path, timeout_seconds) as parent:
        worker_pid = wait_for_worker_pid(path)
        parent.kill()
    wait_until(lambda: has_exited(worker_pid))


@posix_only
def test_sigint_kills_workers_without_output(write_notes):
    (path,) = write_notes("hang.md")
    with start_parent(path, 600) as parent:
        worker_pid = wait_for_worker_pid(path)
        os.killpg(parent.pid, signal.SIGINT)
        assert (parent.communicate(timeout=30)[1], parent.returncode) == (b"", 130)
    assert has_exited(worker_pid)


def test_script_exits_with_unclosed_generator(write_notes):
    paths = write_notes("a.md", "hang.md")
    script = f"""
from pathlib import Path
from localthought.library.readers import pool
pool._COMMAND = {FAULTY_WORKER_COMMAND!r}
results = pool.read_files(map(Path, {list(map(str, paths))!r}))
print(next(results).path.name)
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=30).stdout.strip()
        == b"a.md"
    )


@posix_only
def test_fifo_is_skipped_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe.txt")
    assert [result.skip_reason for result in read_files([tmp_path / "pipe.txt"])] == ["is not a regular file"]


def test_read_files_works_without_main_guard_in_ascii_locale_beside_py_files(tmp_path):
    directory = tmp_path / "my notes"
    directory.mkdir()
    (directory / "pickle.py").write_text("raise SystemExit('imported')")
    for name in ("a.md", "b.txt"):
        (directory / name).write_text("ključ", encoding="utf-8")
    script = tmp_path / "script.py"
    script.write_text("""
from pathlib import Path
from localthought.library.readers import read_files
print("once")
for result in read_files([Path("a.md"), Path("b.txt")]):
    print(ascii(result.documents[0].blocks[0]))
""")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = subprocess.run(
        [sys.executable, script], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.stdout.split() == ["once", ascii("ključ"), ascii("ključ")]


def test_readers_write_no_files(tmp_path, monkeypatch, installed_ocr):
    document = docx.Document()
    document.add_paragraph("Private.")
    scan = samples.make_text_image(samples.LETTER_LINES[:1])
    message = samples.make_mail(
        "Files",
        "Body.",
        a_pdf=samples.make_pdf(scan),
        b_png=samples.save_to_bytes(scan, "PNG"),
        c_docx=samples.save_to_bytes(document),
    )
    (tmp_path / "a.eml").write_bytes(bytes(message))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.chdir(scratch)
    for variable in ("HOME", "TMPDIR", "TEMP", "TMP", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(variable, str(scratch))
    before = scratch.stat().st_mtime_ns
    (result,) = read_files([tmp_path / "a.eml"])
    assert len(result.documents) == 4
    # Creating and deleting a temporary file would also have changed the directory's mtime.
    assert scratch.stat().st_mtime_ns == before
