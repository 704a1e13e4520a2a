"""Compares the token ids of prompts with the reference prompt formats and tokenizers."""

import pytest
from gguf import TokenType
from hypothesis import given
from hypothesis import strategies as st

from localthought.engine import Message, Prompt
from localthought.engine.chat_template import ChatTemplate, load_template_source
from localthought.errors import ModelError, UsageError
from scripts.benchmarks.random_gguf import RandomModelSpec, build_word_vocabulary, write_model
from tests.checkpoint_files import SMOLLM2_REPOSITORY, download_checkpoint_files
from tests.engine.support import load_encoder

SYSTEM, FIRST_QUESTION, REPLY, SECOND_QUESTION = (
    "Be brief.",
    "Who pays the rent?\n\nSay why.",
    "The tenant, £312,000.",
    "And när?",
)
DIALOGUE = Prompt(
    [
        Message("system", SYSTEM),
        Message("user", FIRST_QUESTION),
        Message("assistant", REPLY),
        Message("user", SECOND_QUESTION),
    ]
)


def test_llama2_tokens_match_meta_reference(llama_model_path, tokenizer):
    first_exchange = f"[INST] <<SYS>>\n{SYSTEM}\n<</SYS>>\n\n{FIRST_QUESTION} [/INST] {REPLY} "
    expected = [
        1,
        *tokenizer.encode(first_exchange),
        2,
        1,
        *tokenizer.encode(f"[INST] {SECOND_QUESTION} [/INST]"),
    ]
    with load_encoder(llama_model_path, "llama2") as encoder:
        assert encoder.encode_prompt(DIALOGUE).tokens == expected


def test_vicuna_tokens_match_reference_with_system_message(llama_model_path, tokenizer):
    first_exchange = f"{SYSTEM} USER: {FIRST_QUESTION} ASSISTANT: {REPLY}"
    expected = [
        1,
        *tokenizer.encode(first_exchange),
        2,
        *tokenizer.encode(f"USER: {SECOND_QUESTION} ASSISTANT: It is"),
    ]
    with load_encoder(llama_model_path, "vicuna") as encoder:
        assert encoder.encode_prompt(Prompt(DIALOGUE.messages, "It is")).tokens == expected


def test_chatml_tokens_match_transformers(smollm2, tmp_path):
    from transformers import AutoTokenizer

    file_names = ["config.json", "tokenizer.json", "tokenizer_config.json"]
    reference = AutoTokenizer.from_pretrained(download_checkpoint_files(SMOLLM2_REPOSITORY, file_names))
    turns = [{"role": message.role, "content": message.content} for message in DIALOGUE.messages]
    expected = reference.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
    for name in None, "chatml":
        with load_encoder(smollm2, name) as encoder:
            assert encoder.encode_prompt(DIALOGUE).tokens == expected


def test_missing_or_unknown_template_error_lists_choices(llama_model_path):
    with pytest.raises(ModelError, match=r"old.gguf has no chat template.*chatml, llama2, vicuna"):
        load_template_source(None, None, llama_model_path)
    with pytest.raises(UsageError, match="chatml, llama2, vicuna"):
        load_template_source("lama", None, llama_model_path)


MARKERS = [
    "<s>",
    "</s>",
    "[INST]",
    "[/INST]",
    "<</SYS>>",
    "USER:",
    "ASSISTANT:",
    "<|im_start|>",
    "<|im_end|>",
    "<\ufdd0/s>",
]
INJECTION_FRAGMENTS = st.lists(
    st.sampled_from([*MARKERS, "<", "s>", "<|im_", "end|>", "\n", "user", " ", "\0", "\ud800"])
)


@pytest.mark.parametrize(
    ("template", "markers"),
    [
        ("llama2", ["<s>", "</s>", "[INST]", "[/INST]", "<</SYS>>"]),
        ("vicuna", ["<s>", "</s>", "USER:", "ASSISTANT:"]),
        ("chatml", ["<s>", "<|im_start|>", "<|im_end|>"]),
    ],
)
def test_content_cannot_inject_turn_markers(template, markers, tmp_path):
    # llama.cpp matches an added token even when told to treat special tokens as text.
    vocabulary = [
        *build_word_vocabulary(400, control=["<|im_end|>"]),
        ("<|im_start|>", 0, TokenType.USER_DEFINED),
    ]
    with load_encoder(
        write_model(tmp_path / "model.gguf", RandomModelSpec(), vocabulary), template
    ) as encoder:

        def count_markers(text):
            turns = [Message(role, text) for role in ("system", "user", "assistant", "user")]
            tokens = encoder.encode_prompt(Prompt(turns, text)).tokens
            decoded = b"".join(map(encoder.vocabulary.get_bytes, tokens)).decode()
            return [decoded.count(marker) for marker in markers]

        @given(INJECTION_FRAGMENTS.map("".join))
        def assert_counts_unchanged(text):
            assert count_markers(f"a{text}") == count_markers("a")

        assert_counts_unchanged()


