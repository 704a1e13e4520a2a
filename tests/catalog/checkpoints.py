"""Builds tiny checkpoints with the real libraries, and computes logits with llama.cpp and transformers."""

import argparse
import io
import json
from contextlib import closing

lazy import sentencepiece
lazy import torch
lazy from llama_cpp import Llama
lazy from tokenizers import Tokenizer, models, pre_tokenizers, trainers
lazy from transformers import AutoConfig, AutoModelForCausalLM

from localthought.system import llama_library

VOCAB_SIZE = 640
# Tokenizer training data: English, code and runs of spaces.
TRAINING_CORPUS = (argparse.__doc__ + json.__doc__ + io.__doc__).splitlines()
SAMPLE_TEXTS = [
    "The parser reads 12345 arguments, doesn't it? IT'S 3.14159!",
    "Indented:\n    def load_config(path):\n\t\treturn {'a': 1}\r\n\n\nend  ",
    "Žluťoučký kůň, 合同第五条, наём, 🦙 and naïve cafe\u0301",
]


def save_random_model(
    directory, dtype="float32", max_shard_size="1GB", weight_std=0.15, model_type="llama", **options
):
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": VOCAB_SIZE}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **shape | options))
    # With the default initialization, attention is uniform, norms are 1 and biases 0, which hides errors.
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=1 if "norm" in name else 0, std=weight_std)
    model.to(getattr(torch, dtype)).save_pretrained(directory, max_shard_size=max_shard_size)


def save_sentencepiece_tokenizer(directory, **options):
    """Train a tokenizer with LLaMA 2's settings."""
    settings = {"model_type": "bpe", "byte_fallback": True, "split_digits": True, "minloglevel": 2}
    settings |= {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    settings |= {"allow_whitespace_only_pieces": True, "vocab_size": VOCAB_SIZE - 40, "num_threads": 1}
    with (directory / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TRAINING_CORPUS), model_writer=file, **settings | options
        )
    edit_json(directory / "tokenizer_config.json", tokenizer_class="LlamaTokenizer", add_bos_token=True)


def save_byte_level_tokenizer(directory, steps, ignore_merges=False):
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    # Train without pre-tokenization, so that merges span every boundary that a wrong split would move.
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE,
        special_tokens=["<pad>", "<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TRAINING_CORPUS + SAMPLE_TEXTS * 30, trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "tokenizer.model").unlink(missing_ok=True)
    edit_json(directory / "tokenizer_config.json", add_bos_token=False)
    return tokenizer


def edit_json(file, **changes):
    file.write_text(json.dumps((json.loads(file.read_bytes()) if file.exists() else {}) | changes))


def load_gguf(path, **options):
    llama_library.load_llama()
    return closing(Llama(str(path), n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False, **options))


def compute_gguf_logits(path, tokens):
    with load_gguf(path, logits_all=True) as model:
        model.eval(tokens)
        return model.scores[: len(tokens)].copy()


def compute_reference_logits(directory, tokens):
    model = AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()
