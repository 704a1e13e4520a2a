"""Rank fusion and exact matching, without a model."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.library.search import ranking
from localthought.library.search.ranking import Candidate, RetrievalResults
from localthought.library.types import Level, Query
from localthought.text.normalize import fold_text


def make_candidate(index, text, file_name="notes.txt"):
    return Candidate(index, Path(file_name), None, "", "", text, (index, 0), (index, 0))


def get_top_text(query, texts, logits):
    """Return the top-ranked text, given that dense and BM25 retrieval both return `texts` in order."""
    candidates = [make_candidate(index, text) for index, text in enumerate(texts)]
    priors = ranking.fuse_candidates(Query(query), RetrievalResults([candidates], candidates, []), 1)
    return ranking.rank_candidates(Query(query), priors, [logits[candidate.id] for candidate in priors], 1)[
        0
    ].text


@pytest.mark.parametrize(
    "token", ["inv-0054", "po-17", "2026.4.10", "load_config", "48213", "2024-03-01", "kim@example.org"]
)
def test_identifiers_are_extracted_in_lowercase(token):
    assert ranking.extract_identifiers(f"What about {token.upper()}, then?") == [token]


def test_quantities_are_not_identifiers():
    text = "In 1994, the 1990s and 2011-12, a 100-year-old took 500mg, 0.001 of 10000, a 125th time."
    assert ranking.extract_identifiers(text) == []


@pytest.mark.parametrize(
    ("query", "near_miss", "exact_match"),
    [
        ("PO-17", "PO-171 and PO-71", "see po-17."),
        ("Who signed off on invoice INV-0054 last spring?", "Kim signed off INV-0045", "(INV-0054)"),
        ("2026.4.1", "2026.4.10 and 2026.4.1.5", "fixed in 2026.4.1."),
        ("仓库租金", "仓库很大，租金很高", "2020年仓库\n租金已付"),
        ("аренда", "субаренда", "Аренда оплачена"),
        ("the café is open on Sundays", "the cafe is not open on Sundays", "The cafe is\nopen, on Sundays"),
    ],
)
def test_exact_match_outranks_retrieval_and_reranker_scores(query, near_miss, exact_match):
    assert get_top_text(query, [near_miss] * 30 + [exact_match], [5] * 30 + [-9]) == exact_match


@pytest.mark.parametrize("query", ["car", "notice period", "what are the effects of a COVID-19 vaccine"])
def test_common_words_get_no_exact_match_boost(query):
    assert get_top_text(query, ["an answer", "Index: car, notice period, COVID-19"], [5, -5]) == "an answer"


def test_reranker_overrides_retrieval_only_with_large_margin():
    texts = [f"text {index}" for index in range(10)]

    assert get_top_text("a question", texts, [0] * 9 + [2]) == "text 0"
    assert get_top_text("a question", texts, [0] * 9 + [9]) == "text 9"


@pytest.mark.parametrize(("query", "expected"), [("who pays the rent", "dense"), ("谁支付租金", "bm25")])
def test_non_latin_query_prefers_bm25_but_keeps_dense_results(query, expected):
    bm25_results = [
        make_candidate(0, "bm25"),
        *(make_candidate(index, "other bm25") for index in range(1, 50)),
    ]
    dense_results = [make_candidate(50, "dense")]
    priors = ranking.fuse_candidates(Query(query), RetrievalResults([dense_results], bm25_results, []), 5)
    logits = [float(candidate in dense_results) for candidate in priors]

    assert dense_results[0] in priors
    assert ranking.rank_candidates(Query(query), priors, logits, 5)[0].text == expected


def test_all_hits_can_come_from_one_document():
    relevant = [
        replace(make_candidate(index, str(index)), document=(0, 0), section=(0, 0)) for index in range(10)
    ]
    candidates = relevant + [make_candidate(index, str(index)) for index in range(10, 50)]
    priors = ranking.fuse_candidates(Query("a question"), RetrievalResults([candidates], candidates, []), 10)
    logits = [0 if candidate in relevant else -5 for candidate in priors]

    assert ranking.rank_candidates(Query("a question"), priors, logits, 10) == relevant


def test_file_name_replaces_missing_title():
    assert (
        ranking.format_reranker_input(make_candidate(0, "Rent is due.", "Tilbury lease.txt"))
        == "Tilbury lease\nRent is due."
    )


@given(st.text(max_size=40), st.lists(st.text(max_size=40), max_size=5))
def test_query_is_matched_literally(query, other_texts):
    scores = ranking.score_exact_matches(query, [fold_text(text) for text in (query, *other_texts)])

    assert all(0 <= score <= 2 for score in scores)
    assert scores[0] == max(scores)


@given(st.sampled_from(Level), st.integers(1, 60), st.data())
def test_ranking_returns_up_to_top_k_distinct_hits(level, top_k, data):
    dense_ids, bm25_ids = (
        data.draw(st.lists(st.integers(0, 99), unique=True, max_size=50)) for _ in range(2)
    )
    results = RetrievalResults(
        [[make_candidate(n, str(n)) for n in dense_ids]], [make_candidate(n, str(n)) for n in bm25_ids], []
    )
    query = Query("a question", level=level)
    priors = ranking.fuse_candidates(query, results, top_k)

    hits = ranking.rank_candidates(query, priors, [0.0] * len(priors), top_k)

    assert len(set(hits)) == len(hits) == min(top_k, len({*dense_ids, *bm25_ids}))
