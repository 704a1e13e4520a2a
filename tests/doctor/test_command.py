"""`localthought doctor` in a subprocess, with no stubs, on severely broken installations."""

import json
import os
import shlex
import subprocess

import pytest

from scripts.benchmarks.random_gguf import RandomModelSpec, build_word_vocabulary, write_model
from tests.confined import LOCALTHOUGHT_COMMAND, run_confined

DOCTOR_COMMAND = [*LOCALTHOUGHT_COMMAND, "doctor", "--json"]


def get_problems(process, topic):
    assert process.stderr == ""
    rows = json.loads(process.stdout)["findings"]
    return [row for row in rows if row["topic"] == topic and row["status"] in ("warning", "error")]


def take_snapshot(directory):
    return {
        path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in [directory, *directory.rglob("*")]
    }


def test_doctor_is_read_only_and_survives_llama_cpp_abort(installation, tmp_path, hub):
    (tmp_path / "rent.txt").write_text("The rent is 900 pounds a month.")
    installation.run_cli("index", tmp_path)
    pieces = build_word_vocabulary(400)
    write_model(installation.models_directory / "\x1b[2Jtwice.gguf", RandomModelSpec(), [*pieces, pieces[-1]])
    installation.set_settings(model="smollm2-135m")
    before = take_snapshot(installation.home)

    process = subprocess.run(DOCTOR_COMMAND[:-1], capture_output=True, text=True)

    assert (process.returncode, process.stderr, hub.requests) == (0, "", [])
    assert take_snapshot(installation.home) == before
    for text in ("built for", "`ask` uses smollm2-135m", "corrupt", "default: 1 files", "OCR", "can work"):
        assert text in process.stdout
    assert "\x1b" not in process.stdout


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("raise OSError('no libcuda')", "no libcuda"),
        ("import os; os.kill(os.getpid(), 4)", "Illegal instruction"),
    ],
)
def test_llama_cpp_load_failure_does_not_hide_other_problems(
    installation, tmp_path, monkeypatch, failure, cause
):
    (tmp_path / "llama_cpp.py").write_text(failure)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (installation.home / "localthought.toml").write_text("= =")
    (installation.home / "indexes" / "default").mkdir(parents=True)
    (installation.home / "indexes" / "default" / "library.sqlite").write_text("junk" * 999)

    process = subprocess.run(DOCTOR_COMMAND, capture_output=True, text=True, cwd=installation.home)

    assert process.returncode == 1
    [build] = get_problems(process, "machine")
    assert cause in build["text"]
    assert "pip install --force-reinstall" in build["fix"]
    assert [len(get_problems(process, topic)) for topic in ("settings", "libraries")] == [1, 1]


def test_unreadable_model_and_library_are_fixed(installation):
    (library := installation.home / "indexes" / "default").mkdir(parents=True)
    for path in (library, installation.model_path):
        path.chmod(0)
    process = run_confined(DOCTOR_COMMAND)
    for topic, path in ("libraries", library), ("models", installation.model_path):
        [problem] = get_problems(process, topic)
        assert problem["status"] == "error"
        assert run_confined(f"{problem['fix']} && test -r {shlex.quote(str(path))}").returncode == 0


def test_unreadable_database_file_is_fixed(installation, tmp_path):
    (tmp_path / "rent.txt").write_text("The rent is 900 pounds a month.")
    installation.run_cli("index", tmp_path)
    (installation.home / "indexes" / "default" / "library.sqlite").chmod(0)
    [problem] = get_problems(run_confined(DOCTOR_COMMAND), "libraries")
    assert run_confined(problem["fix"]).returncode == 0
    assert get_problems(run_confined(DOCTOR_COMMAND), "libraries") == []


def test_unreadable_home_is_fixed(installation):
    installation.home.chmod(0)
    process = run_confined(DOCTOR_COMMAND)
    assert process.returncode == 1
    assert "localthought.toml (permission denied)" in process.stdout
    for topic in ("settings", "folders"):
        installation.home.chmod(0)
        assert run_confined(get_problems(process, topic)[0]["fix"]).returncode == 0
        assert installation.home.stat().st_mode & 0o700 == 0o700


@pytest.mark.parametrize("cause", ["is read-only", "has only 0 bytes free"])
def test_unwritable_directory_is_relocated_with_contents(installation, tmp_path, monkeypatch, cause):
    monkeypatch.setenv("HOME", str(tmp_path))
    (directory := installation.home / "evaluations").mkdir(mode=0o700)
    (directory / "run.json").write_text("{}")
    process = run_confined(
        DOCTOR_COMMAND, **({"read_only": [directory]} if "read" in cause else {"small_disk": directory})
    )
    [problem] = get_problems(process, "folders")
    assert (process.returncode, problem["status"]) == (0, "warning")
    assert cause in problem["text"]

    installation.run_fix(problem["fix"])
    assert (tmp_path / "localthought-data" / "evaluations" / "run.json").exists()
    assert os.environ["LOCALTHOUGHT_EVALUATIONS_DIR"] == str(tmp_path / "localthought-data" / "evaluations")
    assert installation.get_results("warning", "error") == []
