"""Attaches each document's record to its passages."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from localthought.library.indexing.chunking import Chunker
from localthought.library.readers.document import Document
from localthought.library.types import DocumentKind, Passage


def split_documents(chunker: Chunker, documents: Sequence[Document]) -> Iterator[Passage]:
    """Each passage of mail gets the sender and date as keywords, and a message's first the recipients too.

    In any other document, only the first passage gets keywords: the author.
    """
    previous_index = None
    for passage in chunker.split_documents(documents):
        record = documents[passage.document].record
        if record.is_mail:
            is_first = passage.document != previous_index and record.kind is DocumentKind.MESSAGE
            values = [record.author, (record.date or "").replace("T", " "), is_first and record.recipients]
            keywords = " ".join(value for value in values if value)
            passage = replace(passage, record=record, keywords=keywords)
        elif record.author and passage.document != previous_index:
            # `record` is not stored: mail search reads every author and date in `documents` as a message's.
            passage = replace(passage, keywords=record.author)
        previous_index = passage.document
        yield passage
