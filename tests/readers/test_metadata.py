"""The author in the metadata of files other than mail."""

import io
import zipfile

import docx
import pptx
import pytest

from localthought.library.indexing.records import split_documents
from localthought.library.types import EMPTY_RECORD, DocumentRecord
from tests.readers.samples import make_mail, make_zip, save_to_bytes

SECTIONS = {"Roof": "The roof leaks.", "Cellar": "The cellar is dry."}


def serialize_package(package, author):
    package.core_properties.author = author
    return save_to_bytes(package)


def make_docx(author):
    document = docx.Document()
    for heading, text in SECTIONS.items():
        document.add_heading(heading)
        document.add_paragraph(text)
    return serialize_package(document, author)


def make_pptx(author):
    presentation = pptx.Presentation()
    for heading, text in SECTIONS.items():
        slide = presentation.slides.add_slide(presentation.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = heading, text
    return serialize_package(presentation, author)


def make_html(author):
    body = "".join(f"<h1>{heading}</h1><p>{text}</p>" for heading, text in SECTIONS.items())
    return f'<meta name="Author" content="{author}">{body}'


BUILDERS = {"a.docx": make_docx, "a.pptx": make_pptx, "a.html": make_html}


@pytest.mark.parametrize("filename", BUILDERS)
def test_author_is_keywords_of_first_passage_only(parse_file, chunker, filename):
    [document] = parse_file(filename, BUILDERS[filename](" Ingrid  Falk ")).documents
    assert document.record == DocumentRecord(author="Ingrid Falk")
    passages = list(split_documents(chunker, [document]))
    assert [passage.keywords for passage in passages] == ["Ingrid Falk", ""]
    assert not any("Falk" in passage.text + passage.text_to_embed for passage in passages)


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("", EMPTY_RECORD),
        ("<meta name=author>", EMPTY_RECORD),
        (
            '<meta name=author content="Zoë">',
            DocumentRecord(author="Zoë"),
        ),
        (
            "<meta name=author content=Falk><meta name=author content=Roth>",
            DocumentRecord(author="Falk, Roth"),
        ),
        (f"<meta name=author content={'x' * 5000}>", DocumentRecord(author="x" * 300)),
    ],
    ids=["missing", "empty", "non-ascii", "two-authors", "long-author"],
)
def test_html_metadata_is_validated(parse_file, head, expected):
    [document] = parse_file("a.html", f"{head}<p>The roof leaks.</p>").documents
    assert document.record == expected


@pytest.mark.parametrize("filename", ["a.docx", "a.pptx"])
@pytest.mark.parametrize("core_xml", [None, b"", b"<unclosed", b"<other/>"])
def test_malformed_core_properties_do_not_fail_file(parse_file, filename, core_xml):
    with zipfile.ZipFile(io.BytesIO(BUILDERS[filename]("Ingrid Falk"))) as package:
        parts = {name: package.read(name) for name in package.namelist()} | {"docProps/core.xml": core_xml}
    result = parse_file(filename, make_zip({name: data for name, data in parts.items() if data is not None}))
    assert result.skip_reason is None
    assert result.documents[0].record == EMPTY_RECORD
    assert "The roof leaks." in result.documents[0].blocks


def test_attachment_has_sender_as_author(parse_file):
    message = make_mail("Survey", "See the attachment.", a_docx=make_docx("Ingrid Falk"))
    documents = parse_file("a.eml", message.as_bytes()).documents
    assert [document.record.author for document in documents] == ["Zoë <lettings@example.org>"] * 2
