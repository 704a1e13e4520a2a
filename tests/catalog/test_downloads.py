import random
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from localthought.catalog import Catalog
from localthought.catalog.names import ENTRIES
from localthought.errors import ModelError
from localthought.settings import Settings
from tests.catalog.checkpoints import load_gguf

MODEL_BYTES = b"GGUF" + random.Random(0).randbytes(300_000)
MODEL_NAME = "maker/model:model.gguf"
ENCODER_FILES = dict.fromkeys(
    ["config.json", "tokenizer.json", "modules.json", "1_Pooling/config.json"], b"{}"
)
STALLED_DOWNLOAD_OFFSETS = [100_000, 0, 0]  # one partial transfer, then retries without progress


@pytest.fixture(autouse=True)
def repo(hub):
    hub.repos["maker/model"] = {"model.gguf": MODEL_BYTES, "other.gguf": b"GGUF"}


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


def test_download_reports_progress_and_runs_once(catalog, hub, reporter, models_dir):
    assert catalog.ensure_model(MODEL_NAME).path.read_bytes() == MODEL_BYTES
    ((total, increments),) = reporter.tasks
    assert total == sum(increments) == len(MODEL_BYTES)
    assert models_dir.stat().st_mode & 0o077 == 0 or sys.platform == "win32"

    hub.requests.clear()
    catalog.ensure_model(MODEL_NAME)
    assert hub.requests == []
    assert len(reporter.messages) == 1
    assert MODEL_NAME in reporter.messages[0]


@pytest.mark.parametrize(
    "entry", [entry for entry in ENTRIES.values() if entry.file], ids=lambda entry: entry.name
)
def test_catalog_name_resolves_to_file_and_template(catalog, hub, entry):
    hub.repos[entry.repo] = {
        entry.file.format("Q4_K_M"): MODEL_BYTES,
        entry.file.format("Q8_0"): MODEL_BYTES * 2,
    }
    model = catalog.ensure_model(entry.name)
    assert model.path.read_bytes() == MODEL_BYTES
    assert model.template == {"llama2": "llama2", "vicuna": "vicuna", "qwen3": None}[entry.name.split("-")[0]]

    assert catalog.pull_model(entry.name, "Q8_0").template == model.template
    assert catalog.ensure_model(entry.name).path.read_bytes() == MODEL_BYTES * 2
    assert not model.path.exists()


def test_failed_requantization_keeps_installed_file(catalog, hub):
    hub.repos[ENTRIES["vicuna-7b"].repo] = {"vicuna-7b-v1.5.Q4_K_M.gguf": MODEL_BYTES}
    model = catalog.ensure_model("vicuna-7b")
    with pytest.raises(ModelError, match=r"has no file vicuna-7b-v1\.5\.F16\.gguf"):
        catalog.pull_model("vicuna-7b", "F16")
    assert model.path.read_bytes() == MODEL_BYTES


def test_interrupted_download_is_resumed_by_next_process(catalog, hub):
    hub.disconnect_offsets = list(STALLED_DOWNLOAD_OFFSETS)
    with pytest.raises(ModelError, match="again to resume"):
        catalog.ensure_model(MODEL_NAME)
    assert not any(row.installed for row in catalog.list_models())

    hub.requests.clear()
    program = "from localthought import catalog, settings; catalog.Catalog(settings.Settings.load())"
    subprocess.run([sys.executable, "-c", f"{program}.ensure_model({MODEL_NAME!r})"], check=True)
    assert [request.headers["Range"] for request in hub.list_downloads()] == ["bytes=100000-"]
    assert catalog.ensure_model(MODEL_NAME).path.read_bytes() == MODEL_BYTES


@pytest.mark.parametrize("seed", range(4))
def test_download_completes_despite_repeated_disconnects(catalog, hub, seed):
    hub.disconnect_offsets = random.Random(seed).sample(range(1, 60_000), 12)
    assert catalog.ensure_model(MODEL_NAME).path.read_bytes() == MODEL_BYTES


