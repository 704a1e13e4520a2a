"""Name resolution, default selection, listing and removal of models."""

import json
import os
import sys
from contextlib import suppress

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from localthought.catalog import Catalog, sources
from localthought.catalog.names import ENTRIES
from localthought.cli import main
from localthought.errors import LocalthoughtError, ModelError, UsageError
from localthought.settings import Settings


def write_stub_gguf(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"GGUF")
    return path


@pytest.fixture
def install_stubs(models_dir, monkeypatch):
    """A function that creates stub models: catalog names, or file stems with their sizes in gigabytes."""
    sizes = {}
    monkeypatch.setattr("localthought.catalog.model_files.get_size_bytes", sizes.get)

    def install_stubs(*names, **files):
        for name in names:
            sizes[write_stub_gguf(sources.resolve_name(name, models_dir).get_path("Q4_K_M"))] = ENTRIES[
                name
            ].size_bytes
        for name, gigabytes in files.items():
            sizes[write_stub_gguf(models_dir / f"{name}.gguf")] = gigabytes * 1e9

    return install_stubs


@pytest.mark.parametrize(
    ("file", "template"),
    [
        ("llama-2-13b-chat.Q5_K_S.gguf", "llama2"),
        ("Llama-2-7b-chat-hf-IQ4_XS.gguf", "llama2"),
        ("llama-2-70b-chat.Q8_0-00001-of-00001.gguf", "llama2"),
        ("vicuna-13b-v1.5-16k.Q4_0.gguf", "vicuna"),
        ("vicuna-33b-v1.3.f16.gguf", "vicuna"),
        ("llama-2-7b.Q4_K_M.gguf", None),
        ("llama2_7b_chat_uncensored.Q4_K_M.gguf", None),
        ("llama-2-7b-chat-chatml.gguf", None),
        ("vicuna-13b-v0.gguf", None),
        ("Meta-Llama-3-8B-Instruct.Q4_K_M.gguf", None),
    ],
)
def test_template_is_inferred_from_file_name(catalog, tmp_path, file, template):
    model = catalog.ensure_model(str(write_stub_gguf(tmp_path / file)))
    assert (model.path, model.template) == (tmp_path / file, template)


def test_split_model_requires_all_parts(catalog, tmp_path):
    second_part = write_stub_gguf(tmp_path / "big-00002-of-00002.gguf")
    with pytest.raises(ModelError, match=r"big-00001-of-00002\.gguf is missing"):
        catalog.ensure_model(str(second_part))
    first_part = write_stub_gguf(tmp_path / "big-00001-of-00002.gguf")
    assert (
        catalog.ensure_model(str(second_part)).path == catalog.ensure_model(str(tmp_path)).path == first_part
    )


def test_pull_rejects_quantization_for_gguf_file(catalog, tmp_path):
    with pytest.raises(UsageError, match="cannot be set"):
        catalog.pull_model(str(write_stub_gguf(tmp_path / "model.gguf")), "Q4_0")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("llama-7b", "Did you mean llama2-7b"),
        ("mine.ggf", "Did you mean mine.gguf"),
        ("zzz", "The names are: qwen3-30b-a3b"),
        ("tunes/secret-project", "no model file or directory"),
        ("absent/model.gguf", "no model file or directory"),
        ("maker/model:../../model.gguf", "after the colon"),
    ],
)
def test_invalid_name_raises_without_hub_request(catalog, hub, tmp_path, monkeypatch, name, message):
    write_stub_gguf(Settings.load().models_dir / "mine.gguf")
    (tmp_path / "tunes").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LocalthoughtError, match=message):
        catalog.ensure_model(name)
    assert hub.requests == []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["a", "b/c", ":", "/", "\\", "..", ".gguf", "{}", "~", "\0", "é" * 200])))
@example(["~", "\0"])
def test_download_path_stays_inside_models_dir(tmp_path, fragments):
    for name in ("".join(fragments), f"b/c:{''.join(fragments)}.gguf"):
        with suppress(LocalthoughtError):
            source = sources.resolve_name(name, tmp_path)
            assert not source.repo or os.path.normpath(source.get_path("F16")).startswith(
                f"{tmp_path}{os.sep}"
            )


@pytest.mark.parametrize(
    ("free_gb", "expected"),
    [((64,), "llama2-70b"), ((30, 24), "llama2-70b"), ((16,), "llama2-13b"), ((8,), "mine.gguf")],
)
def test_default_is_best_installed_model_that_fits(catalog, install_stubs, machine, free_gb, expected):
    install_stubs("smollm2-360m", "llama2-13b", "llama2-70b", mine=3, huge=200)
    machine(*free_gb)
    assert catalog.ensure_model().name == expected
    assert [row.name for row in catalog.list_models() if row.default] == [expected]


