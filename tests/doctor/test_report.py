"""Report contents for simulated hardware and missing programs."""

import importlib.util
import shlex
import shutil
import socket
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from localthought.catalog.names import ENTRIES
from localthought.client.discovery import register_server
from localthought.doctor.extras import check_extras
from localthought.doctor.machine import check_machine
from localthought.doctor.models import estimate_header
from localthought.doctor.probes import read_build_info
from localthought.engine.weights import read_model_dimensions
from localthought.evaluation.code.sandbox import SandboxError
from localthought.settings import Settings


def get_model_facts(installation):
    return {
        row["facts"]["model"]: row["facts"] for row in installation.get_results() if "model" in row["facts"]
    }


def test_model_fit_depends_on_host_and_gpu_memory(installation, machine):
    machine(8)
    laptop = get_model_facts(installation)
    machine(16, 24.8)
    workstation = get_model_facts(installation)

    assert laptop.keys() == ENTRIES.keys()
    assert [name for name in laptop if laptop[name]["in_use"]] == ["smollm2-135m"]
    assert {name for name in laptop if not laptop[name]["fits"]} == {
        *("qwen3-30b-a3b", "llama2-70b", "vicuna-33b", "llama2-13b", "vicuna-13b")
    }
    assert [name for name in workstation if not workstation[name]["fits"]] == ["llama2-70b"]
    # LLaMA 2 7B needs 0.54 GB of KV cache per 1,024 tokens. The laptop has 2.5 GB free, and the GPU 19 GB.
    assert (laptop["llama2-7b"]["branches"], laptop["llama2-7b"]["gpu_layers"]) == (4, 0)
    assert (workstation["llama2-7b"]["branches"], workstation["llama2-7b"]["gpu_layers"]) == (35, 33)


def test_catalog_dimensions_match_real_file(smollm2):
    actual, estimated = read_model_dimensions(smollm2), estimate_header(ENTRIES["smollm2-135m"]).dimensions
    # The catalog counts 16 bits per weight, and this file has 8.5.
    assert estimated.weight_bytes == pytest.approx(actual.weight_bytes * 16 / 8.5, rel=0.05)
    assert replace(estimated, weight_bytes=actual.weight_bytes, file_type=actual.file_type) == actual


@pytest.mark.parametrize(
    ("name", "free_gigabytes", "expected_status"),
    [("smollm2-360m", 1, "error"), ("smollm3-3b", 14, "error"), ("smollm3-3b", 15, "warning")],
)
def test_conversion_requires_space_for_intermediate_files(
    installation, machine, monkeypatch, name, free_gigabytes, expected_status
):
    machine(16)
    installation.set_settings(model=name)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_gigabytes * 10**9))
    [problem] = installation.get_results("warning", "error")
    assert problem["status"] == expected_status
    assert (f"has only {free_gigabytes}.0 GB free" in problem["text"]) == (expected_status == "error")


@pytest.mark.parametrize(("free_gigabytes", "expects_relocation"), [(14, True), (15, False)])
def test_suggested_model_requires_space_for_intermediate_files(
    installation, machine, monkeypatch, free_gigabytes, expects_relocation
):
    machine(16)
    installation.model_path.unlink()
    installation.set_settings(model="lama2-7b")
    monkeypatch.setattr("localthought.catalog.selection.recommend_entry", lambda: ENTRIES["smollm3-3b"])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_gigabytes * 10**9))
    [problem] = installation.get_results("error")
    assert "models pull smollm3-3b" in problem["fix"]
    assert ("LOCALTHOUGHT_MODELS_DIR" in problem["fix"]) == expects_relocation


def test_template_is_reported_with_origin(installation):
    def get_template_text():
        return next(row["text"] for row in installation.get_results() if "template" in row["facts"])

    assert "embedded in the GGUF file" in get_template_text()
    installation.model_path.rename(installation.models_directory / "vicuna-7b-v1.5.Q4_K_M.gguf")
    assert "vicuna, inferred from the model name" in get_template_text()
    installation.set_settings(template="chatml")
    assert "chatml, from the settings" in get_template_text()