@pytest.mark.parametrize("cause", ["new version", "no ranges"])
def test_unresumable_partial_file_is_downloaded_again(catalog, hub, cause):
    hub.disconnect_offsets = list(STALLED_DOWNLOAD_OFFSETS)
    with pytest.raises(ModelError):
        catalog.ensure_model(MODEL_NAME)
    expected = MODEL_BYTES if cause == "no ranges" else b"GGUF" + MODEL_BYTES[::-1]
    hub.repos["maker/model"]["model.gguf"], hub.ignores_range = expected, cause == "no ranges"
    assert catalog.ensure_model(MODEL_NAME).path.read_bytes() == expected


def test_checksum_mismatch_deletes_file(catalog, hub, models_dir):
    hub.corrupts_data = True
    with pytest.raises(ModelError, match="SHA-256"):
        catalog.ensure_model(MODEL_NAME)
    assert all(path.stat().st_size < 100 for path in models_dir.rglob("*.gguf"))
    hub.corrupts_data = False
    assert catalog.ensure_model(MODEL_NAME).path.read_bytes() == MODEL_BYTES


def test_concurrent_pulls_download_once(catalog, hub, reporter):
    lock_wait_event = threading.Event()
    reporter.report_message = lambda text: text.startswith("Waiting") and lock_wait_event.set()
    hub.before_send = lambda: lock_wait_event.wait(30)
    with ThreadPoolExecutor() as pool:
        models = list(pool.map(catalog.ensure_model, [MODEL_NAME, MODEL_NAME]))
    assert lock_wait_event.is_set()
    assert [model.path.read_bytes() for model in models] == [MODEL_BYTES, MODEL_BYTES]
    assert len(hub.list_downloads()) == 1


@pytest.mark.parametrize("name", [MODEL_NAME, "maker/weights"])
def test_insufficient_disk_space_is_rejected_before_download(
    catalog, hub, tiny_checkpoint, monkeypatch, name
):
    hub.add_directory("maker/weights", tiny_checkpoint)
    # The weights would fit, but not with their conversion.
    free_bytes = (
        len(MODEL_BYTES) - 1 if name == MODEL_NAME else sum(map(len, hub.repos[name].values())) + 1000
    )
    usage = shutil.disk_usage(".")._replace(free=free_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(ModelError, match="disk space"):
        catalog.ensure_model(name)
    assert hub.list_downloads() == []


def test_gated_repo_requires_token_that_is_not_sent_to_storage(catalog, hub, monkeypatch):
    hub.gated_tokens["maker/model"] = "hf_right"
    with pytest.raises(ModelError, match=r"gated\. Accept its terms.*HF_TOKEN"):
        catalog.ensure_model(MODEL_NAME)

    monkeypatch.setenv("HF_TOKEN", "hf_right")
    assert catalog.ensure_model(MODEL_NAME).path.read_bytes() == MODEL_BYTES
    assert ["Authorization" in request.headers for request in hub.list_downloads()] == [False]
    assert {request.headers["User-Agent"] for request in hub.requests} == {"localthought"}
    assert all("maker/model" in request.path for request in hub.requests)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("maker/absent", "Check the name"),
        ("maker/model", "maker/model:FILE: model.gguf, other.gguf"),
        ("maker/model:absent.gguf", "has no file absent.gguf.*model.gguf, other.gguf"),
    ],
)
def test_unknown_repo_or_file_raises(catalog, name, message):
    with pytest.raises(ModelError, match=message):
        catalog.ensure_model(name)


def test_split_model_downloads_all_parts(catalog, hub):
    parts = {f"Q8/big-0000{number}-of-00003.gguf": MODEL_BYTES + bytes([number]) for number in (1, 2, 3)}
    hub.repos["maker/big"] = parts
    model = catalog.ensure_model("maker/big:Q8/big-00002-of-00003.gguf")
    assert model.path.name == "big-00001-of-00003.gguf"
    assert {f"Q8/{path.name}": path.read_bytes() for path in model.path.parent.iterdir()} == parts
    assert [row.size for row in catalog.list_models() if row.installed] == [3 * (len(MODEL_BYTES) + 1)]
    assert len(catalog.remove_model(model.name)) == 3


