"""Converts a checkpoint's tokenizer to GGUF metadata, and rejects one that llama.cpp would not reproduce."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
from gguf import TokenType
lazy from google.protobuf.message import DecodeError
lazy from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from localthought.catalog.conversion.architecture import UnsupportedModelError
from localthought.catalog.model_files import read_json

type JsonObject = dict[str, Any]

_LLAMA3_SPLIT_REGEX = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp selects a pre-tokenizer by name. Each key is tokenizer.json's ignore_merges and its steps.
_PRE_TOKENIZER_NAMES = {
    (False, ("words",)): "gpt-2",
    (False, ("digits", "words")): "smollm",
    (True, (_LLAMA3_SPLIT_REGEX, "bytes")): "llama-bpe",  # also SmolLM3
    (False, (_LLAMA3_SPLIT_REGEX, "bytes")): "dbrx",
    (False, (_LLAMA3_SPLIT_REGEX.replace("{1,3}", ""), "bytes")): "qwen2",
}
_METASPACE = "▁"
_BYTE_TOKENS = {f"<0x{byte:02X}>" for byte in range(256)}
_MIN_SCORE = -1e9


@dataclass(frozen=True)
class TokenSpec:
    text: str
    token_type: TokenType = TokenType.NORMAL
    score: float = 0.0


@dataclass
class TokenizerSpec:
    tokens: dict[int, TokenSpec]
    pre_tokenizer: str | None = None  # None for SentencePiece
    merges: list[str] = field(default_factory=list)
    add_space_prefix: bool = False
    add_bos: bool = False
    special_ids: dict[str, int] = field(default_factory=dict)
    chat_template: str | None = None

    def write_metadata(self, writer: gguf.GGUFWriter, vocab_size: int) -> None:
        # The embedding matrix often has more rows than the tokenizer has tokens.
        tokens = [
            self.tokens.get(token_id) or TokenSpec(f"[PAD{token_id}]", TokenType.UNUSED, _MIN_SCORE)
            for token_id in range(vocab_size)
        ]
        writer.add_tokenizer_model("gpt2" if self.pre_tokenizer else "llama")
        writer.add_tokenizer_pre(self.pre_tokenizer or "default")
        writer.add_token_list([token.text for token in tokens])
        writer.add_token_types([token.token_type for token in tokens])
        if self.pre_tokenizer:
            writer.add_token_merges(self.merges)
        else:
            writer.add_token_scores([token.score for token in tokens])
        writer.add_add_space_prefix(self.add_space_prefix)
        writer.add_add_bos_token(self.add_bos)
        for role, token_id in self.special_ids.items():
            getattr(writer, f"add_{role}_token_id")(token_id)
        if self.chat_template:
            writer.add_chat_template(self.chat_template)


def read_tokenizer(directory: Path, model_config: JsonObject, vocab_size: int) -> TokenizerSpec:
    pipeline = read_json(directory / "tokenizer.json")
    config = read_json(directory / "special_tokens_map.json") | read_json(directory / "tokenizer_config.json")
    is_byte_level = any(step["type"] == "ByteLevel" for step in _flatten_steps(pipeline.get("pre_tokenizer")))
    if is_byte_level:
        spec = _parse_byte_level_bpe(pipeline)
    elif (directory / "tokenizer.model").is_file():
        spec = _read_sentencepiece_model(directory / "tokenizer.model")
        spec.add_space_prefix &= config.get("add_prefix_space") is not False
    elif pipeline:
        spec = _parse_exported_sentencepiece(pipeline)
    else:
        raise UnsupportedModelError("it has neither a tokenizer.json nor a tokenizer.model")

    added_ids = read_json(directory / "added_tokens.json")
    added = {token_id: {"content": text} for text, token_id in added_ids.items()}
    added |= {int(token_id): token for token_id, token in config.get("added_tokens_decoder", {}).items()}
    added |= {token["id"]: token for token in pipeline.get("added_tokens", [])}
    for token_id, token in added.items():
        # Fine-tunes often omit `special` on turn markers, and document text must never tokenize to one.
        text = token["content"]
        is_control = token.get("special") or (text.startswith("<|") and text.endswith("|>"))
        spec.tokens[token_id] = TokenSpec(text, TokenType.CONTROL if is_control else TokenType.USER_DEFINED)
    spec.tokens = {token_id: token for token_id, token in spec.tokens.items() if token_id < vocab_size}
    if len({token.text for token in spec.tokens.values()}) < len(spec.tokens):
        raise UnsupportedModelError("two of its tokens have the same text")  # llama.cpp would abort

    id_configs = [read_json(directory / "generation_config.json"), model_config]
    spec.special_ids = _find_special_ids(spec.tokens, config, id_configs)
    for role, token_id in spec.special_ids.items():
        token_type = TokenType.UNKNOWN if role == "unk" and not is_byte_level else TokenType.CONTROL
        spec.tokens[token_id] = TokenSpec(spec.tokens[token_id].text, token_type)
    post_processors = _flatten_steps(pipeline.get("post_processor"))
    if templates := [step for step in post_processors if step["type"] == "TemplateProcessing"]:
        spec.add_bos = "SpecialToken" in templates[0]["single"][0]
    else:
        spec.add_bos = bool(config.get("add_bos_token", not pipeline))
    # Without an explicit BOS id, llama.cpp would use an ordinary token as BOS.
    spec.add_bos &= "bos" in spec.special_ids
    spec.special_ids.setdefault("bos", spec.special_ids["eos"])
    spec.chat_template = _read_chat_template(directory, config)
    return spec


def _parse_byte_level_bpe(pipeline: JsonObject) -> TokenizerSpec:
    step_names = tuple(map(_get_step_name, _flatten_steps(pipeline.get("pre_tokenizer"))))
    name = _PRE_TOKENIZER_NAMES.get((bool(pipeline["model"].get("ignore_merges")), step_names))
    if name is None or _flatten_steps(pipeline.get("normalizer")):
        raise UnsupportedModelError("its tokenizer.json has an unsupported pre_tokenizer or normalizer")
    model = _get_bpe_model(pipeline)
    tokens = {token_id: TokenSpec(text) for text, token_id in model["vocab"].items()}
    return TokenizerSpec(tokens, name, [" ".join(pair) for pair in _list_merges(model)])


def _read_sentencepiece_model(file: Path) -> TokenizerSpec:
    try:
        model = ModelProto.FromString(file.read_bytes())
    except DecodeError:
        raise UnsupportedModelError("its tokenizer.model is not a SentencePiece model") from None
    trainer, normalizer = model.trainer_spec, model.normalizer_spec
    if trainer.model_type != trainer.BPE or not trainer.byte_fallback or normalizer.precompiled_charsmap:
        raise UnsupportedModelError("its SentencePiece model is not plain BPE with byte fallback")
    # GGUF uses SentencePiece's numeric values for token types.
    tokens = [TokenSpec(piece.piece, TokenType(piece.type), piece.score) for piece in model.pieces]
    return TokenizerSpec(dict(enumerate(tokens)), add_space_prefix=normalizer.add_dummy_prefix)


def _parse_exported_sentencepiece(pipeline: JsonObject) -> TokenizerSpec:
    """transformers 5 saves no tokenizer.model, so derive the scores from the order of the merges."""
    model = _get_bpe_model(pipeline)
    steps = _flatten_steps(pipeline.get("normalizer")) + _flatten_steps(pipeline.get("pre_tokenizer"))
    uses_metaspace = steps and all(_METASPACE in step.values() for step in steps)
    if not (uses_metaspace and model.get("byte_fallback") and model["vocab"].keys() >= _BYTE_TOKENS):
        raise UnsupportedModelError("its tokenizer is neither byte-level BPE nor byte-fallback SentencePiece")
    scores: dict[str, float] = {}
    for rank, pair in enumerate(_list_merges(model)):
        scores.setdefault("".join(pair), -float(rank))
    tokens = {}
    for text, token_id in model["vocab"].items():
        token_type = TokenType.BYTE if text in _BYTE_TOKENS else TokenType.NORMAL
        tokens[token_id] = TokenSpec(text, token_type, scores.get(text, _MIN_SCORE))
    add_space_prefix = any(
        step["type"] == "Prepend" or (step["type"] == "Metaspace" and step.get("prepend_scheme") != "never")
        for step in steps
    )
    return TokenizerSpec(tokens, add_space_prefix=add_space_prefix)


def _get_bpe_model(pipeline: JsonObject) -> JsonObject:
    model: JsonObject = pipeline["model"]
    if "merges" not in model or model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise UnsupportedModelError("its tokenizer is not plain BPE")
    return model


def _list_merges(model: JsonObject) -> list[list[str]]:
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]


def _flatten_steps(stage: JsonObject | None) -> list[JsonObject]:
    if not stage or stage["type"] != "Sequence":
        return [stage] if stage else []
    children = stage.get("pretokenizers") or stage.get("normalizers") or stage.get("processors") or []
    return [step for child in children for step in _flatten_steps(child)]


def _get_step_name(step: JsonObject) -> str:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "words" if step.get("use_regex", True) else "bytes"
        case {"type": "Digits", "individual_digits": True}:
            return "digits"
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False}:
            return pattern
    return "unknown"


def _find_special_ids(
    tokens: dict[int, TokenSpec], tokenizer_config: JsonObject, id_configs: list[JsonObject]
) -> dict[str, int]:
    ids_by_text = {token.text: token_id for token_id, token in tokens.items()}

    def list_ids(role: str) -> list[int]:
        token = tokenizer_config.get(f"{role}_token")
        ids = [ids_by_text.get(token["content"] if isinstance(token, dict) else token or "")]
        for config in id_configs:
            value = config.get(f"{role}_token_id")
            ids += value if isinstance(value, list) else [value]
        return [token_id for token_id in dict.fromkeys(ids) if token_id in tokens and token_id is not None]

    if not list_ids("eos"):
        raise UnsupportedModelError("it defines neither eos_token nor eos_token_id")
    # GGUF has keys for at most three end-of-generation tokens.
    gguf_roles = {"bos": ["bos"], "unk": ["unk"], "eos": ["eos", "eot", "eom"]}
    return {
        gguf_role: token_id
        for role in gguf_roles
        for gguf_role, token_id in zip(gguf_roles[role], list_ids(role), strict=False)
    }


def _read_chat_template(directory: Path, tokenizer_config: JsonObject) -> str | None:
    if (file := directory / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8-sig")
    template = tokenizer_config.get("chat_template")
    if isinstance(template, list):
        template = {variant["name"]: variant["template"] for variant in template}.get("default")
    return str(template) if template else None
