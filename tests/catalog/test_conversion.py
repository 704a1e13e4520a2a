"""Converted models match transformers, and unsupported checkpoints are rejected."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
lazy import llama_cpp
lazy import torch
lazy from safetensors.torch import load, save_file
lazy from sentencepiece import SentencePieceProcessor
lazy from tokenizers import Regex, Tokenizer, processors
lazy from tokenizers.pre_tokenizers import ByteLevel, Digits, Punctuation, Split
lazy from transformers import AutoTokenizer

from localthought.catalog import QUANTIZATIONS, Catalog, model_files
from localthought.catalog.conversion import Converter
from localthought.errors import ModelError
from localthought.progress import Reporter
from tests.catalog.checkpoints import (
    SAMPLE_TEXTS,
    VOCAB_SIZE,
    compute_gguf_logits,
    compute_reference_logits,
    edit_json,
    load_gguf,
    save_byte_level_tokenizer,
    save_random_model,
    save_sentencepiece_tokenizer,
)
from tests.checkpoint_files import SMOLLM2_REPOSITORY, download_checkpoint_files

TOKEN_IDS = np.random.default_rng(0).integers(3, VOCAB_SIZE, 96).tolist()
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
# Layers 4 and 8 have no RoPE.
SMOLLM3_OPTIONS = {"model_type": "smollm3", "num_hidden_layers": 8, "spread": 0.1}
SMOLLM3_OPTIONS |= {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
SMOLLM3_CONFIG = {"model_type": "smollm3", "architectures": ["SmolLM3ForCausalLM"], "num_hidden_layers": 4}
LLAMA3_SPLIT_REGEX = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.fixture
def checkpoint(tiny_checkpoint, tmp_path):
    return shutil.copytree(tiny_checkpoint, tmp_path / "my tune")


def convert_unquantized(checkpoint):
    weights_file = checkpoint / model_files.find_weights_file([path.name for path in checkpoint.iterdir()])
    weights = [checkpoint / name for name in model_files.list_shard_names(weights_file)]
    Converter(checkpoint, "tiny").write_unquantized_gguf(
        weights, checkpoint.parent / "unquantized.gguf", Reporter()
    )
    return checkpoint.parent / "unquantized.gguf"


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def pop_weights(checkpoint):
    """Delete the checkpoint's weight files, and return their tensors."""
    weights = {}
    for file in checkpoint.glob("model*.safetensors*"):
        weights |= load(file.read_bytes()) if file.suffix == ".safetensors" else {}
        file.unlink()
    return weights


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": "float16", "num_key_value_heads": 4},
        {"dtype": "bfloat16", "tie_word_embeddings": True},
        {"attention_bias": True, "mlp_bias": True, "head_dim": 32, "rms_norm_eps": 0.01},
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}},
        {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 5000.0}},
        SMOLLM3_OPTIONS,
        SMOLLM3_OPTIONS | {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}},
    ],
    ids=["f32", "f16", "bf16-tied", "biases", "linear", "llama3", "smollm3", "smollm3-linear"],
)
def test_logits_match_transformers(checkpoint, options):
    pop_weights(checkpoint)
    save_random_model(checkpoint, **options)
    # llama.cpp keeps the KV cache in F16, and rounds activations to the type of the weights.
    tolerance = 0.02 if options.get("dtype") == "bfloat16" else 0.004
    actual = compute_gguf_logits(convert_unquantized(checkpoint), TOKEN_IDS)
    assert compute_relative_error(actual, compute_reference_logits(checkpoint, TOKEN_IDS)) < tolerance