def test_repo_conversion_downloads_only_weights_and_keeps_only_gguf(
    catalog, hub, tiny_checkpoint, models_dir
):
    name = "meta-llama/Llama-2-7b-chat-hf"
    hub.add_directory(name, tiny_checkpoint)
    hub.repos[name] |= dict.fromkeys(["pytorch_model.bin", "consolidated.safetensors"], b"duplicate weights")
    model = catalog.ensure_model(name)
    assert (model.name, model.template) == (name, "llama2")
    downloaded_names = {request.path.rpartition("/")[2] for request in hub.list_downloads()}
    assert downloaded_names == {path.name for path in tiny_checkpoint.glob("*.safetensors")}
    assert {file for file in list_files(models_dir) if not file.endswith(".lock")} == {
        f"converted/{name}{''.join(model.path.suffixes)}"
    }
    assert catalog.ensure_model() == model
    with load_gguf(model.path) as llama_model:
        assert llama_model.metadata["llama.context_length"] == "512"


@pytest.mark.parametrize(
    ("weights", "duplicates"),
    [
        ({"model.safetensors": b"1", "2_Dense/pytorch_model.bin": b"2"}, ["pytorch_model.bin"]),
        ({"pytorch_model.bin": b"1", "README.md": b"query: "}, []),
        (
            {
                "model.safetensors.index.json": b'{"weight_map": {"w": "a.safetensors"}}',
                "a.safetensors": b"1",
            },
            [],
        ),
    ],
)
def test_encoder_download_skips_unused_files(catalog, hub, weights, duplicates):
    unused_files = ["onnx/model.onnx", "onnx/config.json", "openvino/model.bin", "tf_model.h5", "train.py"]
    unused_files += ["1_Pooling/../../../config.json", *duplicates]
    hub.repos["maker/encoder"] = ENCODER_FILES | weights | dict.fromkeys(unused_files, b"unused")
    assert list_files(catalog.ensure_encoder("maker/encoder")) == {*ENCODER_FILES, *weights}


def test_encoder_install_is_atomic(catalog, hub, models_dir):
    hub.repos["maker/encoder"] = ENCODER_FILES | {"model.safetensors": MODEL_BYTES}
    hub.disconnect_offsets = list(STALLED_DOWNLOAD_OFFSETS)
    with pytest.raises(ModelError, match="was interrupted"):
        catalog.ensure_encoder("maker/encoder")
    assert list_files(models_dir / "encoders") == set()
    directory = catalog.ensure_encoder("maker/encoder")
    assert catalog.ensure_encoder(str(directory)) == directory

    (directory / "model.safetensors").unlink()
    with pytest.raises(ModelError, match="weights"):
        catalog.ensure_encoder(str(directory))
    assert (catalog.ensure_encoder("maker/encoder") / "model.safetensors").read_bytes() == MODEL_BYTES


def test_non_encoder_is_rejected(catalog, hub):
    with pytest.raises(ModelError, match="not a sentence-transformers model"):
        catalog.ensure_encoder("maker/model")
    with pytest.raises(ModelError, match="neither a directory"):
        catalog.ensure_encoder("../absent")
    assert hub.list_downloads() == []


@pytest.mark.parametrize(("feature", "quantization"), [("AVX2", "Q8_0"), ("AVX512_BF16", "BF16")])
def test_copy_instructions_use_quantization_for_local_cpu(
    models_dir, machine, monkeypatch, feature, quantization
):
    machine(8)
    monkeypatch.setattr("localthought.system.hardware.list_build_cpu_features", lambda: [feature])
    with pytest.raises(ModelError, match=f"models pull smollm2-360m --quantization {quantization}`"):
        Catalog(Settings.load(offline=True)).ensure_model("smollm2-360m")
    with pytest.raises(ModelError, match="models pull smollm3-3b`"):
        Catalog(Settings.load(offline=True)).ensure_model("smollm3-3b")


