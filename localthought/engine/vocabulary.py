"""A GGUF model's tokenizer."""

import ctypes
import re
from itertools import pairwise
from typing import Any

from localthought.system import llama_library

# Some pre-tokenizers match a run of characters recursively, so a long run overflows the stack.
_LONG_RUN_PATTERN = re.compile(r"(?<!\S)\S{2048,}|(?<!\s)\s{2048,}")
_RUN_SEGMENT_CHARS = 1024
_SENTINEL = "\n"


class Vocabulary:
    def __init__(self, model: Any) -> None:
        self._llama = llama = llama_library.load_llama()
        self._vocab = vocab = llama.llama_model_get_vocab(model)
        self._bytes_by_token: dict[int, bytes] = {}
        self.size: int = llama.llama_vocab_n_tokens(vocab)
        self.bos_token: int = llama.llama_vocab_bos(vocab)
        self.requires_bos: bool = llama.llama_vocab_get_add_bos(vocab) and self.bos_token >= 0

        control_mask = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN
        added_mask = llama.LLAMA_TOKEN_ATTR_USER_DEFINED
        attributes = [llama.llama_vocab_get_attr(vocab, token) for token in range(self.size)]
        self.control_tokens = {token for token, flags in enumerate(attributes) if flags & control_mask}
        self.added_tokens = {token for token, flags in enumerate(attributes) if flags & added_mask}
        self.bos_text = self.get_text(self.bos_token)
        self.eos_text = self.get_text(llama.llama_vocab_eos(vocab))
        self._sentinel_tokens = self._tokenize_text(_SENTINEL)
        self.adds_prefix_space = self.get_text(self._sentinel_tokens[0]).startswith(" ")
        """Whether the tokenizer prepends a space to its input, as SentencePiece does."""
        self._special_tokens = self.control_tokens | self.added_tokens

    def encode(self, text: str, *, is_continuation: bool = False) -> list[int]:
        """Tokenize `text`, parsing control tokens. Set `is_continuation` if it follows other tokens."""
        runs = _LONG_RUN_PATTERN.finditer(text)
        if splits := [index for run in runs for index in range(*run.span(), _RUN_SEGMENT_CHARS)[1:]]:
            # A run can include adjacent special tokens, and a split inside one would make it plain text.
            markers = [marker for marker in map(self.get_text, self._special_tokens) if marker in text]
            splits = [_find_marker_start(markers, text, index) for index in splits]
        tokens: list[int] = []
        for start, end in pairwise([0, *splits, len(text)]):
            tokenize = self._tokenize_continuation if is_continuation or start else self._tokenize_text
            tokens += tokenize(text[start:end])
        return tokens

    def get_bytes(self, token: int) -> bytes:
        """Return the bytes of `token`, which may be an incomplete UTF-8 character."""
        if token not in self._bytes_by_token:
            size = -self._llama.llama_token_to_piece(self._vocab, token, None, 0, 0, True)
            buffer = ctypes.create_string_buffer(size)
            self._llama.llama_token_to_piece(self._vocab, token, buffer, size, 0, True)
            self._bytes_by_token[token] = buffer.raw
        return self._bytes_by_token[token]

    def get_text(self, token: int) -> str:
        return self.get_bytes(token).decode(errors="replace") if token >= 0 else ""

    def is_end_of_generation(self, token: int) -> bool:
        return bool(self._llama.llama_vocab_is_eog(self._vocab, token))

    def has_implicit_space_after(self, token: int) -> bool:
        """SentencePiece restarts after a special token, so it inserts its prefix space there."""
        return token in self._special_tokens and self.adds_prefix_space

    def _tokenize_continuation(self, text: str) -> list[int]:
        # SentencePiece prepends a space to its input. The sentinel absorbs that space and is then removed.
        tokens = self._tokenize_text(_SENTINEL + text)
        if tokens[: len(self._sentinel_tokens)] == self._sentinel_tokens:
            return tokens[len(self._sentinel_tokens) :]
        return self._tokenize_text(text)

    def _tokenize_text(self, text: str) -> list[int]:
        data = text.encode(errors="replace")
        capacity = len(data) + 8
        while True:
            tokens = (ctypes.c_int32 * capacity)()
            count = self._llama.llama_tokenize(self._vocab, data, len(data), tokens, capacity, False, True)
            if count >= 0:
                return tokens[:count]
            capacity = -count


def _find_marker_start(markers: list[str], text: str, index: int) -> int:
    """Return the start of a marker that spans `index` in `text`, or `index` if there is none."""
    starts = (text.find(item, max(0, index - len(item) + 1), index + len(item) - 1) for item in markers)
    return min((start for start in starts if start >= 0), default=index)