def test_recorded_reply_keeps_sampled_tokens(llama_model_path):
    with load_encoder(llama_model_path, "llama2") as encoder:
        prompt = Prompt([Message("user", "Who?")])
        encoded = encoder.encode_prompt(prompt)
        letter_tokens = [
            token
            for letter in " the tenant"
            for token in encoder.vocabulary.encode(letter, is_continuation=True)
        ]
        follow_up = prompt.followed_by("the tenant", "Why?")
        canonical_tokens = encoder.encode_prompt(follow_up).tokens

        encoder.record_reply(
            encoded, "the tenant", letter_tokens + encoder.vocabulary.encode("\n", is_continuation=True)
        )
        tokens = encoder.encode_prompt(follow_up).tokens

        assert tokens[: len(encoded.tokens) + len(letter_tokens)] == encoded.tokens + letter_tokens
        assert tokens != canonical_tokens
        assert b"".join(map(encoder.vocabulary.get_bytes, tokens)) == b"".join(
            map(encoder.vocabulary.get_bytes, canonical_tokens)
        )


def test_record_reply_is_safe_during_concurrent_encoding(llama_model_path):
    with load_encoder(llama_model_path, "llama2") as encoder:
        prompt = Prompt([Message("user", "Who?")])
        encoded, reply = (
            encoder.encode_prompt(prompt),
            encoder.vocabulary.encode(" the", is_continuation=True),
        )

        class MutatingEntry:
            @property
            def text(self):
                encoder.record_reply(encoded, "the", reply)
                return "Another conversation"

        encoder._recorded_replies.extend([MutatingEntry(), MutatingEntry()])
        assert encoder.encode_prompt(prompt) == encoded


def test_labels_are_scored_after_their_common_prefix(llama_model_path, tokenizer):
    with load_encoder(llama_model_path, "vicuna") as encoder:
        tokens, labels = encoder.encode_choice(Prompt([Message("user", "Which?")]), ["1", "2"])
        assert [tokenizer.id_to_piece(token) for token in (*tokens[-2:], *labels)][1:] == ["▁", "1", "2"]
        for invalid_labels in ["1", "12"], ["1", "21", "22"], ["1"], []:
            with pytest.raises(UsageError, match="labels"):
                encoder.encode_choice(Prompt([Message("user", "Which?")]), invalid_labels)


def test_label_after_special_token_has_sentencepiece_prefix_space(tmp_path):
    vocabulary = build_word_vocabulary(400, ["Yes", "No"], control=["<turn>"])
    path = write_model(tmp_path / "model.gguf", RandomModelSpec(), vocabulary)
    for end, expected in ("<turn>", [" Yes", " No"]), ("<turn>\n", ["Y", "N"]):
        with load_encoder(path, source=build_template(end, end)) as encoder:
            _, labels = encoder.encode_choice(Prompt([Message("user", "Well?")]), ["Yes", "No"])
            assert [encoder.vocabulary.get_text(token) for token in labels] == expected


def build_template(turn_prefix, generation_prompt):
    return (
        "{% for m in messages %}"
        + turn_prefix
        + "{{ m.content }}</s>{% endfor %}{{ "
        + repr(generation_prompt)
        + " }}"
    )


def test_generation_prompt_is_extended_to_answer_prefix():
    template = ChatTemplate(build_template("<turn><answer>: ", "<turn>"), "", "")
    assert template.render_messages(DIALOGUE.messages).endswith("</s><turn><answer>:")
    assert template.reply_separator == " "


def test_system_message_stays_in_first_turn():
    source = """{% for m in messages if m.role != 'system' %}<{{ m.role }}>\
{{ messages[0].content + '\n\n' if loop.last and messages[0].role == 'system' }}{{ m.content }}{% endfor %}"""
    template = ChatTemplate(source, "", "")
    assert template.render_messages(DIALOGUE.messages[:2]) == f"<user>{SYSTEM}\n\n{FIRST_QUESTION}<assistant>"
    assert template.render_messages(DIALOGUE.messages).startswith(
        template.render_messages(DIALOGUE.messages[:2])
    )


def test_system_message_is_merged_when_template_has_no_system_role():
    source = """{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}\
<{{ m.role }}>{{ m.content }}{% endfor %}"""
    text = ChatTemplate(source, "", "").render_messages(DIALOGUE.messages[:2])
    assert text == f"<user>{SYSTEM}\n\n{FIRST_QUESTION}<assistant>"


@pytest.mark.parametrize(
    "source",
    [
        "{% for",
        "{{ messages.__class__.__mro__ }}",
        "no messages",
        "{{ 1 / 0 }}",
        "{% macro recurse() %}{{ recurse() }}{% endmacro %}{{ recurse() }}",
    ],
)
def test_invalid_or_unsafe_template_is_rejected(source):
    with pytest.raises(ModelError, match="chat template failed"):
        ChatTemplate(source, "", "")


@pytest.mark.parametrize("character", ["a", " ", "\n", "=", "語", "7"])
def test_long_character_run_round_trips(smollm2, character):
    with load_encoder(smollm2) as encoder:
        text = f"x{character * 100_000}y"
        assert b"".join(map(encoder.vocabulary.get_bytes, encoder.vocabulary.encode(text))).decode() == text


def test_long_character_run_does_not_split_special_tokens(smollm2):
    with load_encoder(smollm2) as encoder:
        [end] = encoder.vocabulary.encode("<|im_end|>")
        for length in range(3060, 3075):
            assert encoder.encode_prompt(Prompt([Message("user", "語" * length)])).tokens.count(end) == 2
