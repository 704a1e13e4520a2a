import ctypes.util
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from localthought.catalog import Catalog, LocalModel
from localthought.evaluation import evaluate
from tests.evaluation.fakes import LookupModel, make_capital_questions, write_jsonl


@pytest.fixture
def lookup_model(monkeypatch, tmp_path):
    """Replaces every model. Its file is `NAME.gguf` in tmp_path, created on first use."""
    model = LookupModel()

    def find_model(catalog, name=None):
        file = tmp_path / f"{name or catalog._settings.model or 'table'}.gguf"
        if not file.exists():
            file.write_text(file.stem)
        return LocalModel(file.stem, file, None)

    @contextmanager
    def open_model(resolved, *_):
        model.loaded.append(resolved.name)
        model.loaded_count += 1
        model.max_loaded = max(model.max_loaded, model.loaded_count)
        yield model
        model.loaded_count -= 1

    monkeypatch.setattr(Catalog, "ensure_model", find_model)
    monkeypatch.setattr("localthought.reasoner.open_model", open_model)
    monkeypatch.setattr("localthought.evaluation.runner.open_model", open_model)
    return model


@pytest.fixture(scope="session")
def sandbox():
    """Skips if the machine cannot run bubblewrap. The probe is independent, so a bug in our sandbox fails."""
    if not (shutil.which("bwrap") and ctypes.util.find_library("seccomp")):
        pytest.skip("the sandbox needs Linux with bubblewrap and libseccomp")
    command = ["bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "true"]
    probe = subprocess.run(command, capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"the sandbox needs user namespaces: {probe.stderr.strip()}")


@pytest.fixture
def capitals(tmp_path):
    return write_jsonl(tmp_path / "capitals.jsonl", make_capital_questions())


@pytest.fixture
def run_capitals(lookup_model, capitals, tmp_path, monkeypatch):
    """Evaluates into tmp_path/run. Figures are disabled: they are slow, and are tested separately."""
    monkeypatch.setattr("localthought.evaluation.report_view._render_figures", lambda report: {})

    def run(task="qa", **arguments):
        return evaluate(task, **{"data": capitals, "methods": "io", "out": tmp_path / "run"} | arguments)

    return run
