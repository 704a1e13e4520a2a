"""Abstention and coverage, with the real library and reranker."""

import asyncio
import json
from pathlib import Path

import pytest

from localthought import Question, Reasoner
from localthought.answer import Coverage
from localthought.library import Query
from localthought.methods import find_method
from localthought.methods.core.answering import should_abstain
from localthought.pipeline.planning import Plan
from localthought.pipeline.resources import open_library
from localthought.pipeline.run import answer_question
from localthought.progress import Reporter
from tests.methods.scripted import ScriptedModel

CONTRACTS = Path(__file__).parents[2] / "examples" / "contracts"
RENT = "How much is the rent for the Leeds office?"
OFF_TOPIC = "Who won the 1998 World Cup?"
ANSWERED = [
    RENT,
    "Which company must approve if Larkfield sublets its warehouse?",
    "What is the flood excess?",
    "Who is the insurer?",
    "Are we covered if someone steals the tea?",
    "How do the Leeds and Tilbury leases differ?",
    "What is SC-40917?",
]
UNANSWERED = [
    OFF_TOPIC,
    "what is the boiling point of water",
    "Can you tell me who painted the Mona Lisa?",
    "Tell me about Napoleon.",
    "What is photosynthesis?",
    "According to the documents, what is the capital of Australia? Be brief.",
    "What is the wifi password?",
    "What does this contract say about pets?",
    "What is the penalty for late payment?",
    "法国的首都是哪里？",
]
REQUESTS = [
    "summarise this contract",
    "Compare these two reports.",
    "write a story from my notes",
    "Could you write a poem about what happened to Anna?",
    "what is this about?",
    "list the risks",
    "What are my obligations?",
    "What is the main takeaway?",
    "Is this deal fair?",
    "What could go wrong?",
    "What is the recommendation?",
    "Should we be worried?",
    "Translate the notice into French",
    "Worum geht es hier?",
    "Was muss ich beachten?",
    "Write a poem about how much I love my garden",
    "List of all amounts",
    "Is there a summary I could send to Alice?",
    "What does this say in French?",
    "Describe the contract in plain English",
    "Name the main risks for Monday's call",
    "WHAT IS THIS ABOUT?",
    "What are the tenant's obligations?",
    "总结一下这份合同",
]


@pytest.fixture(scope="module")
def library(shared_settings):
    with open_library(shared_settings, Reporter(), docs=[CONTRACTS]) as library:
        yield library


def is_refused(library, question, rescale=lambda logit: logit):
    [hits] = library.search([Query(question)], 4)
    return should_abstain(question, hits, lambda pairs: list(map(rescale, library.score_pairs(pairs))))


def answer_with_reply(reply, question, library, settings):
    plan = Plan(Question(question), settings, find_method("rag"), library)
    return asyncio.run(answer_question(plan, ScriptedModel(answer=lambda n: reply), "scripted"))


@pytest.mark.parametrize("question", ANSWERED + UNANSWERED + REQUESTS)
def test_only_missing_fact_causes_abstention(library, question):
    assert is_refused(library, question) == (question in UNANSWERED)


@pytest.mark.parametrize("rescale", [lambda logit: logit / 20 + 0.6, lambda logit: 3 * logit - 40])
def test_abstention_is_invariant_to_reranker_scale(library, rescale):
    assert not is_refused(library, "How much does the Leeds office cost?", rescale)
    assert is_refused(library, OFF_TOPIC, rescale)


def test_chinese_uses_term_overlap(shared_settings, tmp_path):
    (tmp_path / "合同.txt").write_text("仓库的租金为每年三十万元，由承租人按季度支付。", encoding="utf-8")
    with open_library(shared_settings, Reporter(), docs=[tmp_path]) as library:
        assert not is_refused(library, "仓库每年的租金是多少？")
        assert is_refused(library, "法国的首都是哪里？")


def test_model_refusal_sets_abstained_unless_disabled(library, shared_settings):
    reply = "The passages do not say how much the rent is."
    answer = answer_with_reply(reply, RENT, library, shared_settings)
    assert (answer.abstained, answer.text, answer.citations) == (True, reply, [])
    assert not answer_with_reply(reply, RENT, library, shared_settings.override(abstain=False)).abstained


def test_refusal_with_unrelated_fact_has_no_citations(library, shared_settings, monkeypatch):
    reply = "The passages do not give the deposit for the Leeds office. The rent is £86,500 a year."
    question = "What is the deposit for the Leeds office?"
    monkeypatch.setattr("localthought.methods.core.answering.should_abstain", lambda *_: False)
    answer = answer_with_reply(reply, question, library, shared_settings)
    assert (answer.abstained, answer.text, answer.citations) == (True, reply, [])


def test_answer_has_sentence_support_and_coverage(library, shared_settings):
    reply = "The rent is £86,500 a year. It is paid to Harbour Bank."
    answer = answer_with_reply(reply, RENT, library, shared_settings.override(top_k=2))
    quote = "The rent for the Leeds office is £86,500 a year, paid monthly."
    expected_citations = [{"path": str(CONTRACTS / "leeds-lease.md"), "page": None, "quote": quote}]

    serialized = json.loads(json.dumps(answer.to_json()))
    assert [(sentence["supported"], sentence["citations"]) for sentence in serialized["sentences"]] == [
        (True, expected_citations),
        (False, []),
    ]
    assert serialized["citations"] == expected_citations
    files_read = len({passage.path for passage in answer.passages})
    assert (
        answer.coverage
        == Coverage(2, library.get_corpus_size().passage_count, files_read, 5)
        == Coverage(**serialized["coverage"])
    )


def test_off_topic_question_abstains_without_citations(smollm2, shared_settings):
    directories = {"models_dir": shared_settings.models_dir, "indexes_dir": shared_settings.indexes_dir}
    with Reasoner(
        "smollm2-135m", docs=CONTRACTS, method="rag", short=True, top_k=1, **directories
    ) as reasoner:
        refused = reasoner.ask(OFF_TOPIC)
        forced = reasoner.ask(OFF_TOPIC, abstain=False)
        closed_book = reasoner.ask(OFF_TOPIC, method="io")
    assert (refused.abstained, refused.citations, refused.sentences) == (True, [], [])
    assert "do not hold the answer" in refused.text
    assert (forced.abstained, forced.citations) == (False, [])
    assert forced.stats.generated_tokens > 0
    assert (closed_book.abstained, closed_book.coverage) == (False, None)
