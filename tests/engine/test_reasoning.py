"""Reasoning models, simulated by a scripted backend."""

import asyncio

import pytest
from gguf import TokenType

from localthought.engine import Message, Prompt, SamplingParams
from localthought.engine.local import Engine
from localthought.engine.scheduler import Scheduler
from scripts.benchmarks.random_gguf import RandomModelSpec, build_word_vocabulary, write_model
from tests.engine.support import ScriptedBackend, load_encoder

PROMPT = Prompt([Message("user", "Well?")])
TEMPLATE = "{% for m in messages %}<turn>{{ m.content }}</s>{% endfor %}<turn>"


@pytest.fixture
def run_scripted(tmp_path):
    vocabulary = build_word_vocabulary(400, ["Yes", "No", "secret"], control=["<turn>"])
    vocabulary += [(tag, 0, TokenType.USER_DEFINED) for tag in ("<think>", "</think>")]
    path = write_model(tmp_path / "model.gguf", RandomModelSpec(), vocabulary)
    token_ids = {text.replace("▁", " "): token for token, (text, _, _) in enumerate(vocabulary)}

    def run_call(template, transitions, call):
        """`transitions` maps the last non-whitespace token to the next token."""
        with load_encoder(path, source=template) as encoder:

            def predict_token(context):
                last_word = next(filter(str.strip, map(encoder.vocabulary.get_text, reversed(context))))
                return token_ids[transitions[last_word]]

            engine = Engine(Scheduler(ScriptedBackend(len(vocabulary), predict_token)), encoder, 1024)
            return asyncio.run(call(engine)), encoder.encode_prompt(PROMPT).text

    return run_call


REASONING_TRANSITIONS = {
    "<turn>": "<think>",
    "<think>": " secret",
    " secret": "</think>",
    "</think>": " No",
    " No": "</s>",
}


@pytest.mark.parametrize("template", [TEMPLATE, TEMPLATE + "<think>\n", TEMPLATE + "<think></think>"])
def test_reasoning_is_disabled_for_generate_and_choose(run_scripted, template):
    async def generate_and_choose(engine):
        return await engine.generate(PROMPT, SamplingParams(2)), await engine.choose(PROMPT, [" Yes", " No"])

    (reply, choice), prompt = run_scripted(template, REASONING_TRANSITIONS, generate_and_choose)

    assert reply.text == "No"
    assert choice.probabilities[" No"] > 0.99
    assert (prompt.count("<think>"), prompt.count("</think>")) == (1, 1)


def test_non_reasoning_model_gets_no_prefill_and_later_reasoning_is_hidden(run_scripted):
    chunks = []
    transitions = REASONING_TRANSITIONS | {"<turn>": " Yes", " Yes": "<think>"}

    reply, prompt = run_scripted(
        TEMPLATE, transitions, lambda engine: engine.generate(PROMPT, SamplingParams(9), chunks.append)
    )

    assert "think" not in prompt
    assert reply.text == "".join(chunks) == "Yes No"


def test_control_token_stops_reply_and_is_excluded(run_scripted):
    transitions = {"<turn>": " Yes", " Yes": "<turn>"}
    reply, _ = run_scripted(TEMPLATE, transitions, lambda engine: engine.generate(PROMPT, SamplingParams(9)))
    assert (reply.text, reply.finish_reason) == ("Yes", "stop")


def test_plain_text_terminator_stops_reply(run_scripted):
    transitions = {"<turn>": " Yes", " Yes": " secret", " secret": " No", " No": " No"}
    template = TEMPLATE.replace("</s>", " secret\n")
    reply, _ = run_scripted(template, transitions, lambda engine: engine.generate(PROMPT, SamplingParams(9)))
    assert (reply.text, reply.finish_reason) == ("Yes", "stop")
