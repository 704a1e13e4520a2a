"""Selects the messages of the senders and periods that a query names."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from sqlite3 import Connection

from localthought.library.store import documents
from localthought.library.store.database import get_revision, query_ids, query_int
from localthought.library.store.documents import StoredDocument
from localthought.library.types import DocumentRecord
from localthought.text.normalize import fold_text
from localthought.text.scripts import UNSPACED_RUN, WORD
lazy from localthought.text.periods import Period, find_periods, parse_timestamp

# A larger selection is a large enough fraction of the library for the unrestricted search to cover it.
_MAX_SELECTED_DOCUMENTS = 2000
_MAX_COMPARED_DATES = 200
_MAX_PERIODS = 40
_MAX_NAME_WORDS = 8
# An address with more names belongs to a list or a notification service.
_MAX_ALIASES = 3
_MAX_SAMPLED_PASSAGES = 100
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_LOCAL_PART_SEPARATOR = re.compile(r"[._+-]")


@dataclass(frozen=True)
class MailSelection:
    """An empty field is no restriction."""

    senders: frozenset[str] = frozenset()
    periods: tuple[Period, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.senders or self.periods)

    def matches_sender(self, record: DocumentRecord) -> bool:
        return record.is_mail and record.author in self.senders

    def matches_period(self, record: DocumentRecord) -> bool:
        """Compare the date in the sender's time zone, which is the one that a hit shows."""
        day = (record.date or "")[:10]
        return record.is_mail and any(str(first) <= day <= str(last) for first, last in self.periods)

    def matches(self, record: DocumentRecord) -> bool:
        is_sender_allowed = not self.senders or self.matches_sender(record)
        return record.is_mail and is_sender_allowed and (not self.periods or self.matches_period(record))

    def list_passage_ids(self, db: Connection) -> list[int]:
        """Return the passages of the newest selected documents."""
        sql = f"""
            SELECT passage FROM (
                SELECT content, document FROM documents WHERE {self._build_condition()}
                ORDER BY date DESC LIMIT ?2
            ) CROSS JOIN documents USING (content, document)
            CROSS JOIN places ON places.content = documents.content
            AND position BETWEEN first_position AND last_position WHERE subject IS NOT NULL
        """
        return query_ids(db, sql, json.dumps(sorted(self.senders)), _MAX_SELECTED_DOCUMENTS)

    def list_endpoints(self, db: Connection) -> list[StoredDocument]:
        """Return the oldest and the newest selected message, or an empty list."""
        messages = []
        for order in ("ASC", "DESC"):
            # The index is in order of local time, so the nearest messages are compared in UTC.
            condition = f"""(content, document) IN (
                SELECT content, document FROM documents WHERE {self._build_condition()}
                ORDER BY date {order} LIMIT ?2
            ) AND kind = 'message' ORDER BY julianday(date) {order} LIMIT 1"""
            messages += documents.list_documents(
                db, condition, json.dumps(sorted(self.senders)), _MAX_COMPARED_DATES
            )
        return messages

    def _build_condition(self) -> str:
        """Return an SQL expression that one index covers. Parameter 1 is the JSON list of senders."""
        # "U" sorts after the "T" that precedes a time.
        ranges = [f"date BETWEEN '{first}' AND '{last}U'" for first, last in self.periods] or ["date >= ''"]
        author_condition = "author IN (SELECT value FROM json_each(?1))" if self.senders else "?1 NOT NULL"
        return f"{author_condition} AND ({' OR '.join(ranges)})"


class MailIndex:
    """The senders' names and the range of dates. It reloads itself when the library's revision changes."""

    def __init__(self) -> None:
        self._revision: bytes | None = None
        self._has_mail = False
        self._years = range(0)
        self._senders_by_word: dict[str, list[str]] = {}

    def has_mail(self, db: Connection) -> bool:
        if (revision := get_revision(db)) != self._revision:
            self._load(db)
            self._revision = revision
        return self._has_mail

    def select_messages(self, db: Connection, text: str) -> MailSelection:
        periods = find_periods(text, self._years)[-_MAX_PERIODS:]
        return MailSelection(frozenset(self._match_senders(db, text)), tuple(periods))

    def _load(self, db: Connection) -> None:
        sql = """
            SELECT EXISTS (SELECT 1 FROM documents WHERE thread IS NOT NULL)
            OR EXISTS (SELECT 1 FROM documents WHERE author IS NOT NULL AND subject IS NOT NULL)
        """
        self._has_mail = documents.has_documents_table(db) and bool(query_int(db, sql))
        self._senders_by_word = defaultdict(list)
        if not self._has_mail:
            return
        for (sender,) in db.execute("SELECT DISTINCT author FROM documents WHERE author IS NOT NULL"):
            for word in {*_get_name_words(sender), *_ADDRESS.findall(sender.lower())}:
                self._senders_by_word[word].append(sender)
        first_date, last_date = (
            db.execute(f"SELECT {function}(date) FROM documents WHERE date IS NOT NULL").fetchone()[0]
            for function in ("min", "max")
        )
        last_year = parse_timestamp(last_date).year
        self._years = range(
            max(parse_timestamp(first_date).year, last_year - _MAX_PERIODS, 2), min(last_year, 9998) + 1
        )

    def _match_senders(self, db: Connection, text: str) -> set[str]:
        """Match addresses, and runs of words that are all in one name. The longest run wins."""
        senders = {
            sender for address in _ADDRESS.findall(text.lower()) for sender in self._get_senders(address)
        }
        written_words = WORD.findall(_ADDRESS.sub(" ", text))
        words = list(map(fold_text, written_words))
        start = 0
        while start < len(words):
            end, matches = start + 1, self._get_senders(words[start])
            while end < min(len(words), start + _MAX_NAME_WORDS) and (
                narrowed := matches & self._get_senders(words[end])
            ):
                end, matches = end + 1, narrowed
            if matches and _is_name(db, written_words[start:end], is_initial=start == 0):
                senders |= matches
            start = end
        # One person's messages may have the same address under several names, or under none.
        addresses = {address for sender in senders for address in _ADDRESS.findall(sender.lower())}
        aliases = [self._get_senders(address) for address in addresses]
        return senders.union(*(names for names in aliases if len(names) <= _MAX_ALIASES))

    def _get_senders(self, word: str) -> set[str]:
        return set(self._senders_by_word.get(word, ()))


def _get_name_words(sender: str) -> list[str]:
    """Return the words of the display name, or of the address's local part if there is no name."""
    name = _ADDRESS.sub(" ", sender).strip(" <>") or _LOCAL_PART_SEPARATOR.sub(" ", sender.partition("@")[0])
    return WORD.findall(fold_text(name))


def _is_name(db: Connection, words: list[str], *, is_initial: bool) -> bool:
    """Reject words such as "will" and "support", which are in a sender's name but are mostly common words."""
    if sum(map(len, words)) < 2 or "".join(words).isdecimal():
        return False
    if UNSPACED_RUN.fullmatch("".join(words)) or not all(word.islower() for word in words[is_initial:]):
        return True
    sql = "SELECT body FROM words JOIN texts ON passage = words.rowid WHERE words MATCH ? LIMIT ?"
    phrase = " ".join(words)
    sample = " ".join(body for (body,) in db.execute(sql, [f'"{phrase}"', _MAX_SAMPLED_PASSAGES]))
    occurrences = re.findall(rf"(?<![\w@./]){re.escape(phrase)}(?![\w@]|\.\w)", sample, re.IGNORECASE)
    return 2 * sum(map(str.islower, occurrences)) <= len(occurrences)
