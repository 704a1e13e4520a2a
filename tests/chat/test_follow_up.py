"""The query for a follow-up, with the real library and a fake rewriting model."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.engine import Reply, Usage
from localthought.library.types import Selection
from localthought.pipeline.history import Turn
from localthought.pipeline.resources import open_library
from localthought.progress import Reporter
from tests.methods.scripted import create_inquiry, create_plan

LEEDS = Turn("When does the Leeds lease end?", "On 30 September 2027.")
FLOOD = Turn("What is the excess for flood?", "£25,000.")
BREMEN = Turn("Wann endet der Mietvertrag in Bremen?", "Am 31. März.")
KASSEL = Turn("Wann endet der Mietvertrag in Kassel?", "Am 30. Juni.")
SHANGHAI = Turn("上海仓库的租约什么时候到期？", "三月。")
CHENGDU = Turn("成都办公室的租约什么时候到期？", "六月。")
NON_ENGLISH_LEASES = {
    "Mietvertrag Bremen": "Der Mietvertrag endet am 31. März. Die Miete beträgt 4.200 Euro.",
    "Mietvertrag Kassel": "Der Mietvertrag endet am 30. Juni. Die Miete beträgt 1.900 Euro.",
    "上海仓库租约": "租约于三月到期，由王丽签署。",
    "成都办公室租约": "租约于六月到期，由陈刚签署。",
}


class FakeRewriter:
    def __init__(self, rewritten, context_size=8192):
        self.rewritten, self.context_size = rewritten, context_size
        self.last_request = ""

    def count_tokens(self, prompt):
        return sum(len(message.content.split()) for message in prompt.messages)

    async def generate(self, prompt, sampling):
        assert self.count_tokens(prompt) + sampling.max_tokens <= self.context_size
        self.last_request = prompt.messages[-1].content
        return Reply(self.rewritten, "stop", Usage(generated_tokens=1))


def resolve_follow_up(library, turns, question, rewritten="", **model):
    return create_inquiry(FakeRewriter(rewritten, **model), create_plan(library, question, turns))


@pytest.mark.parametrize(
    ("turns", "question", "rewritten"),
    [
        ([LEEDS], "and who signed it?", "Who signed the Leeds lease?"),
        ([LEEDS], "What about Tilbury?", "When does the Tilbury lease end?"),
        ([LEEDS], "Who is the landlord?", "Who is the landlord in the Leeds lease?"),
        ([LEEDS, FLOOD], "Who signed that lease?", "Who signed the Leeds lease?"),
        ([BREMEN], "Und wer hat ihn unterschrieben?", "Wer hat den Mietvertrag in Bremen unterschrieben?"),
        ([SHANGHAI], "那成都呢？", "成都的租约什么时候到期？"),
    ],
)
def test_rewrite_becomes_query_and_original_text_is_kept(library, turns, question, rewritten):
    inquiry = resolve_follow_up(library, turns, question, rewritten)
    assert inquiry.query == inquiry.root.text == rewritten
    assert inquiry.question == f"{question} (That is: {rewritten})"
    assert turns[0].question in inquiry.model.last_request
    assert inquiry.recorder.usage.generated_tokens == len(turns)


@pytest.mark.parametrize(
    ("question", "rewritten"),
    [
        ("Who signed it?", LEEDS.question),
        ("Who signed it?", "Who signed the York lease?"),
        ("Who signed it?", "Who signed the Leeds lease in 1999?"),
        ("Who signed it?", "The Leeds lease was signed in September."),
        ("When does the Tilbury lease end?", "When does the Leeds lease end in September?"),
        ("What is the excess for flood?", "What is the excess for flood in the Leeds lease?"),
    ],
)
def test_unfaithful_rewrite_is_dropped(library, question, rewritten):
    assert resolve_follow_up(library, [LEEDS], question, rewritten).query != rewritten


def test_latest_subject_is_preferred_without_pronoun(library):
    question, rewritten = "How much is the rent?", "How much is the rent of the Leeds lease?"
    tilbury = Turn("When does the Tilbury lease end?", "In 2029.")
    assert (
        "£312,000"
        in resolve_follow_up(library, [LEEDS, tilbury], question, rewritten).search_for_question()[0].text
    )
    assert resolve_follow_up(library, [LEEDS, FLOOD], question, rewritten).query == rewritten


@pytest.mark.parametrize("question", ["Why?", "Tell me more", "Translate that into French"])
def test_reformat_request_reuses_last_query_and_keeps_its_text(library, question):
    inquiry = resolve_follow_up(library, [LEEDS], question)
    assert inquiry.query.startswith(LEEDS.question)
    assert inquiry.question == question


@pytest.mark.parametrize(
    "question", ["Who repairs the roof?", "What is the excess for flood?", "Why do cats lick their paws?"]
)
def test_topic_change_is_unchanged(library, question):
    inquiry = resolve_follow_up(library, [LEEDS], question, question)
    assert (inquiry.query, inquiry.question, inquiry.root.kind) == (question, question, "question")


def test_overlap_fallback_selects_right_document(shared_settings, contracts, tmp_path):
    for index, (title, text) in enumerate(NON_ENGLISH_LEASES.items()):
        (tmp_path / f"{index}.md").write_text(f"# {title}\n\n{text}", encoding="utf-8")
    with open_library(shared_settings, Reporter(), docs=[tmp_path]) as library:
        for turn, question, expected in [
            (BREMEN, "Wie hoch ist die Miete?", "4.200"),
            (KASSEL, "Wie hoch ist die Miete?", "1.900"),
            (BREMEN, "Und in Kassel?", "Juni"),
            (BREMEN, "Wie hoch ist die Miete in Kassel?", "1.900"),
            (SHANGHAI, "是谁签署的？", "王丽"),
            (CHENGDU, "是谁签署的？", "陈刚"),
        ]:
            assert expected in resolve_follow_up(library, [turn], question).search_for_question()[0].text, (
                question
            )


def test_small_context_skips_model_rewrite(library):
    inquiry = resolve_follow_up(library, [LEEDS], "What about Tilbury?", context_size=150)
    assert not inquiry.model.last_request
    assert inquiry.search_for_question()[0].path.name == "tilbury-lease.md"


WORDS = "and what about it its that for the Leeds lease is who one ? , n't 's 2027 租约 İ ( \n {question}"
texts = st.lists(st.sampled_from(WORDS.split(" ")), max_size=7).map(" ".join)


class EmptyLibrary:
    def select_documents(self, text):
        return Selection()

    def search(self, queries, top_k, within):
        assert all(query.text.strip() for query in queries)
        return [[] for _ in queries]

    def score_pairs(self, pairs):
        return [0.0 for _ in pairs]


@given(texts.filter(str.strip), texts, texts, texts)
def test_query_is_never_empty(question, last_question, reply, rewritten):
    inquiry = resolve_follow_up(EmptyLibrary(), [Turn(last_question, reply)], question, rewritten)
    assert inquiry.query.strip()
    assert question in inquiry.question