def test_smollm3_uses_its_config_defaults_and_differs_from_llama(checkpoint):
    pop_weights(checkpoint)
    save_random_model(checkpoint, **SMOLLM3_OPTIONS, num_attention_heads=8, num_key_value_heads=4)
    config = json.loads((checkpoint / "config.json").read_bytes())
    omitted_keys = {"rope_parameters", "tie_word_embeddings", "num_key_value_heads", "no_rope_layers"}
    (checkpoint / "config.json").write_text(
        json.dumps({key: config[key] for key in config.keys() - omitted_keys})
    )
    expected = compute_reference_logits(checkpoint, TOKEN_IDS)
    assert (
        compute_relative_error(compute_gguf_logits(convert_unquantized(checkpoint), TOKEN_IDS), expected)
        < 0.004
    )

    # Control: the same weights with RoPE in every layer.
    edit_json(checkpoint / "config.json", **config | {"model_type": "llama", "architectures": None})
    assert (
        compute_relative_error(compute_gguf_logits(convert_unquantized(checkpoint), TOKEN_IDS), expected)
        > 0.04
    )


@pytest.mark.parametrize("scaling", [None, {"type": "linear", "factor": 4.0}, LLAMA3_ROPE])
def test_transformers_4_rope_config_is_supported(checkpoint, scaling):
    config = json.loads((checkpoint / "config.json").read_bytes())
    del config["rope_parameters"]
    (checkpoint / "config.json").write_text(
        json.dumps(config | {"rope_theta": 700.0, "rope_scaling": scaling})
    )
    actual = compute_gguf_logits(convert_unquantized(checkpoint), TOKEN_IDS)
    assert compute_relative_error(actual, compute_reference_logits(checkpoint, TOKEN_IDS)) < 0.004


def test_untied_lm_head_is_kept_despite_tied_config(checkpoint):
    expected = compute_reference_logits(checkpoint, TOKEN_IDS)
    edit_json(checkpoint / "config.json", tie_word_embeddings=True)
    assert (
        compute_relative_error(compute_gguf_logits(convert_unquantized(checkpoint), TOKEN_IDS), expected)
        < 0.004
    )


def test_sharded_pytorch_checkpoint_is_converted(checkpoint, catalog):
    expected = compute_reference_logits(checkpoint, TOKEN_IDS)
    weights = pop_weights(checkpoint) | {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}
    weight_map = {
        name: f"pytorch_model-0000{1 + index % 2}-of-00002.bin" for index, name in enumerate(weights)
    }
    for shard in set(weight_map.values()):
        torch.save({name: weights[name] for name in weights if weight_map[name] == shard}, checkpoint / shard)
    edit_json(checkpoint / "pytorch_model.bin.index.json", weight_map=weight_map)

    model = catalog.pull_model(str(checkpoint.rename(checkpoint.with_name("vicuna-7b-v1.5"))), "F16")
    assert model.template == "vicuna"
    assert compute_relative_error(compute_gguf_logits(model.path, TOKEN_IDS), expected) < 0.004


