"""Input within a limit is read completely, and input over a limit loses only the offending part."""

import gzip

import pytest

from localthought.library.indexing.chunking import Chunker
from localthought.library.readers import ParseLimits, text
from localthought.library.readers.document import Document, Table
from localthought.library.readers.parse_context import MIB
from tests.readers.samples import make_mail

GZIPPED_TEXT = gzip.compress(b"Rent is due. " * 30_000)


def test_attachments_share_unpacked_size_limit(parse_file):
    inner = make_mail("Inner", "Body.", b_gz=GZIPPED_TEXT)
    message = make_mail(
        "Outer", "Body.", a_gz=GZIPPED_TEXT, fwd_eml=inner, c_gz=GZIPPED_TEXT, d_txt=b"Small."
    )
    result = parse_file("a.eml", bytes(message), ParseLimits(max_unpacked_bytes=MIB))
    [warning] = result.warnings
    assert warning.startswith("attachment c.gz with the attachments before it unpacks to more than")
    assert len(result.documents) == 5


def test_mailbox_limits_unpacked_size_per_message_and_characters_per_file(parse_file):
    mailbox = (
        b"From a Mon Jan  5 10:00:00 2026\n" + bytes(make_mail("One", "Body.", a_gz=GZIPPED_TEXT)) + b"\n"
    ) * 4
    result = parse_file("a.mbox", mailbox, ParseLimits(max_unpacked_bytes=MIB))
    assert (len(result.documents), result.warnings) == (8, [])
    assert (
        "limit of 1,000,000 characters"
        in parse_file("a.mbox", mailbox, ParseLimits(max_chars=1_000_000)).skip_reason
    )


def test_column_spans_do_not_count_toward_spanned_cell_limit(parse_file):
    [document] = parse_file("a.html", f"<table>{'<tr><td colspan=100>Rent' * 10_200}</table>").documents
    assert len(document.blocks[0].rows) == 10_200


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("quotes.md", f"first\n\n{'>' * 500} core\n\nlast"),
        ("list.md", "first\n\n" + "".join(f"{'  ' * depth}- item\n" for depth in range(60)) + "core\n\nlast"),
        ("deep.html", f"first{'<div>' * 9000}core{'</div>' * 9000}last"),
        ("deeper.html", f"first{'<div>' * 300_000}core<script>hidden</script><p>last"),
        ("chat-log.html", f"first{'<font size=2>Hello<br>' * 30_000}core</font>last"),
        ("unclosed.html", f"first<table>{'<tr><td><div><br><img>' * 5000}core</table>last"),
        ("deep.json", f'["first", {"[" * 5000}"core"{"]" * 5000}, "last"]'),
        ("deep.xml", f"first{'<a>' * 5000}core{'</a>' * 5000}last"),
    ],
    ids=lambda value: value[:13],
)
def test_deep_nesting_preserves_text(parse_file, name, content):
    [document] = parse_file(name, content).documents
    assert all(word in str(document.blocks) for word in ("first", "core", "last"))
    assert "hidden" not in str(document.blocks)


def test_deeply_nested_record_skips_only_its_line(parse_file):
    result = parse_file("a.jsonl", f'{"[" * 100_000}\n{{"text": "Rent is due."}}')
    assert (result.documents[0].blocks, "line 1" in result.warnings[0]) == (["Rent is due."], True)


def test_memory_error_is_reported_as_retryable(parse_file, monkeypatch):
    def raise_memory_error(data):
        raise MemoryError

    monkeypatch.setattr(text, "decode_text", raise_memory_error)
    result = parse_file("a.txt", "Rent is due.")
    assert ("more memory" in result.skip_reason, result.is_retryable) == (True, True)


def test_huge_cell_is_tokenized_in_bounded_slices(tokenizer):
    """Chunking runs in the main process, which has no memory limit."""
    lengths = []

    class RecordingTokenizer:
        def encode(self, text, **options):
            lengths.append(len(text))
            return tokenizer.encode(text, **options)

    cell = "warehouse " * 12_000
    passages = list(
        Chunker(RecordingTokenizer(), 256).split_documents(
            [Document("", [Table(["Name", "Notes"], [["A", cell]])])]
        )
    )
    assert sum(passage.text.count("warehouse") for passage in passages) == 12_000
    assert max(lengths) <= 100_000
