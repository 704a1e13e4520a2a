"""Selection by the author in a file's metadata, its erasure, and its isolation from mail search."""

from dataclasses import replace

import docx
import pytest

from localthought.library.search.mail.selection import MailIndex
from localthought.library.store.database import Database
from localthought.pipeline.resources import open_library
from localthought.progress import Reporter
from tests.library.support import generate_text, write_files
from tests.readers.samples import make_mail

SECTIONS = {
    "Scope": "This report describes the condition of a warehouse after {number} visits.",
    "Roof": "The roof needs repairs within {number} months.",
    "Walls": "The walls have {number} cracks, none of them structural.",
    "Wiring": "The wiring was last tested {number} years ago.",
    "Drains": "The drains were blocked {number} times last winter.",
    "Heating": "The boiler has {number} years of service left.",
    "Cost": "All repairs together cost {number} thousand euros.",
}
AUTHORS = {"r1.docx": "Ingrid Falk", "r2.docx": "Tomas Okonkwo", "r3.docx": "Priya Raman", "r4.docx": ""}


@pytest.fixture(scope="module")
def reports(shared_settings, tmp_path_factory):
    """A library of similar reports, with the real embedder and reranker."""
    directory = tmp_path_factory.mktemp("reports")
    for number, (filename, author) in enumerate(AUTHORS.items(), 2):
        document = docx.Document()
        document.core_properties.author = author
        for heading, text in SECTIONS.items():
            document.add_heading(heading)
            document.add_paragraph(text.format(number=number))
        document.save(directory / filename)
    with open_library(replace(shared_settings, library="authors"), Reporter(), create=True) as library:
        library.index([directory])
        yield library


def format_html(author):
    return f'<meta name=author content="{author}"><meta name=date content=2019-04-05><p>{generate_text(1)}'


@pytest.mark.parametrize("expected_file", ["r1.docx", "r2.docx", "r3.docx"])
def test_author_selects_report(reports, expected_file):
    author = AUTHORS[expected_file]
    [outcome] = reports.select_and_search([f"What does {author}'s report say about the roof?"], 4, ())
    assert [document.path.name for document in outcome.selection.documents] == [expected_file]
    assert {hit.path.name for hit in outcome.hits} == {expected_file}
    assert "The roof needs repairs" in outcome.hits[0].text
    assert not any(author in hit.text or hit.sender or hit.date for hit in outcome.hits)


def test_author_and_date_are_not_mail_filters(library, docs):
    message = make_mail("Survey", "The roof leaks.")
    message["Date"] = "Sat, 05 Apr 2031 09:30:00 +0000"
    library.index([write_files(docs, {"a.html": format_html("Ingrid Falk"), "b.eml": message.as_string()})])
    with Database(library.directory).read() as db:
        mail_index = MailIndex()
        assert mail_index.has_mail(db)
        assert not mail_index.select_messages(db, "What does Ingrid Falk say?")
        periods = mail_index.select_messages(db, "What happened in April?").periods
    assert [start.year for start, _ in periods] == [2031]


def test_author_is_erased_with_file(library, docs):
    author = generate_text("author").split()[0]
    library.index([write_files(docs, {"a.html": format_html(author), "b.html": format_html("Ida Roth")})])
    # FTS5 prefix-compresses its terms, so only the suffix is certain to be stored.
    suffix = author[5:].encode()
    assert suffix in library.read_stored_bytes()
    library.forget([docs / "a.html"])
    assert suffix not in library.read_stored_bytes()