def test_remote_server_is_reported_without_secrets_or_requests(installation, hub):
    installation.model_path.unlink()
    installation.set_settings(
        server=hub.url.replace("//", "//me:secret1@"), server_key="secret2", offline=True
    )
    result = installation.run_cli("doctor")
    assert (result.exit_code, hub.requests) == (0, [])
    assert f"{hub.url}/v1" in result.stdout
    assert "secret" not in result.output


def test_model_loaded_by_running_server_needs_no_memory(installation, machine):
    machine(0.2)
    assert installation.run_cli("doctor").exit_code == 1
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        register_server(Settings.load(), installation.model_path, *listener.getsockname(), "token"),
    ):
        result = installation.run_cli("doctor")
    assert result.exit_code == 0
    assert "smollm2-135m.Q8_0.gguf, loaded by the server at http://127.0.0.1:" in result.stdout
    assert result.stdout.count("smollm2-135m") == 1


@pytest.mark.skipif(not shutil.which("tesseract"), reason="Tesseract is not installed")
def test_invalid_tessdata_prefix_is_unset(installation, tmp_path, monkeypatch):
    monkeypatch.setenv("TESSDATA_PREFIX", str(tmp_path))
    installation.run_fix(next(check_extras()).fix)
    assert "eng" in next(check_extras()).facts["ocr_languages"]


def get_machine_problems(build):
    return [result for result in check_machine(Settings.load(), build) if result.fix]


def test_cpu_build_with_nvidia_gpu_suggests_cuda_rebuild():
    [problem] = [
        result
        for result in get_machine_problems(replace(read_build_info(), unused_gpu="RTX 4090"))
        if "GPU" in result.text
    ]
    assert problem.status == "warning"
    assert "RTX 4090" in problem.text
    assert shlex.split(problem.fix)[:2] == ["CMAKE_ARGS=-DGGML_CUDA=on", sys.executable]


@pytest.mark.parametrize(
    ("cpu_features", "expected_statuses"),
    [(["AVX"], ["warning"]), (["AVX", "AVX2"], []), (["AVX2", "AVX512"], ["error"])],
)
def test_instruction_set_mismatch_is_reported(monkeypatch, cpu_features, expected_statuses):
    monkeypatch.setattr("numpy._core._multiarray_umath.__cpu_features__", {"AVX": True, "AVX2": True})
    build = replace(read_build_info(), cpu_features=cpu_features, unused_gpu=None)
    assert [problem.status for problem in get_machine_problems(build)] == expected_statuses


@pytest.mark.skipif(sys.platform != "linux", reason="the packages are Debian's")
def test_missing_extras_report_install_commands(monkeypatch, tmp_path):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "uvicorn" and find_spec(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("LOCALTHOUGHT_OCR_LANGUAGES", "eng+chi_sim")
    ocr, serve, sandbox = results = list(check_extras())
    assert {result.status for result in results} == {"warning"}
    assert ocr.fix.endswith("apt-get install -y tesseract-ocr tesseract-ocr-chi-sim")
    assert shlex.split(serve.fix)[-1].startswith("uvicorn>=")
    assert sandbox.fix.endswith("bubblewrap libseccomp2")


@pytest.mark.skipif(sys.platform != "linux", reason="the packages are Debian's")
@pytest.mark.parametrize(("libseccomp", "expected_status"), [("libseccomp.so.2", "note"), (None, "warning")])
def test_sandbox_packages_are_suggested_only_if_missing(monkeypatch, libseccomp, expected_status):
    monkeypatch.setattr(
        "localthought.doctor.extras.require_sandbox", Mock(side_effect=SandboxError("failed"))
    )
    monkeypatch.setattr("localthought.doctor.extras.shutil", SimpleNamespace(which=lambda name: name))
    monkeypatch.setattr("ctypes.util.find_library", lambda _: libseccomp)
    # pyseccomp is imported lazily, so its absence from sys.modules does not mean that it is missing.
    monkeypatch.delitem(sys.modules, "pyseccomp", raising=False)
    *_, sandbox = check_extras()
    assert (sandbox.status, sandbox.fix is None) == (expected_status, expected_status == "note")