def test_pickle_payload_is_not_executed(checkpoint, tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(pop_weights(checkpoint) | {"extra": Payload()}, checkpoint / "pytorch_model.bin")
    with pytest.raises(ModelError, match="could run code"):
        convert_unquantized(checkpoint)
    assert not (tmp_path / "ran").exists()


def test_quantization_error_is_bounded_and_previous_file_is_replaced(checkpoint, catalog, models_dir):
    pop_weights(checkpoint)
    save_random_model(
        checkpoint, weight_std=0.02, hidden_size=256, intermediate_size=256, num_hidden_layers=1, head_dim=8
    )
    expected, errors = compute_reference_logits(checkpoint, TOKEN_IDS), {}
    for quantization in QUANTIZATIONS:
        path = catalog.pull_model(str(checkpoint), quantization).path
        assert list(models_dir.rglob("*.gguf")) == [path]
        errors[quantization] = compute_relative_error(compute_gguf_logits(path, TOKEN_IDS), expected)
    assert errors["F16"] < errors["Q8_0"] < errors["Q6_K"] < errors["Q5_K_M"] < errors["Q4_0"] < 0.2
    assert errors["Q5_K_M"] < errors["Q4_K_M"] < 0.2
    assert errors["F16"] < errors["BF16"] < errors["Q6_K"]


@pytest.mark.parametrize(
    ("feature", "gpus", "tiny_quantization"),
    [("AVX2", [], "Q8_0"), ("AVX512_BF16", [], "BF16"), ("AVX512_BF16", [8], "Q8_0")],
)
def test_default_quantization_depends_on_size_and_hardware(
    checkpoint, machine, monkeypatch, feature, gpus, tiny_quantization
):
    machine(16, *gpus)
    monkeypatch.setattr("localthought.system.hardware.list_build_cpu_features", lambda: [feature])
    assert Converter(checkpoint, "tiny").default_quantization == tiny_quantization
    edit_json(checkpoint / "config.json", hidden_size=4096, intermediate_size=11008, num_hidden_layers=8)
    assert Converter(checkpoint, "1.5b").default_quantization == "Q8_0"
    edit_json(checkpoint / "config.json", num_hidden_layers=32)
    assert Converter(checkpoint, "7b").default_quantization == "Q4_K_M"

    edit_json(checkpoint / "config.json", **SMOLLM3_CONFIG | {"num_hidden_layers": 36, "vocab_size": 128_256})
    edit_json(checkpoint / "config.json", hidden_size=2048, num_attention_heads=16, num_key_value_heads=4)
    edit_json(checkpoint / "config.json", head_dim=128, tie_word_embeddings=True)
    assert Converter(checkpoint, "smollm3-3b").default_quantization == "Q4_K_M"


def test_directory_is_reconverted_only_after_change(checkpoint, catalog, reporter):
    original_files = sorted(checkpoint.iterdir())
    first_model = catalog.ensure_model(str(checkpoint))
    assert catalog.ensure_model(str(checkpoint)) == first_model
    assert len(reporter.messages) == 1
    assert sorted(checkpoint.iterdir()) == original_files

    edit_json(checkpoint / "tokenizer_config.json", chat_template="changed")
    with load_gguf(catalog.ensure_model(str(checkpoint)).path, vocab_only=True) as model:
        assert model.metadata["tokenizer.chat_template"] == "changed"


def test_smollm2_matches_transformers(shared_settings):
    """Compare the real model, as converted by `models pull`."""
    file_names = ["config.json", "tokenizer.json", "model.safetensors"]
    reference = download_checkpoint_files(SMOLLM2_REPOSITORY, file_names)
    tokenizer = Tokenizer.from_file(str(reference / "tokenizer.json"))
    path = Catalog(shared_settings).ensure_model("smollm2-135m").path
    chat = (
        "<|im_start|>user\nWho signs a lease?<|im_end|>\n<|im_start|>assistant\nThe tenant and the landlord."
    )
    with load_gguf(path, vocab_only=True) as model:
        for text in [chat, *SAMPLE_TEXTS]:
            assert model.tokenize(text.encode(), special=True) == tokenizer.encode(text).ids
        assert model.token_eos() == tokenizer.token_to_id("<|im_end|>")
        assert "<|im_start|>" in model.metadata["tokenizer.chat_template"]

    tokens = tokenizer.encode(chat + SAMPLE_TEXTS[0]).ids
    actual, expected = compute_gguf_logits(path, tokens), compute_reference_logits(reference, tokens)
    assert np.mean(actual.argmax(axis=1) == expected.argmax(axis=1)) >= 0.9
    assert compute_relative_error(actual, expected) < 0.1


@pytest.mark.parametrize("tokenizer_file", ["tokenizer.model", "tokenizer.json"])
def test_sentencepiece_ids_match(checkpoint, tokenizer_file):
    reference = SentencePieceProcessor(model_file=str(checkpoint / "tokenizer.model"))
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    if tokenizer_file == "tokenizer.json":
        tokenizer.save_pretrained(checkpoint)
        (checkpoint / "tokenizer.model").unlink(missing_ok=True)

    with load_gguf(convert_unquantized(checkpoint), vocab_only=True) as model:
        for text in SAMPLE_TEXTS:
            assert model.tokenize(text.encode()) == tokenizer.encode(text)

        @given(st.text(st.sampled_from("the parsing  \n\t.'1é合") | st.characters(codec="utf-8"), min_size=1))
        def check_matches_sentencepiece(text):
            assert model.tokenize(text.encode()) == [reference.bos_id(), *reference.encode(text)]

        check_matches_sentencepiece()


def test_add_prefix_space_false_is_respected(checkpoint):
    edit_json(checkpoint / "tokenizer_config.json", add_prefix_space=False)
    with load_gguf(convert_unquantized(checkpoint), vocab_only=True) as model:
        assert model.tokenize(b"the parser") == AutoTokenizer.from_pretrained(checkpoint).encode("the parser")


@pytest.mark.parametrize("name", ["gpt-2", "smollm", "llama-bpe", "dbrx", "qwen2"])
def test_byte_level_ids_match(checkpoint, name):
    gpt2_split, byte_mapping = (
        ByteLevel(add_prefix_space=False),
        ByteLevel(add_prefix_space=False, use_regex=False),
    )
    split = Split(
        Regex(LLAMA3_SPLIT_REGEX.replace("{1,3}", "") if name == "qwen2" else LLAMA3_SPLIT_REGEX),
        "isolated",
    )
    steps = {"gpt-2": [gpt2_split], "smollm": [Digits(individual_digits=True), gpt2_split]}.get(
        name, [split, byte_mapping]
    )
    tokenizer = save_byte_level_tokenizer(checkpoint, steps, ignore_merges=name == "llama-bpe")

    with load_gguf(convert_unquantized(checkpoint), vocab_only=True) as model:
        assert model.metadata["tokenizer.ggml.pre"] == name
        for text in SAMPLE_TEXTS:
            assert model.tokenize(text.encode()) == tokenizer.encode(text).ids


def test_bos_follows_post_processor(checkpoint):
    tokenizer = save_byte_level_tokenizer(checkpoint, [ByteLevel(add_prefix_space=False)])
    template = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    tokenizer.save(str(checkpoint / "tokenizer.json"))
    with load_gguf(convert_unquantized(checkpoint), vocab_only=True) as model:
        assert model.tokenize(b"the parser") == tokenizer.encode("the parser").ids
        assert model.tokenize(b"") == [1]


def test_added_tokens_stop_tokens_and_template_are_converted(checkpoint):
    edit_json(checkpoint / "added_tokens.json", **{"<|turn|>": 600, "Tilbury": 601, "[END]": 602})
    edit_json(checkpoint / "generation_config.json", eos_token_id=[2, 602])
    edit_json(checkpoint / "tokenizer_config.json", chat_template="outdated")
    (checkpoint / "chat_template.jinja").write_text("{{ messages }} »", encoding="utf-8")

    with load_gguf(convert_unquantized(checkpoint), vocab_only=True) as model:
        assert model.tokenize(b"<|turn|>Tilbury[END]", add_bos=False, special=True) == [600, 601, 602]
        assert {600, 601, 602} & set(model.tokenize(b"<|turn|>Tilbury[END]")) == {601}
        vocabulary = llama_cpp.llama_model_get_vocab(model.model)
        assert [index for index in range(VOCAB_SIZE) if llama_cpp.llama_vocab_is_eog(vocabulary, index)] == [
            2,
            602,
        ]
        assert model.metadata["tokenizer.chat_template"] == "{{ messages }} »"


@pytest.mark.parametrize(
    ("config_changes", "reason"),
    [
        ({"model_type": "gemma2", "architectures": ["Gemma2ForCausalLM"]}, "is Gemma2ForCausalLM"),
        ({"architectures": ["LlamaForQuestionAnswering"]}, "only LlamaForCausalLM"),
        ({"quantization_config": {"quant_method": "gptq"}}, "already quantized"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"hidden_size": None}, "incomplete"),
        ({"model_type": "smollm3"}, "is LlamaForCausalLM"),
        (SMOLLM3_CONFIG | {"no_rope_layers": [1, 1, 1, 1]}, "every fourth layer"),
        (SMOLLM3_CONFIG | {"no_rope_layer_interval": 2}, "every fourth layer"),
        (SMOLLM3_CONFIG | {"use_sliding_window": True, "sliding_window": 8}, "sliding_window"),
        (SMOLLM3_CONFIG | {"layer_types": ["sliding_attention"] * 4}, "sliding_window"),
        (SMOLLM3_CONFIG | {"attention_bias": True}, "attention_bias"),
        (SMOLLM3_CONFIG | {"mlp_bias": True}, "mlp_bias"),
        (SMOLLM3_CONFIG | {"rope_scaling": LLAMA3_ROPE}, "llama3 RoPE"),
    ],
)
def test_unsupported_config_is_rejected_before_weights_download(
    checkpoint, hub, catalog, config_changes, reason
):
    edit_json(checkpoint / "config.json", **config_changes)
    hub.add_directory("maker/model", checkpoint)
    with pytest.raises(ModelError, match=f"maker/model cannot be converted: .*{reason}.*GGUF"):
        catalog.ensure_model("maker/model")
    assert hub.list_downloads() == []