@pytest.mark.parametrize("network_state", ["offline", "down", "firewall", "login page", "bad address"])
def test_network_failure_message_gives_working_copy_instructions(hub, models_dir, monkeypatch, network_state):
    hub.status = {"firewall": 403, "login page": 200}.get(network_state)
    if network_state == "down":
        hub.close()
    if network_state == "bad address":
        monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:port")
    catalog = Catalog(Settings.load(offline=network_state == "offline"))

    with pytest.raises(ModelError, match="models pull llama2-7b") as exc_info:
        catalog.ensure_model("llama2-7b")
    url, target = re.search(r"save (\S+) as (.+)\.$", str(exc_info.value)).groups()
    assert url.endswith("/TheBloke/Llama-2-7B-Chat-GGUF/resolve/main/llama-2-7b-chat.Q4_K_M.gguf")
    Path(target).parent.mkdir(exist_ok=True)
    Path(target).write_bytes(MODEL_BYTES)
    assert catalog.ensure_model("llama2-7b").path == Path(target)

    with pytest.raises(ModelError, match="hf download maker/encoder") as exc_info:
        catalog.ensure_encoder("maker/encoder")
    target = Path(re.search(r"DIR into (.+?)\. Or", str(exc_info.value))[1])
    target.mkdir(parents=True)
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (target / name).touch()
    assert catalog.ensure_encoder("maker/encoder") == target
    assert len(hub.requests) == (2 if hub.status else 0)


@pytest.mark.parametrize("status", [401, 403, 404, 503, None], ids=lambda status: status or "missing file")
def test_failed_download_lists_first_party_models(catalog, hub, machine, status):
    machine(8)
    hub.status, hub.repos[ENTRIES["qwen3-4b"].repo] = status, {}
    with pytest.raises(
        ModelError, match=r"downloadable: smollm3-3b \(6\.2 GB\), smollm2-360m .*smollm2-135m"
    ):
        catalog.pull_model()


def test_alternatives_exclude_failed_model(catalog):
    with pytest.raises(ModelError, match="downloadable: smollm2-360m"):
        catalog.pull_model("smollm3-3b")


def test_no_alternatives_for_encoder_or_in_offline_mode(catalog, monkeypatch):
    with pytest.raises(ModelError) as encoder_failure:
        catalog.ensure_encoder("maker/absent")
    with pytest.raises(ModelError) as offline_failure:
        Catalog(Settings.load(offline=True)).pull_model("qwen3-4b")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE") as hub_offline_failure:
        catalog.pull_model("qwen3-4b")
    for exc_info in encoder_failure, offline_failure, hub_offline_failure:
        assert "smollm" not in str(exc_info.value)


def test_copied_models_dir_needs_no_socket_or_heavy_import(
    catalog, hub, tiny_checkpoint, models_dir, tmp_path, monkeypatch
):
    hub.add_directory(ENTRIES["smollm2-135m"].repo, tiny_checkpoint)
    hub.repos["maker/encoder"] = ENCODER_FILES | {"model.safetensors": b"1"}
    (
        catalog.ensure_model("smollm2-135m"),
        catalog.ensure_model(MODEL_NAME),
        catalog.ensure_encoder("maker/encoder"),
    )
    monkeypatch.setenv("LOCALTHOUGHT_MODELS_DIR", str(shutil.move(models_dir, tmp_path / "elsewhere")))
    program = f"""
import sys
events = []
sys.addaudithook(lambda event, _: events.append(event))
from localthought import catalog, settings
from localthought.system import hardware
hardware.get_free_memory = lambda: 8e9
models = catalog.Catalog(settings.Settings.load())
models.ensure_model(), models.ensure_model("smollm2-135m"), models.ensure_model({MODEL_NAME!r})
models.ensure_encoder("maker/encoder")
models.list_models()
print([event for event in events if event.startswith("socket.")])
print(sorted({{"huggingface_hub", "httpx2", "numpy", "llama_cpp", "torch"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["[]", "[]"]
