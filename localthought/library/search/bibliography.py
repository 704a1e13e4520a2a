"""Lowers the rank of bibliographies, whose titles match a topic better than the text about it does."""

import itertools
import re
from collections.abc import Callable
from dataclasses import replace

from localthought.library.search.phrases import split_words
from localthought.library.search.ranking import Candidate, RetrievalResults
from localthought.library.types import Query

_EXAMPLES = "references, bibliography, works cited, citations, cite"
_MIN_SCORE = 0.5
# Less than the score of an exact match, so that a search for a title still finds its entry.
_PENALTY_LOGITS = 20.0
_MAX_QUERY_WORDS = 40
_YEAR = re.compile(r"\b(?:19|20)\d\d\b")


def demote_bibliographies(
    query: Query, results: RetrievalResults, score_phrase: Callable[[str, str], float]
) -> RetrievalResults:
    """Return `results` unchanged if a word of `query` refers to a bibliography."""

    def is_bibliography(phrase: str) -> bool:
        return score_phrase(_EXAMPLES, phrase) >= _MIN_SCORE

    def is_entry(candidate: Candidate) -> bool:
        heading = candidate.heading.rpartition(" > ")[2]
        words = [word.text for word in split_words(heading) if not word.text.isdigit()]
        return 0 < len(words) <= 3 and bool(_YEAR.search(candidate.text)) and is_bibliography(" ".join(words))

    entries = list(filter(is_entry, dict.fromkeys(itertools.chain(results.bm25, *results.dense))))
    if not entries or any(is_bibliography(word.text) for word in split_words(query.text)[:_MAX_QUERY_WORDS]):
        return results
    return replace(results, bonuses=results.bonuses | dict.fromkeys(entries, -_PENALTY_LOGITS))