def save_unsupported_tokenizer(checkpoint):
    save_byte_level_tokenizer(checkpoint, [Punctuation(), ByteLevel(add_prefix_space=False)])


def get_first_shard(checkpoint):
    return min(checkpoint.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("corrupt_checkpoint", "reason"),
    [
        (save_unsupported_tokenizer, "unsupported pre_tokenizer"),
        (
            lambda checkpoint: save_sentencepiece_tokenizer(checkpoint, normalization_rule_name="nfkc"),
            "not plain BPE",
        ),
        (lambda checkpoint: (checkpoint / "tokenizer.model").unlink(), "neither a tokenizer.json"),
        (
            lambda checkpoint: (checkpoint / "tokenizer.model").write_text("version https://git-lfs"),
            "SentencePiece",
        ),
        (lambda checkpoint: edit_json(checkpoint / "added_tokens.json", **{"</s>": 600}), "same text"),
        (lambda checkpoint: (checkpoint / "config.json").write_text("{"), "config.json is damaged"),
        (
            lambda checkpoint: edit_json(checkpoint / "config.json", num_hidden_layers=3),
            "lack model.layers.2",
        ),
        (lambda checkpoint: edit_json(checkpoint / "config.json", num_hidden_layers=1), "unexpected tensor"),
        (
            lambda checkpoint: edit_json(checkpoint / "config.json", vocab_size=700),
            r"has shape .* expected \(700",
        ),
        (lambda checkpoint: get_first_shard(checkpoint).unlink(), "is missing"),
        (
            lambda checkpoint: get_first_shard(checkpoint).write_bytes(
                get_first_shard(checkpoint).read_bytes()[:-9]
            ),
            "incomplete",
        ),
        (pop_weights, "has no model.safetensors"),
    ],
)
def test_invalid_checkpoint_raises_and_installs_nothing(
    checkpoint, catalog, models_dir, corrupt_checkpoint, reason
):
    corrupt_checkpoint(checkpoint)
    with pytest.raises(ModelError, match=reason):
        catalog.ensure_model(str(checkpoint))
    assert list(models_dir.rglob("*.gguf")) == []


def test_quantizer_failure_is_reported(checkpoint, catalog, models_dir):
    weights = pop_weights(checkpoint)
    weights["model.layers.1.mlp.up_proj.weight"][0, 0] = float("nan")
    save_file(weights, checkpoint / "model.safetensors")
    with pytest.raises(ModelError, match=r"could not quantize.*ffn_up"):
        catalog.ensure_model(str(checkpoint))
    assert list(models_dir.rglob("*.gguf")) == []
