"""Iteration over all passages of a library or a context."""

from pathlib import Path

import pytest
from reportlab.pdfgen.canvas import Canvas

from localthought.errors import UsageError
from localthought.library.context import read_context
from tests.library.support import RecordingReporter, generate_text, write_files


def get_texts_by_filename(library, within=()):
    return {hits[0].path.name: [hit.text for hit in hits] for hits in library.iter_passages(within)}


def test_passages_are_ordered_and_copies_are_deduplicated(docs, library):
    texts = {
        "a.txt": generate_text(1, 5),
        "b.txt": generate_text(2, 3),
        "a (copy).txt": generate_text(1, 5),
        "empty.txt": "",
    }
    library.index([write_files(docs, texts)])

    assert get_texts_by_filename(library) == {name: texts[name].split("\n\n") for name in ("a.txt", "b.txt")}
    assert list(get_texts_by_filename(library, ["b*"])) == ["b.txt"]
    assert [library.get_corpus_size(within) for within in ((), ["b*"], ["a*"])] == [(8, 2), (3, 1), (5, 1)]
    assert "not read: 1" in library.reporter


def test_shared_passage_has_a_distinct_id_in_each_file(docs, library):
    library.index(
        [
            write_files(
                docs, {name: f"{generate_text(name)}\n\n{generate_text(0)}" for name in ("a.txt", "b.txt")}
            )
        ]
    )
    hits = [hit for hits in library.iter_passages() for hit in hits]
    assert [hit.path.name for hit in hits if hit.text == generate_text(0)] == ["a.txt", "b.txt"]
    assert len({hit.id for hit in hits}) == library.get_corpus_size().passage_count == 4


def test_stale_files_are_counted_and_reported_but_not_read(docs, library):
    library.index([write_files(docs, {f"{name}.txt": generate_text(name) for name in "abc"})])
    iterator = library.iter_passages()
    assert next(iterator)[0].path.name == "a.txt"
    write_files(docs, {"b.txt": "New."})
    (docs / "c.txt").unlink()

    assert (list(iterator), library.get_corpus_size()) == ([], (3, 3))
    assert "b.txt" in library.reporter
    library.index()
    assert library.get_corpus_size() == (2, 2)


def test_context_is_lossless_from_str_bytes_and_path(tmp_path, home):
    text = f"Café {{x}}.\n\n{generate_text(1, 60)}"
    (tmp_path / "a.txt").write_text(text, encoding="utf-16", newline="\r\n")
    for context in text, text.encode(), tmp_path / "a.txt":
        hits = read_context(context, RecordingReporter())
        assert " ".join(hit.text for hit in hits).split() == text.split()
        assert [hit.id for hit in hits] == list(range(len(hits)))
        assert len(hits) > 5
    assert not list(home.iterdir())


def test_pdf_context_keeps_page_numbers_from_path_and_bytes(tmp_path):
    pdf = Canvas(str(tmp_path / "guide.pdf"))
    for sentence in "Visitors sign in at the desk.", "The gate code is 4711.":
        pdf.drawString(72, 720, sentence)
        pdf.showPage()
    pdf.save()
    for context in tmp_path / "guide.pdf", (tmp_path / "guide.pdf").read_bytes():
        last = read_context(context, RecordingReporter())[-1]
        assert (last.page, last.text) == (2, "The gate code is 4711.")


@pytest.mark.parametrize(
    ("context", "cause"),
    [
        (b"", "is empty"),
        ("", "holds no text"),
        (" \n", "holds no text"),
        (Path("missing.txt"), "missing.txt cannot be opened"),
        (Path(__file__).parent, "is a directory"),
        (__file__, "give Path"),
        (["text"], "not list"),
    ],
)
def test_invalid_context_is_rejected_with_the_cause(context, cause):
    with pytest.raises(UsageError, match=cause):
        read_context(context, RecordingReporter())
