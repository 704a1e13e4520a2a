"""Pure functions for query expansion, rank fusion, exact-match scoring and the final ranking.

Exact matches get a separate score, because embedders and rerankers do not distinguish them from near misses.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from localthought.library.types import EMPTY_RECORD, DocumentRecord, Hit, Level, Query, format_reranker_input
from localthought.text.normalize import fold_text
from localthought.text.scripts import WORD, is_latin
lazy from localthought.library.store.vector_index import Vectors

_RRF_RANK_OFFSET = 5
_MIN_RETRIEVAL_DEPTH = 50
_MIN_RERANKED_CANDIDATES = 12
_MAX_EXTRA_CANDIDATES = 20
# An English embedder returns noise for other scripts. This weight costs a multilingual one little.
_NON_LATIN_DENSE_WEIGHT = 0.4
_FUSION_LOGITS = 8.0
_EXACT_MATCH_LOGITS = 25.0  # Exceeds the reranker's output range.
_FILENAME_MATCH_LOGITS = 25.0
# The passages of one page share its caption and column names, so they tend to match together.
_SAME_PAGE_LOGITS = 4.0
_MAX_PHRASE_CHARS = 300
_FULL_WEIGHT_PHRASE_WORDS = 5
_MAX_RARE_IDENTIFIER_MATCHES = 5

_TOKEN = re.compile(r"[a-z0-9]+(?:[-_./:@][a-z0-9]+)*")
# Small and round numbers, decades, ordinals, amounts with a unit, and ranges of years.
_QUANTITY = re.compile(r"\d{1,4}(\.\d+)?(-?[a-z]+(?:[-/][a-z]+)*)?|\d+000|(1\d|20)\d\d[-/](1\d|20)?\d\d")
_IDENTIFIER_TEMPLATE = r"(?<![a-z0-9_])(?<![0-9][.-]){}(?![a-z0-9_]|[.-][0-9])"


@dataclass(frozen=True)
class Candidate(Hit):
    """A hit before reranking: it has no score, and its title is empty if the document has none."""

    score: float = field(default=0.0, kw_only=True, compare=False)
    document: tuple[int, int]
    """(content id, document index). Likewise, `section` is (content id, section index)."""
    section: tuple[int, int]
    record: DocumentRecord = field(default=EMPTY_RECORD, compare=False)

    def to_hit(self, score: float) -> Hit:
        title, headers = self.title or self.path.stem, self.get_mail_headers()
        return Hit(self.id, self.path, self.page, title, self.heading, self.text, score, **headers)


@dataclass(frozen=True)
class RetrievalResults:
    """The first-stage rankings for one query, each best first."""

    dense: list[list[Candidate]]
    """One ranking for each vector of `build_query_vectors`."""
    bm25: list[Candidate]
    phrase: list[Candidate]
    filename: dict[Candidate, float] = field(default_factory=dict)
    """The first passage of each file whose name contains the query, with a match score in [0, 1]."""
    bonuses: dict[Candidate, float] = field(default_factory=dict)
    """Logits to add to the priors. A candidate need not be in any ranking."""


type Priors = dict[Candidate, float]


@dataclass(frozen=True)
class _FusionWeights:
    dense: float
    bm25: float
    context: float
    """The weight of the scores of other candidates from the same section and document."""
    diversity: float
    """The penalty, in logits, if a better candidate is from the same section or document."""
    coverage: float
    """The bonus, in logits, for containing all query words."""


_WEIGHTS = {
    Level.BROAD: _FusionWeights(dense=1.0, bm25=0.5, context=0.5, diversity=3.5, coverage=0.0),
    Level.TARGETED: _FusionWeights(dense=1.0, bm25=1.0, context=0.0, diversity=0.7, coverage=0.0),
    Level.DETAILED: _FusionWeights(dense=0.5, bm25=1.0, context=0.0, diversity=0.0, coverage=6.0),
}


def get_retrieval_depth(top_k: int) -> int:
    """Return the number of passages that each first-stage search retrieves."""
    return max(_MIN_RETRIEVAL_DEPTH, 2 * top_k)


def build_query_vectors(text_vector: Vectors, thought_vector: Vectors | None) -> list[Vectors]:
    return [text_vector] if thought_vector is None else [text_vector + thought_vector, thought_vector]


def build_query_text(query: Query) -> str:
    """Return the input for keyword search and for the reranker."""
    return f"{query.text} {query.thought}".strip()


def extract_phrases(query: Query) -> list[str]:
    """Return the strings to match exactly: the identifiers, and the whole text of a short query."""
    identifiers = extract_identifiers(build_query_text(query))
    return [*identifiers, query.text] if len(query.text) <= _MAX_PHRASE_CHARS else identifiers


def fuse_candidates(query: Query, results: RetrievalResults, top_k: int) -> Priors:
    """Return the candidates to rerank, best first, with prior scores in logits (reciprocal rank fusion)."""
    weights = _WEIGHTS[query.level]
    dense_weight = weights.dense * (1.0 if is_latin(query.text) else _NON_LATIN_DENSE_WEIGHT)
    rankings = [(dense_weight / len(results.dense), ranking) for ranking in results.dense]
    rankings += [(weights.bm25, results.bm25), (weights.bm25, results.phrase)]
    scores: Priors = defaultdict(float)
    for weight, ranking in rankings:
        for rank, candidate in enumerate(ranking):
            scores[candidate] += weight / (_RRF_RANK_OFFSET + rank)
    if weights.context:
        scores = _add_context_scores(scores, weights.context)
    max_score = max(scores.values(), default=1.0)
    texts = [fold_text(format_reranker_input(candidate)) for candidate in scores]
    exact_scores = score_exact_matches(query.text, texts)
    coverages = _compute_coverage(build_query_text(query), texts) if weights.coverage else [0.0] * len(texts)
    priors = {
        candidate: _FUSION_LOGITS * score / max_score + _EXACT_MATCH_LOGITS * exact + weights.coverage * ratio
        for (candidate, score), exact, ratio in zip(scores.items(), exact_scores, coverages, strict=True)
    }
    _boost_filename_matches(priors, results.filename)
    limit = max(_MIN_RERANKED_CANDIDATES, top_k + min(top_k, _MAX_EXTRA_CANDIDATES))
    candidates = _select_diverse(priors, weights.diversity / 4, limit)
    if results.bonuses:
        # A bonus may be mistaken, so its candidates are reranked in addition to the others.
        priors |= {
            candidate: priors.get(candidate, 0.0) + bonus for candidate, bonus in results.bonuses.items()
        }
        candidates = _select_diverse(priors, weights.diversity / 4, limit) + candidates[: limit // 2]
    return {candidate: priors[candidate] for candidate in candidates}


def rank_candidates(query: Query, priors: Priors, logits: Sequence[float], top_k: int) -> list[Candidate]:
    """Return the best `top_k` candidates. `logits` are the reranker's scores, in the order of `priors`.

    Their sum ranks better than either term, and is robust in languages that the reranker does not support.
    """
    scores = {candidate: priors[candidate] + logit for candidate, logit in zip(priors, logits, strict=True)}
    seen_pages: set[tuple[tuple[int, int], int]] = set()
    for candidate in sorted(scores, key=lambda hit: -scores[hit]):
        if candidate.page and (candidate.document, candidate.page) in seen_pages:
            scores[candidate] -= _SAME_PAGE_LOGITS
        seen_pages.add((candidate.document, candidate.page or 0))
    return _select_diverse(scores, _WEIGHTS[query.level].diversity, top_k)


def extract_identifiers(text: str) -> list[str]:
    """Return tokens such as INV-0054, 2026.4.10 and load_config, folded."""
    return [
        token
        for token in dict.fromkeys(_TOKEN.findall(fold_text(text)))
        if len(token) > 3 and re.search(r"[\d_@]", token) and not _QUANTITY.fullmatch(token)
    ]


def score_exact_matches(query: str, folded_texts: Sequence[str]) -> list[float]:
    """Score each text: up to 1 for containing the identifiers of `query`, plus up to 1 for all of `query`."""
    scores = _score_phrase_matches(query, folded_texts)
    query_identifiers = extract_identifiers(query)
    for identifier in query_identifiers:
        pattern = re.compile(_IDENTIFIER_TEMPLATE.format(re.escape(identifier)))
        indexes = [i for i, text in enumerate(folded_texts) if identifier in text and pattern.search(text)]
        weight = _get_identifier_weight(identifier, len(query.split()), len(indexes)) / len(query_identifiers)
        for index in indexes:
            scores[index] += weight
    return scores


def contains_phrase(text: str, words: list[str]) -> bool:
    """Return whether `words` are consecutive in `text`, ignoring whitespace and punctuation."""
    has_all_words = all(word in text for word in words)
    return has_all_words and f" {' '.join(words)} " in f" {' '.join(WORD.findall(text))} "


def _boost_filename_matches(priors: Priors, filename_matches: dict[Candidate, float]) -> None:
    """Boost the best candidate of each matching file, or add its first passage if it has none."""
    for first, match_score in filename_matches.items():
        same_file = [candidate for candidate in priors if candidate.document[0] == first.document[0]]
        best = replace(max(same_file, key=priors.__getitem__, default=first), path=first.path)
        duplicates = [candidate for candidate in priors if candidate.id == best.id]
        priors[best] = max(map(priors.pop, duplicates), default=0.0) + _FILENAME_MATCH_LOGITS * match_score


def _add_context_scores(scores: Priors, weight: float) -> Priors:
    section_sums: dict[tuple[int, int], float] = defaultdict(float)
    document_sums: dict[tuple[int, int], float] = defaultdict(float)
    for candidate, score in scores.items():
        section_sums[candidate.section] += score**2
        document_sums[candidate.document] += score**2
    return {
        hit: score + weight * (section_sums[hit.section] ** 0.5 + document_sums[hit.document] ** 0.5)
        for hit, score in scores.items()
    }


def _select_diverse(scores: Priors, penalty: float, limit: int) -> list[Candidate]:
    """Return the top `limit`, after a `penalty` for better candidates from the same document or section.

    The penalty grows as a square root, so that one long document with all the answers can fill the list.
    """
    document_counts: Counter[tuple[int, int]] = Counter()
    section_counts: Counter[tuple[int, int]] = Counter()
    penalized_scores = {}
    for candidate in sorted(scores, key=lambda hit: (-scores[hit], hit.path, hit.text)):
        repeat_count = document_counts[candidate.document] + section_counts[candidate.section]
        penalized_scores[candidate] = scores[candidate] - penalty * repeat_count**0.5
        document_counts[candidate.document] += 1
        section_counts[candidate.section] += 1
    return sorted(penalized_scores, key=lambda hit: -penalized_scores[hit])[:limit]


def _compute_coverage(query: str, folded_texts: Sequence[str]) -> list[float]:
    """For each text, return the fraction of the query's words that it contains, weighted by word length."""
    words = set(WORD.findall(fold_text(query)))
    total_chars = max(sum(map(len, words)), 1)
    return [sum(len(word) for word in words if word in text) / total_chars for text in folded_texts]


def _get_identifier_weight(identifier: str, query_word_count: int, match_count: int) -> float:
    """In a sentence, a name such as COVID-19, or one with many matches, may be a topic and not a key."""
    if query_word_count == 1:
        return 1.0
    is_key = re.search("[_@]", identifier) or sum(map(str.isdigit, identifier)) > 2
    weight = 1.0 if is_key else 2 / query_word_count
    return weight * _MAX_RARE_IDENTIFIER_MATCHES / max(_MAX_RARE_IDENTIFIER_MATCHES, match_count)


def _score_phrase_matches(query: str, folded_texts: Sequence[str]) -> list[float]:
    words = WORD.findall(fold_text(query))
    if not words or len(query) > _MAX_PHRASE_CHARS:
        return [0.0] * len(folded_texts)
    # Short English phrases match by coincidence, and the encoders score them well, unlike other scripts.
    weight = min(1.0, (len(words) - 1) / (_FULL_WEIGHT_PHRASE_WORDS - 1)) if is_latin(query) else 1.0
    return [weight * contains_phrase(text, words) for text in folded_texts]
