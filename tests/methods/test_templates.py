import os

import pytest

from localthought.errors import UsageError
from localthought.methods.core.templates import DEFAULT_PROMPTS
from tests.methods.scripted import ScriptedModel, run_method


def run_with_prompts(tmp_path, text, model=None, **settings):
    (tmp_path / "prompts.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return run_method(
        model or ScriptedModel(), None, prompts=tmp_path / "prompts.toml", method="io", **settings
    )[0]


def test_file_overrides_some_prompts_and_other_braces_stay_literal(tmp_path):
    model = ScriptedModel()
    text = """
        layout.system = 'Réponds {"en": "français"} {}'
        answer.from_memory = '{question} Reply as {"name": {0}}.'
        ratt.strategies.analogy = ["Think of a like case.", "This is like"]
    """
    inquiry = run_with_prompts(tmp_path, text, model)

    sent = [message.content for message in model.calls[0][1].messages]
    assert sent == ['Réponds {"en": "français"} {}', 'Who signs? Reply as {"name": {0}}.']
    assert list(inquiry.templates["ratt"]["strategies"]) == [
        *DEFAULT_PROMPTS["ratt"]["strategies"],
        "analogy",
    ]
    assert inquiry.templates["thot"] == DEFAULT_PROMPTS["thot"]
    assert "Réponds" not in DEFAULT_PROMPTS["layout"]["system"]


def test_short_answer_examples_can_be_overridden(tmp_path):
    model = ScriptedModel()
    text = "answer.short_examples = [{passages = [['Ur', 'It is old.']], question = 'Old?', answer = 'yes'}]"
    run_with_prompts(tmp_path, text, model, short=True)
    assert [message.content for message in model.calls[0][1].messages[1:]] == [
        "Passage from Ur:\nIt is old.\n\nQuestion: Old?",
        "Short answer: yes",
        "Question: Who signs?",
    ]


def test_trigger_setting_overrides_file(tmp_path):
    inquiry = run_with_prompts(tmp_path, "thot.trigger = 'From the file.'", trigger="From the flag.")
    assert inquiry.templates["thot"]["trigger"] == "From the flag."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("thought.trigger = 'x'", "thought is unknown.*thot"),
        ("thot.triger = 'x'", "thot.triger is unknown.*trigger"),
        ("thot = 'x'", r"must be a table, written \[thot\]"),
        ("thot.trigger = 3", "thot.trigger must have the type of its default"),
        ("ratt.strategies.mine = ['x']", "must be a list of 2"),
        ("ratt.strategies.mine = ['x', 1]", "entry 2 of ratt.strategies.mine"),
        ("cot.think = '{question} {qestion}'", "unknown placeholder {qestion}. It takes: {question}"),
        ("[[answer.short_examples]]\nquestion = 'x'", "entry 1 of answer.short_examples must be a table"),
        ("cot.think = 'Think.'", "needs the placeholder {question}"),
        ("cot.think = ", "prompts.toml: Invalid value"),
    ],
)
def test_invalid_override_is_rejected_before_any_call(tmp_path, text, cause):
    model = ScriptedModel()
    with pytest.raises(UsageError, match=cause):
        run_with_prompts(tmp_path, text, model)
    assert not model.calls


def test_edited_file_applies_to_next_question(tmp_path):
    for trigger in ("Walk.", "Stop."):
        inquiry = run_with_prompts(tmp_path, f'[thot]\ntrigger = "{trigger}"')
        assert inquiry.templates["thot"]["trigger"] == trigger


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipe_is_rejected(tmp_path):
    os.mkfifo(pipe := tmp_path / "prompts.toml")
    with pytest.raises(UsageError, match="is a pipe"):
        run_method(ScriptedModel(), None, prompts=pipe)
