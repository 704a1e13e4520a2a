"""SentencePiece models that start a reply with different tokens than their template implies.

LLaMA 2 Chat generates `[/INST]`, `▁`, `▁Hello`: a space token, then a word that also has a leading space.
"""

import asyncio
from contextlib import ExitStack
from dataclasses import replace

import pytest

from localthought.engine import Message, Prompt, SamplingParams
from localthought.engine.local import Engine
from localthought.engine.scheduler import Scheduler
from tests.engine.support import ScriptedBackend, load_encoder

PROMPT = Prompt([Message("user", "Who pays?")])
EOS_TOKEN = 2
TRAILING_SPACE_TEMPLATE = """{% for m in messages if m.role != 'system' %}\
{{ '[INST] ' + messages[0].content * (messages[0].role == 'system' and loop.first) + m.content + ' [/INST] '
   if m.role == 'user' else m.content + '</s>' }}{% endfor %}"""


@pytest.fixture
def build_engine(llama_model_path, tokenizer):
    """The model generates `opening` pieces, then `reply`. After any other tokens it predicts `<unk>`."""

    def build(template, opening, reply, logit=30):
        name, source = (None, template) if "{%" in template else (template, None)
        encoder = stack.enter_context(load_encoder(llama_model_path, name, source))
        prompt_suffix = encoder.encode_prompt(PROMPT).tokens[-3:]
        reply_tokens = [*map(tokenizer.piece_to_id, opening), *tokenizer.encode(reply), EOS_TOKEN]

        def predict_token(context):
            for length, token in enumerate(reply_tokens):
                if context[-len(prompt_suffix) - length :] == prompt_suffix + reply_tokens[:length]:
                    return token
            return 0

        backend = ScriptedBackend(tokenizer.vocab_size(), predict_token, logit)
        return Engine(Scheduler(backend), encoder, 1024)

    with ExitStack() as stack:
        yield build


MODELS = pytest.mark.parametrize(
    ("template", "opening"),
    [
        ("llama2", ["▁"]),
        ("llama2", []),
        ("vicuna", []),
        ("vicuna", ["<0x0A>"]),
        (TRAILING_SPACE_TEMPLATE, []),
    ],
    ids=["llama2-chat", "mistral", "vicuna", "leading-newline", "trailing-space"],
)


@MODELS
@pytest.mark.parametrize(
    ("reply", "reply_start", "labels"),
    [
        ("the tenant", "", ["a", "the"]),
        ("2", "", ["1", "2"]),
        ("the rent is 2", "the rent is", ["1", "2"]),
        ("2 of the", "2 of", ["a", "the"]),
    ],
)
def test_choose_scores_tokens_that_model_generates(
    build_engine, template, opening, reply, reply_start, labels
):
    engine = build_engine(template, opening, reply)

    choice = asyncio.run(engine.choose(replace(PROMPT, reply_start=reply_start), labels))

    assert choice.probabilities[labels[1]] > 0.99
    assert (len(choice.usage.batches), choice.usage.cached_tokens) == (1, 0)


@MODELS
@pytest.mark.parametrize(("reply_start", "expected"), [("", "the tenant pays"), ("the", " tenant pays")])
def test_reply_is_continued_and_cached_for_next_turn(build_engine, template, opening, reply_start, expected):
    engine, prompt = (
        build_engine(template, opening, "the tenant pays"),
        replace(PROMPT, reply_start=reply_start),
    )
    token_count = engine.count_tokens(prompt)

    reply = asyncio.run(engine.generate(prompt, SamplingParams(20)))
    follow_up = asyncio.run(
        engine.generate(prompt.followed_by("the tenant pays", "Why?"), SamplingParams(20))
    )
    resumed = asyncio.run(engine.generate(replace(PROMPT, reply_start="the tenant pays"), SamplingParams(20)))

    assert (reply.text, reply.usage.prompt_tokens) == (expected, token_count)
    assert follow_up.usage.cached_tokens == token_count + reply.usage.generated_tokens
    assert follow_up.text == "the tenant pays"
    assert resumed.usage.prompt_tokens == token_count + reply.usage.generated_tokens


@pytest.mark.parametrize(
    ("opening", "reply", "logit"),
    [([], "the tenant", 30), ([], "2", 30), ([], "🙂", 30), (["▁"], "the tenant", 3)],
    ids=["word", "digit", "byte-fallback", "improbable-space"],
)
def test_vicuna_tokens_are_unchanged_without_extra_space(
    build_engine, llama_model_path, opening, reply, logit
):
    encoder = build_engine("vicuna", opening, reply, logit).encoder
    with load_encoder(llama_model_path, "vicuna") as reference:
        for prompt in PROMPT, replace(PROMPT.followed_by("Nobody.", "Why?"), reply_start="It is"):
            assert encoder.encode_prompt(prompt) == reference.encode_prompt(prompt)
            for labels in ["Yes", "No"], ["1", "2"]:
                assert encoder.encode_choice(prompt, labels) == reference.encode_choice(prompt, labels)


def test_byte_level_bpe_model_is_not_probed(smollm2):
    with load_encoder(smollm2) as encoder:
        backend = ScriptedBackend(encoder.vocabulary.size, lambda context: 0)
        Engine(Scheduler(backend), encoder, 1024)
    assert backend.batches == []
