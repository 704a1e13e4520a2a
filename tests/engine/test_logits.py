"""Compares the logits of batched, forked, rewound and recomputed sequences with uncached single runs."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from localthought.catalog import Catalog
from localthought.engine.loading import load_engine
from localthought.engine.memory_plan import EngineOptions
from localthought.system import hardware
from scripts.benchmarks.logit_check import (
    ScriptedRequest,
    compute_relative_error,
    run_alone,
    run_together,
    run_tree,
)
from scripts.benchmarks.random_gguf import RandomModelSpec, build_word_vocabulary, write_model

DESIGNS = {
    "plain": RandomModelSpec(),
    "sliding window": RandomModelSpec("gemma3", layers=6, window=16),
    "recurrent": RandomModelSpec("mamba"),
    "hybrid": RandomModelSpec("lfm2", layers=4),
}
# A GPU multiplies large batches in half precision, and drafts only for a batch of one sequence.
HAS_GPU = bool(hardware.list_gpus())
TOLERANCE = 0.01 if HAS_GPU else 0.002
TOKENS = random.Random(1).choices(range(3, 512), k=600)


def load_small_engine(path, **options):
    return load_engine(path, template="chatml", options=EngineOptions(pool_size=512), **options)


def assert_tree_logits_match(path, text, tolerance):
    with load_small_engine(path) as engine, load_small_engine(path, speculate=False) as reference:
        tokens = engine.encoder.vocabulary.encode(text) if isinstance(text, str) else text
        scripts = run_tree(engine.scheduler, tokens, scale=16)
        errors = [
            compute_relative_error(script, run_alone(reference.scheduler, script)) for script in scripts
        ]
        first = scripts[0]
        different_prefix = ScriptedRequest(tokens[200:264] + first.prompt[64:], first.reply)
        control_error = compute_relative_error(run_alone(reference.scheduler, different_prefix), first)

    assert max(errors) < tolerance < control_error
    cached_counts = [script.request.usage.cached_tokens for script in scripts]
    assert cached_counts[:4] == [0, 64, 64, 64]
    assert cached_counts[-4] < 16, "the shared prefix should have been evicted"
    return scripts


@pytest.mark.parametrize("architecture", DESIGNS)
def test_logits_match_for_each_memory_architecture(architecture, tmp_path):
    path = write_model(tmp_path / "model.gguf", DESIGNS[architecture], build_word_vocabulary(512))

    scripts = assert_tree_logits_match(path, TOKENS, TOLERANCE)

    accepted, drafted = (
        sum(getattr(script.request.usage, name) for script in scripts)
        for name in ("accepted_tokens", "drafted_tokens")
    )
    if architecture in ("recurrent", "hybrid"):
        assert drafted == 0
    elif not HAS_GPU:
        assert 0 < accepted < drafted


@pytest.fixture(scope="module")
def contract_text():
    examples_directory = Path(__file__).parents[2] / "examples" / "contracts"
    return "".join(file.read_text(encoding="utf-8") for file in sorted(examples_directory.iterdir()))


def test_logits_match_for_quantized_model(smollm2, contract_text):
    # Q8_0 rounds activations to 8 bits, which amplifies the rounding differences between kernels.
    assert_tree_logits_match(smollm2, contract_text, tolerance=0.08)


def test_logits_match_for_unquantized_model(shared_settings, contract_text):
    settings = replace(shared_settings, models_dir=shared_settings.models_dir.with_name("unquantized"))
    assert_tree_logits_match(
        Catalog(settings).pull_model("smollm2-135m", "F16").path, contract_text, tolerance=0.02
    )


def test_prefix_with_overwritten_sliding_window_is_recomputed(tmp_path):
    path = write_model(tmp_path / "model.gguf", DESIGNS["sliding window"], build_word_vocabulary(512))
    with load_small_engine(path) as engine, load_small_engine(path, speculate=False) as reference:
        # llama.cpp reuses the freed first cells, then overwrites the next sequence's out-of-window cells.
        run_together(engine.scheduler, [ScriptedRequest(TOKENS[300:500], [5])])
        run_together(engine.scheduler, [ScriptedRequest(TOKENS[:200], [5])])
        run_together(engine.scheduler, [ScriptedRequest(TOKENS[250:550], [5])])
        run_together(engine.scheduler, [ScriptedRequest([*TOKENS[:200], 5, 6], [5])])
        early_fork = ScriptedRequest([*TOKENS[:40], 7], [5, 6])
        matched_length = engine.scheduler.cache.find_longest_prefix([*TOKENS[:200], 5, 6]).length
        run_together(engine.scheduler, [early_fork])

        assert (matched_length, early_fork.request.usage.cached_tokens) == (202, 0)
        assert compute_relative_error(early_fork, run_alone(reference.scheduler, early_fork)) < TOLERANCE
