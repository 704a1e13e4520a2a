"""Deterministic fake backends, and a prompt encoder that loads no weights."""

import zlib
from contextlib import contextmanager

import numpy as np

from localthought.engine.backend import BackendLimits
from localthought.engine.chat_template import ChatTemplate, load_template_source
from localthought.engine.prompt_encoder import PromptEncoder
from localthought.engine.vocabulary import Vocabulary
from localthought.engine.weights import Weights

VOCABULARY_SIZE = 4


@contextmanager
def load_encoder(path, name=None, source=None):
    with Weights(path, metadata_only=True) as weights:
        vocabulary = Vocabulary(weights.handle)
        source = source or load_template_source(name, weights.chat_template, path)
        yield PromptEncoder(vocabulary, ChatTemplate(source, vocabulary.bos_text, vocabulary.eos_text))


def predict_next_token(context):
    """Usually depends on the last token only, so drafts are often accepted, but sometimes on all tokens."""
    checksum = zlib.crc32(bytes(context))
    return (checksum if checksum % 5 == 0 else context[-1] + 1) % VOCABULARY_SIZE


class Cell:
    def __init__(self, token):
        self.token = token


class FakeBackend:
    """Shares cells as llama.cpp does, and rejects every call that would abort or corrupt llama.cpp."""

    def __init__(self, pool_size=64, max_sequences=6, max_batch_tokens=8, can_rewind=True):
        self.limits = BackendLimits(pool_size, max_sequences, max_batch_tokens, max_sequences + 2, can_rewind)
        self.sequences = [[] for _ in range(max_sequences)]
        self.batches = []
        self.should_fail = False

    @property
    def used_cells(self):
        return len({cell for cells in self.sequences for cell in cells})

    def decode_batch(self, inputs):
        assert 0 < sum(len(item.tokens) for item in inputs) <= self.limits.max_batch_tokens
        assert sum(item.output_count for item in inputs) <= self.limits.max_outputs
        self.batches.append(inputs)
        logits = []
        for item in inputs:
            cells = self.sequences[item.sequence_id]
            assert item.position == len(cells)
            cells += map(Cell, item.tokens)
            if self.should_fail:
                raise MemoryError("the backend failed during a batch")
            context = [cell.token for cell in cells]
            ends = range(len(cells) - item.output_count + 1, len(cells) + 1)
            logits += [self.compute_logits(context[:end]) for end in ends]
        assert self.used_cells <= self.limits.pool_size
        return logits

    def compute_logits(self, context):
        return np.eye(VOCABULARY_SIZE, dtype=np.float32)[predict_next_token(context)]

    def can_fork(self, sequence_id, length):
        return self.limits.can_rewind or length == len(self.sequences[sequence_id])

    def fork_sequence(self, source_id, target_id, length):
        assert not self.sequences[target_id]
        assert self.can_fork(source_id, length)
        self.sequences[target_id] = self.sequences[source_id][:length]

    def truncate_sequence(self, sequence_id, length):
        assert self.limits.can_rewind or length == 0
        del self.sequences[sequence_id][length:]


class ScriptedBackend(FakeBackend):
    """Gives a high logit to the token that `predict_token` returns for the context."""

    def __init__(self, vocabulary_size, predict_token, logit=30):
        super().__init__(pool_size=4096, max_batch_tokens=512)
        self._vocabulary_size, self._predict_token, self._logit = vocabulary_size, predict_token, logit

    def compute_logits(self, context):
        logits = np.zeros(self._vocabulary_size, np.float32)
        logits[self._predict_token(context)] = self._logit
        return logits
