"""The benchmark scripts on small shapes, so that they stay working without a GPU."""

import asyncio
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from localthought.engine import Message, Prompt, SamplingParams
from localthought.engine.loading import load_engine
from localthought.system.concurrency import together
from scripts.benchmarks import cuda_check, cuda_measurements
from scripts.benchmarks.speed import lengths, replayed_table
from scripts.benchmarks.speed.__main__ import time_question
from scripts.benchmarks.speed.cases import CASES, ENGINE, STOCK
from scripts.benchmarks.speed.llama_server import LlamaPrograms
from scripts.benchmarks.speed.llama_source import is_needed
from scripts.benchmarks.speed.replay import ReplyRecording
from scripts.benchmarks.speed.report import print_report
from scripts.benchmarks.speed.stock_model import StockModel

STORY = Prompt([Message("user", "Tell a story.")])


@pytest.fixture(scope="module")
def small_shape(tmp_path_factory):
    return cuda_measurements.write_shape("small", tmp_path_factory.mktemp("shape"))


def test_cuda_checks_pass_on_small_shape(small_shape):
    assert cuda_measurements.run_checks("small", small_shape, budget=24 * 10**9)["failures"] == []


def test_cuda_checks_import_only_host_and_packed_packages():
    host_packages = (
        "numpy jinja2 markupsafe psutil yaml tqdm requests urllib3 idna certifi charset_normalizer"
    )
    packed_packages = [name.replace("-", "_") for name in cuda_check.SMALL_PACKAGES]
    program = """
import sys
from importlib.metadata import packages_distributions
sys.modules.update(dict.fromkeys(packages_distributions().keys() - {*sys.argv, *sys.stdlib_module_names}))
import llama_cpp, scripts.benchmarks.cuda_measurements
"""
    present = [*host_packages.split(), *packed_packages, "llama_cpp", "localthought", "scripts"]
    subprocess.run([sys.executable, "-c", program, *present], cwd=Path(__file__).parents[1], check=True)


def test_recorded_lengths_give_every_peer_the_same_work(smollm2, small_shape, capsys):
    if not (server := shutil.which("llama-server")):
        pytest.skip("llama-server is not on the PATH")

    async def generate_tree(engine):
        trunk = await engine.generate(STORY, SamplingParams(6))
        prompts = (STORY.followed_by(trunk.text, request) for request in ("Go on.", "Why?", "Who is that?"))
        return [trunk, *await together(engine.generate(prompt, SamplingParams(4)) for prompt in prompts)]

    with load_engine(smollm2) as engine, lengths.record_calls(engine, questions := []):
        usages = [reply.usage for reply in asyncio.run(generate_tree(engine))]
    programs = LlamaPrograms(Path(server).parent, small_shape, 2048)
    results = replayed_table.measure_cases({"short-4": questions}, programs)

    measurements = {peer: runs[0] for peer, runs in results["short-4"].items()}
    assert len(measurements) == len(replayed_table.SERVER_OPTIONS) + 2
    for measurement in measurements.values():
        assert measurement["computed"] + measurement["cached"] == sum(usage.prompt_tokens for usage in usages)
        assert measurement["generated"] == 6 + 3 * 4
    assert measurements[ENGINE]["cached"] == sum(usage.cached_tokens for usage in usages) > 0
    assert 0 < measurements[ENGINE]["host_seconds"] < measurements[ENGINE]["seconds"]
    print_report(results, {"prefill": 100, "decode": {"4": 10}})
    assert STOCK in capsys.readouterr().out


def test_lengths_cover_every_case():
    assert lengths.load_lengths().keys() == CASES.keys()


def test_pruning_keeps_cuda_source_and_drops_models():
    root = "llama_cpp_python/vendor/llama.cpp/"
    assert is_needed(root + "ggml/src/ggml-cuda/mmq.cu")
    assert is_needed(root + "tools/server/server.cpp")
    assert not is_needed(root + "models/ggml-vocab-llama-spm.gguf")


def test_recording_forces_peers_to_same_reply(smollm2):
    recording, high_temperature = ReplyRecording(), SamplingParams(12, temperature=2, min_p=0)
    with recording.force_replies(StockModel(smollm2, None, 512)) as stock:
        first = asyncio.run(stock.generate(STORY, high_temperature))
    [call] = recording.replies
    recording.replies[repr((STORY, SamplingParams(24)))] = recording.replies.pop(call)
    with load_engine(smollm2) as engine:
        unforced = asyncio.run(engine.generate(STORY, SamplingParams(24)))
        with recording.force_replies(engine) as forced_model:
            second = asyncio.run(forced_model.generate(STORY, SamplingParams(24)))
    assert unforced.text != first.text == second.text
    assert first.finish_reason == second.finish_reason == "length"


def test_speed_benchmark_times_a_question(small_shape, shared_settings, tmp_path):
    (document := tmp_path / "lease.txt").write_text("The rent is due in May.")
    settings = replace(
        shared_settings, indexes_dir=tmp_path / "indexes", method="rag", short=True, abstain=False
    )
    with load_engine(small_shape, template="llama2") as engine:
        measurement = time_question("When is the rent due?", engine, settings, document)
    assert 0 < measurement["searching"] < measurement["seconds"]
    assert measurement["generated"] > 0