def test_smollm3_ranks_between_qwen3_and_llama2(catalog, install_stubs, machine):
    machine(64)
    install_stubs("smollm2-360m", "llama2-13b", "smollm3-3b")
    assert catalog.ensure_model().name == "smollm3-3b"
    install_stubs("qwen3-4b")
    assert catalog.ensure_model().name == "qwen3-4b"


def test_configured_model_overrides_default(catalog, install_stubs, machine):
    install_stubs("smollm2-135m", "qwen3-4b", "vicuna-7b")
    machine(64)
    configured_catalog = Catalog(Settings.load(model="smollm2-135m"))
    names = [
        model.name
        for model in (
            catalog.ensure_model(),
            configured_catalog.ensure_model(),
            configured_catalog.ensure_model("Vicuna-7B"),
        )
    ]
    assert names == ["qwen3-4b", "smollm2-135m", "vicuna-7b"]


@pytest.mark.parametrize(
    ("free_gb", "expected"),
    [
        ((2,), "smollm2-360m"),
        ((3.5,), "smollm3-3b"),
        ((8,), "qwen3-4b"),
        ((64, 12), "qwen3-4b"),
        ((8, 24), "qwen3-30b-a3b"),
    ],
)
def test_recommended_model_is_selected_if_no_installed_model_fits(install_stubs, machine, free_gb, expected):
    install_stubs(huge=200)
    machine(*free_gb)
    with pytest.raises(ModelError, match=f"^{expected} is not installed"):
        Catalog(Settings.load(offline=True)).ensure_model()


def test_remove_deletes_only_named_model(catalog, models_dir):
    other_files = [
        write_stub_gguf(models_dir / "llama-2-13b-chat.Q4_K_M.gguf"),
        write_stub_gguf(models_dir / "mine-too.gguf"),
    ]
    for name, file in (("llama2-7b", "llama-2-7b-chat.Q4_K_M.gguf"), ("mine", "mine.gguf")):
        path = write_stub_gguf(models_dir / file)
        assert catalog.remove_model(name) == [path]
    assert sorted(models_dir.glob("*.gguf")) == other_files
    with pytest.raises(ModelError, match="not installed"):
        catalog.remove_model("llama2-7b")


def test_remove_deletes_partial_download(catalog, hub, models_dir):
    hub.repos["maker/model"], hub.disconnect_offsets = {"model.gguf": b"GGUF" * 100}, [100, 0, 0]
    with pytest.raises(ModelError, match="was interrupted"):
        catalog.ensure_model("maker/model:model.gguf")
    catalog.remove_model("maker/model:model.gguf")
    assert list(models_dir.rglob("*.gguf")) == []


@pytest.mark.skipif(sys.platform == "win32", reason="symlinks require privileges on Windows")
def test_remove_rejects_paths_outside_models_dir(catalog, models_dir, tmp_path):
    external_file = write_stub_gguf(tmp_path / "repo" / "model.gguf")
    (models_dir / "downloaded").mkdir(parents=True)
    (models_dir / "downloaded" / "maker").symlink_to(tmp_path)
    traversal_path = models_dir / os.path.relpath(external_file, models_dir)
    for name in (external_file, external_file.parent, traversal_path, "maker/repo:model.gguf"):
        with pytest.raises(ModelError, match="outside models_dir"):
            catalog.remove_model(str(name))

    (models_dir / "link.gguf").symlink_to(external_file)
    assert catalog.remove_model("link.gguf") == [models_dir / "link.gguf"]
    assert external_file.exists()


def test_models_list_pull_and_remove_commands(hub, models_dir, machine, monkeypatch, tiny_gguf):
    fetch_calls = []
    monkeypatch.setattr("localthought.cli.models.fetch_encoders", lambda *args: fetch_calls.append(args))
    hub.repos[ENTRIES["qwen3-4b"].repo] = {"Qwen3-4B-Instruct-2507-Q8_0.gguf": tiny_gguf}
    write_stub_gguf(models_dir / "smollm2-135m.Q8_0.gguf")
    write_stub_gguf(models_dir / "._smollm2-135m.Q8_0.gguf")
    machine(8)

    def run_command(*arguments):
        return CliRunner().invoke(main, ["models", *arguments])

    def list_installed():
        listing = json.loads(run_command("list", "--json").stdout)
        assert listing["folder"] == str(models_dir)
        assert [row["name"] for row in listing["models"]] == list(ENTRIES)
        return [row["name"] for row in listing["models"] if row["installed"]]

    offline_result = run_command("pull", "--offline")
    assert (offline_result.exit_code, offline_result.stdout, hub.requests) == (1, "", [])
    assert run_command("pull", "--quantization", "q8_0").stdout.startswith("qwen3-4b is ready")
    assert run_command("pull", "--encoders").exit_code == 0
    assert len(fetch_calls) == 2
    assert list_installed() == ["qwen3-4b", "smollm2-135m"]
    assert "* qwen3-4b" in run_command("list").stdout
    assert run_command("remove", "qwen3-4b").exit_code == 0
    assert list_installed() == ["smollm2-135m"]
