"""Finds the parts of a query that name a document that the library does not have.

Such a part prevents the search, so it needs more evidence than a name that a file has.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from localthought.library.search.selection import records
from localthought.library.search.selection.query import MIN_LABEL_SCORE, QueryWords
from localthought.library.search.selection.records import PathIndex, PathMatch
from localthought.text.scripts import is_latin

_MIN_NAME_SCORE, _MIN_WORD_SCORE = 0.3, -0.5
_MAX_ACRONYM_CHARS = 4
# With this many rare words, the query is in another language than the library.
_MAX_RARE_FRACTION, _MAX_NAME_WORDS = 0.75, 4
_FILE_NAME = re.compile(r"[\w-]+(\.[a-z]\w{1,4})\b", re.IGNORECASE)


def find_missing_names(
    query: QueryWords, selected: Collection[int], matched: set[int], has_similar_documents: bool
) -> Iterator[range]:
    """Yield the names that no `selected` file has or, if there is none, that no file has."""
    if not (has_similar_documents or selected):
        return
    unknown = {index for index, word in enumerate(query.words) if query.find_mentions(word.text) == {}}
    rare_words = {index for index, word in enumerate(query.words) if query.is_rare(word)}
    if has_similar_documents and len(rare_words) >= max(
        _MAX_NAME_WORDS, _MAX_RARE_FRACTION * len(query.words)
    ):
        return
    min_score = _MIN_WORD_SCORE if has_similar_documents else MIN_LABEL_SCORE
    candidates = (index for index in rare_words if not query.is_frequent_word(query.words[index].text))
    name_words = matched | {index for index in candidates if query.is_name(index, min_score)}
    for span in query.split_runs(name_words):
        unmatched = [index for index in span if index not in matched]
        # Among dissimilar documents, a second name is the next hop, unless it continues the first.
        if not unmatched or not (has_similar_documents or matched.intersection(span)):
            continue
        # A known word or an acronym that follows a matched name is the topic or the document's type.
        min_chars = _MAX_ACRONYM_CHARS if has_similar_documents else 0
        if span[0] in matched and not (
            unmatched[0] in unknown and len(query.words[unmatched[0]].text) > min_chars
        ):
            continue
        content_id_sets = [set(query.find_mentions(query.words[index].text) or ()) for index in unmatched]
        if set.intersection(*content_id_sets, *([set(selected)] if selected else [])):
            continue
        # The next words, such as "Foods Ltd", are common, but show that these are a name.
        name = next(query.split_runs({*span, *(set(range(span.stop, span.stop + 2)) - name_words)}))
        phrases = [query.get_phrase(name[:length]) for length in range(len(span), len(name) + 1)]
        scores = [query.score_name(phrase) for phrase in phrases if is_latin(phrase)] or [0.0]
        # Beside a selected file, a single rare word is more often the topic than a second party.
        if max(scores) >= _MIN_NAME_SCORE and not (selected and len(span) == 1 and max(scores) == scores[0]):
            yield span


def find_missing_files(query: QueryWords, paths: PathIndex, matches: Sequence[PathMatch]) -> Iterator[range]:
    """Yield a file name that no path has, or a name that differs from a file's only in its number.

    A phrase that some passage has is a topic instead.
    """
    spans = [
        query.find_span(*name.span())
        for name in _FILE_NAME.finditer(query.text)
        if name[1].lower() in paths.suffixes
        and not any(match.path.name.lower().endswith(name[0].lower()) for match in matches)
    ]
    known_numbers = {term for match in matches for term in match.terms if term.isdigit()}
    for match in matches:
        words = [term for term in match.names[-1] if not term.isdigit()]
        digit_counts = {len(term) for term in match.names[-1] if term.isdigit()}
        if words and digit_counts and match.terms.keys() >= set(words):
            indexes = set[int]().union(*(match.terms[word] for word in words))
            for index in min(indexes) - 1, max(indexes) + 1:
                number = query.words[index].text if 0 <= index < len(query.words) else ""
                is_new = (
                    number.isdigit()
                    and len(number) in digit_counts
                    and number.lstrip("0") not in known_numbers
                )
                if is_new and query.find_mentions(number) == {}:
                    spans.append(range(min(index, *indexes), max(index, *indexes) + 1))
    return (
        span for span in dict.fromkeys(spans) if span and query.count_passages(query.get_phrase(span)) == 0
    )


def find_missing_years(query: QueryWords, naming_words: set[int], newest_year: int) -> Iterator[range]:
    """Yield a name with the year beside it, if that is over a year after the named files' `newest_year`."""
    for name in query.split_runs(naming_words):
        for index in range(max(0, name.start - 2), min(name.stop + 2, len(query.words))):
            years = filter(records.is_year, records.split_terms(query.words[index].text))
            if any(int(year) > newest_year + 1 for year in years):
                yield range(min(index, name.start), max(index + 1, name.stop))
