"""The Python API of chat: with the real model, and with a fake one for long histories."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from localthought import Conversation
from localthought.engine import Choice, Message, Reply, Usage
from localthought.errors import ContextError, UsageError
from localthought.methods import METHODS
from localthought.pipeline.history import Turn, convert_to_turns
from tests.methods.scripted import create_inquiry, create_plan

END_QUESTION = "When does the Leeds lease end?"


def test_follow_ups_find_their_passage_and_new_topic_is_independent(reasoner):
    conversation = Conversation(reasoner, top_k=1)
    questions = [
        END_QUESTION,
        "and how much is the rent?",
        "What about Tilbury?",
        "Why do cats lick their paws?",
    ]

    _, leeds, tilbury, cats = map(conversation.ask, questions)
    roof = conversation.ask("Who repairs the roof?")

    assert leeds.question == questions[1]
    assert "£86,500" in leeds.passages[0].text
    assert "£312,000" in tilbury.passages[0].text
    assert [answer.abstained for answer in (leeds, tilbury, cats, roof)] == [False, False, True, False]
    assert cats.citations == []
    assert "repairs the roof" in roof.passages[0].text


@pytest.mark.parametrize("method", METHODS)
def test_every_method_answers_follow_up(reasoner, method):
    history = [Message("user", END_QUESTION), Message("assistant", "In 2027.")]
    conversation = Conversation(reasoner, history, method=method, top_k=1, branches=1, rounds=1)

    answer = conversation.ask("and how much is the rent?")

    assert answer.text and not answer.abstained
    assert any("£86,500" in hit.text for hit in answer.passages) == (METHODS[method].library != "unused")


def test_conversation_continues_from_messages(reasoner):
    history = [END_QUESTION, "In 2027.", "What about Tilbury?", "In 2029."]
    messages = [
        {"role": ["user", "assistant"][index % 2], "content": text} for index, text in enumerate(history)
    ]
    conversation = Conversation(reasoner, messages, top_k=1)

    answer = conversation.ask("and how much is the rent?")

    assert "£312,000" in answer.passages[0].text
    assert [message.content for message in conversation.messages[:4]] == history


def test_user_stated_fact_does_not_cause_abstention(reasoner):
    history = [Message("user", "My dog is called Biscuit."), Message("assistant", "Noted.")]
    assert reasoner.ask("What is my dog called?").abstained
    for question in "What is my dog called?", "What did I say about my dog?":
        nodes = Conversation(reasoner, history, top_k=1).ask(question).trace
        assert nodes[-1].evidence


def test_earlier_turns_hit_prefix_cache(reasoner, monkeypatch):
    # On some CPUs the model continues the list until its turn no longer fits the history.
    monkeypatch.setattr("localthought.methods.core.answering._MAX_ANSWER_TOKENS", 32)
    conversation = Conversation(reasoner, within="*lease*", method="io", short=False)
    long = "Here is a list of numbers: " + " ".join(map(str, range(100, 140))) + ". Reply OK."

    first = conversation.ask(long).stats
    second = conversation.ask("What is the capital of France?").stats
    third = conversation.ask("And of Japan?").stats

    assert first.prompt_tokens - first.cached_tokens > 150
    assert second.cached_tokens >= first.prompt_tokens
    assert third.cached_tokens >= second.prompt_tokens


def test_failed_turn_or_change_leaves_conversation_unchanged(reasoner):
    conversation = Conversation(reasoner, [Message("user", END_QUESTION), Message("assistant", "In 2027.")])
    before = conversation.messages, conversation.settings
    with pytest.raises(ZeroDivisionError):
        conversation.ask("and the rent?", on_event=lambda event: event.type == "text" and 1 / 0)
    with pytest.raises(ContextError):
        conversation.ask("why " * 9000)
    with pytest.raises(UsageError, match="no method"):
        conversation.change(top_k=1, method="nothing")
    assert (conversation.messages, conversation.settings) == before


def test_messages_are_joined_to_alternate_or_rejected():
    roles = "assistant", "user", "user", "assistant", "assistant"
    assert convert_to_turns(map(Message, roles, "abcde", strict=True)) == [Turn("b\n\nc", "d\n\ne")]
    with pytest.raises(UsageError, match="no reply"):
        convert_to_turns([Message("user", "Why?")])
    with pytest.raises(UsageError, match="role"):
        convert_to_turns([Message("tool", "4")])


class WordTokenModel:
    """A model whose tokens are words, and that always generates `max_tokens`."""

    def __init__(self, context_size):
        self.context_size = context_size
        self.requests = ""

    def count_tokens(self, prompt):
        return sum(len(message.content.split()) + 3 for message in prompt.messages)

    async def generate(self, prompt, sampling, on_text):
        assert self.count_tokens(prompt) + sampling.max_tokens <= self.context_size
        self.requests += prompt.messages[-1].content
        text = " ".join(f"note{number}" for number in range(sampling.max_tokens))
        on_text(text)
        return Reply(text, "length", Usage())

    async def choose(self, prompt, labels):
        assert self.count_tokens(prompt) < self.context_size
        return Choice({"Yes": 1.0, "No": 0.0}, Usage())


def resolve_history(turns, context_size=8192, question="What is the gate code?"):
    return create_inquiry(WordTokenModel(context_size), create_plan(None, question, turns))


def create_filler_turns(count):
    return [Turn(f"Question {number}?", f"Reply {number}.") for number in range(count)]


def test_old_turns_are_summarized_and_never_recorded_as_evidence():
    fact = Turn("The gate code is 4711.", "Noted.")
    inquiry = resolve_history([fact, *create_filler_turns(30)])

    history = [message.content for message in inquiry.resolved.history]
    assert all(text in inquiry.model.requests for text in ("4711", "Reply 3.", "Walk me through"))
    assert inquiry.trace.nodes[-1].text in history
    assert fact.question in history
    assert "Reply 3." not in history
    assert history[-1] == "Reply 29."
    assert inquiry.recorder.passages == {}


def test_short_history_is_kept_without_model_call():
    inquiry = resolve_history(create_filler_turns(12))
    assert (len(inquiry.resolved.history), inquiry.model.requests) == (24, "")


def test_history_prefix_rarely_changes():
    starts = {resolve_history(create_filler_turns(count)).resolved.history[0] for count in range(1, 41)}
    assert len(starts) == 5


@settings(max_examples=25)
@given(st.lists(st.integers(0, 600), min_size=1, max_size=10), st.sampled_from([256, 512, 2048]))
def test_history_uses_at_most_half_of_free_context(lengths, context_size):
    inquiry = resolve_history([Turn("Which gate?", "word " * length) for length in lengths], context_size)

    used_tokens = inquiry.model.count_tokens(inquiry.prompt([], "{question}"))
    assert [message.role for message in inquiry.resolved.history] == ["user", "assistant"] * (
        len(inquiry.resolved.history) // 2
    )
    base_tokens = inquiry.model.count_tokens(inquiry.replace_history(()).prompt([], "{question}"))
    assert used_tokens - base_tokens <= (context_size - base_tokens) // 2
