import io
from pathlib import Path

import pytest
import sentencepiece
from gguf import TokenType

from scripts.benchmarks.random_gguf import RandomModelSpec, write_model


@pytest.fixture(scope="session")
def tokenizer():
    """A SentencePiece model trained with LLaMA 2's options."""
    model = io.BytesIO()
    files = sorted((Path(__file__).parents[2] / "examples" / "contracts").iterdir())
    sentencepiece.SentencePieceTrainer.train(
        input=",".join(map(str, files)),
        model_writer=model,
        model_type="bpe",
        vocab_size=700,
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.fixture(scope="session")
def llama_model_path(tokenizer, tmp_path_factory):
    def get_token_type(token):
        if tokenizer.is_control(token) or tokenizer.is_unknown(token):
            return TokenType.CONTROL if token else TokenType.UNKNOWN
        return TokenType.BYTE if tokenizer.is_byte(token) else TokenType.NORMAL

    vocabulary = [
        (tokenizer.id_to_piece(i), tokenizer.get_score(i), get_token_type(i))
        for i in range(tokenizer.vocab_size())
    ]
    return write_model(tmp_path_factory.mktemp("model") / "old.gguf", RandomModelSpec(), vocabulary)
