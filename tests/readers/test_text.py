"""Text, Markdown, HTML, notebooks and JSON Lines."""

import gzip
import json
import random
import struct
from pathlib import Path

import pytest

from localthought.library.readers import ParseLimits, get_format


@pytest.mark.parametrize(
    ("note", "encoding"),
    [
        ("Copyright © 2024 Acme", "cp1252"),
        ("Price: £5 – “paid”", "cp1252"),
        ("Die Größe kostet 15 €", "cp1252"),
        ("It’s done", "cp1252"),
        ("Příliš žluťoučký kůň úpěl ďábelské ódy", "cp1250"),
        ("Договор подписан в среду", "cp1251"),
        ("会議は水曜日に開かれます", "cp932"),
        ("会議は水曜日に開かれます", "iso2022_jp"),
        ("会议在周三举行，请准时参加", "gbk"),
        ("회의는 수요일입니다", "cp949"),
        *[
            ("Keep the ključ in the safe", name)
            for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")
        ],
    ],
)
def test_text_encoding_is_detected(read_text, note, encoding):
    assert read_text("note.txt", note.encode(encoding)) == note


def test_encoding_detection_scans_whole_file(read_text):
    assert read_text(
        "log.txt", ("plain line\n" * 25_000 + "Der Preis für Größe 4 ist 15 €").encode("cp1252")
    ).endswith("für Größe 4 ist 15 €")


def test_ansi_color_codes_are_stripped(read_text):
    assert read_text("build.log", "\x1b[31mERROR\x1b[0m disk full\n" * 5) == "\n".join(
        ["ERROR disk full"] * 5
    )


def test_json_unicode_escapes_are_decoded(read_text):
    record = {"name": "Müller 仓库 😀", "path": "C:\\u0041"}
    assert read_text("a.json", json.dumps(record)) == json.dumps(record, ensure_ascii=False)


@pytest.mark.parametrize("name", ["LICENSE", "Makefile", "server.log", "main.py", "notes.xyz", "NOTES.TXT"])
def test_unknown_extension_is_read_as_text(read_text, name):
    source = "def load_config(*args):\n    return a*b*c  # <tag> &amp;"
    assert read_text(name, source) == source


def test_ligatures_and_invisible_characters_are_normalized(read_text):
    raw = "e\ufb03cient sub\xadlet\u200bting cafe\u0301 INV\u20110054\xa0m² \x1b[31mred\x1b[0m\r\nend\0\0"
    assert read_text("note.txt", raw) == "efficient subletting café INV-0054 m² red\nend"


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("blob.txt", random.Random(0).randbytes(4000), "binary"),
        ("program", b"\x7fELF\2\1\1" + bytes(500) + b"\xff\3" * 50, "binary"),
        ("table.dat", struct.pack("<300I", *range(300)), "binary"),
        ("film.mp4", b"anything", "video"),
        ("backup.tar.gz", b"anything", "unpack it"),
        ("empty.pdf", b"", "is empty"),
        ("blank.md", b" \n\n", "holds no text"),
        ("zeros.txt", bytes(900), "binary"),
        ("broken.ipynb", b'{"cells": [', "damaged"),
        ("cut.jsonl.gz", gzip.compress(b'{"text": "x"}\n' * 99)[:30], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_has_skip_reason(parse_file, name, content, reason):
    result = parse_file(name, content)
    assert reason in result.skip_reason
    assert (result.documents, result.is_retryable) == ([], False)


def test_skip_reason_states_exceeded_limit(parse_file):
    assert (
        "limit of 1 MiB"
        in parse_file("big.txt", b"a " * 600_000, ParseLimits(max_file_bytes=1 << 20)).skip_reason
    )
    assert (
        "unpacks to"
        in parse_file(
            "big.txt.gz", gzip.compress(b"a " * 600_000), ParseLimits(max_unpacked_bytes=1 << 20)
        ).skip_reason
    )
    assert (
        "limit of 100 characters"
        in parse_file("long.txt", "word " * 30, ParseLimits(max_chars=100)).skip_reason
    )


def test_file_name_does_not_affect_passages(read_passages):
    assert get_format(Path("a.MD")) == get_format(Path("b.markdown")) != get_format(Path("a.txt"))
    assert read_passages("lease.md", "Rent is due.") == read_passages(
        "copy of lease.markdown", "Rent is due."
    )
    assert read_passages("lease.txt", "Rent is due.")[0].text_to_embed == "Rent is due."


def test_markdown_yields_title_and_heading_path(read_passages):
    passages = read_passages(
        "a.md", "# Lease\n\nIntro.\n\n## Rent\n\n### Review\n\nYearly.\n\n## Term\n\nTen years."
    )
    assert {passage.title for passage in passages} == {"Lease"}
    assert [(passage.heading, passage.section) for passage in passages] == [
        ("Lease", 0),
        ("Lease > Rent > Review", 1),
        ("Lease > Term", 2),
    ]
    assert passages[2].text_to_embed == "Lease\nTerm\n\nTen years."


def test_first_of_several_chapters_is_not_used_as_title(read_passages):
    assert read_passages("a.md", "# One\n\nText.\n\n# Two\n\nText.")[1].title == ""


def test_front_matter_sets_title(read_passages):
    passages = read_passages("a.md", '--- \r\ntitle: "Site visit"\r\nowner: Ops\r\n---\r\nRoof leaks.')
    assert passages[0].title == "Site visit"
    assert "owner: Ops" in passages[0].text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"**Bold**, _it_, `a*b` and 1\. a\_b &amp; c", "Bold, it, a*b and 1. a_b & c"),
        (
            "Use [the portal](https://example.org/vpn) first.",
            "Use the portal first. (https://example.org/vpn)",
        ),
        ("Run ssh <host> with List<String>, <b>now</b>.", "Run ssh <host> with List<String>, now."),
        ("2*3*4 is ~~25~~ 24", "2*3*4 is ~~25~~ 24"),
        ("Edit __init__.py", "Edit __init__.py"),
        ("Due[^1]\n\n[^1]: Friday\n\n[Status]: approved", "Due[^1]\n\n[^1]: Friday\n\n[Status]: approved"),
        ("3. third\n4. fourth", "3. third\n\n4. fourth"),
        ("```sh\n# not a heading\n  ls <dir>\n```", "# not a heading\n  ls <dir>"),
        ("| Site | Rent |\n|--|--|\n| **Dock** | 900 |", "Site | Rent\nDock | 900"),
        ("Before <script> and after.\n\nStill here.", "Before <script> and after.\n\nStill here."),
    ],
)
def test_markdown_markup_is_removed_and_text_kept(read_text, source, expected):
    assert read_text("a.md", source) == expected


def test_html_drops_scripts_navigation_and_hidden_elements(read_passages):
    page = """<title>Fees</title><style>p{}</style><nav><button>Home</button></nav><h2>Storage</h2>
        <p>Up to 10<sup>6</sup> <b>pal</b>lets,<br><del>£4</del> £5 each.<script>alert(1)</script></p>
        <div style="display:none">Hidden</div>"""
    (passage,) = read_passages("a.html", page)
    assert (passage.title, passage.text) == ("Fees", "Storage\n\nUp to 10^6 pallets,\n~~£4~~ £5 each.")


@pytest.mark.parametrize(
    ("declared_charset", "encoding"), [("iso-8859-1", "cp1252"), ("utf-8", "cp1252"), ("cp1252", "utf-8")]
)
def test_html_with_wrong_declared_charset_is_decoded(read_text, declared_charset, encoding):
    page = f'<meta charset="{declared_charset}"><p>Der Preis betrug 15,50 €.</p>'
    assert read_text("a.html", page.encode(encoding)) == "Der Preis betrug 15,50 €."


def test_html_table_repeats_cells_that_span_rows(read_text):
    rows = (
        "<tr><th>Site<th>Unit<th>Rent<tr><td rowspan=2>Dock<td>A<td>1<tr><td>B<td>2<tr><td colspan=2>All<td>3"
    )
    assert (
        read_text("a.html", f"<table>{rows}</table>")
        == "Site | Unit | Rent\nDock | A | 1\nDock | B | 2\nAll |  | 3"
    )


def test_html_layout_table_keeps_nested_table(read_text):
    inner = "<table><tr><td>Site<td>Rent<tr><td>Dock<td>9</table>"
    assert read_text("a.html", f"<table><tr><td>Hello<td>{inner}</table>") == "Hello\n\nSite | Rent\nDock | 9"


def test_xhtml_self_closed_script_does_not_hide_body(read_text):
    assert (
        read_text("a.xhtml", '<html><head><script src="a.js"/></head><body><p>Kept</p></body></html>')
        == "Kept"
    )


def test_html_with_thousands_of_unclosed_tags_is_read(read_text):
    assert read_text("a.html", "<div><font>x " * 2000 + "last").endswith("last")


def test_notebook_yields_cells_and_text_output(read_text):
    outputs = [{"text": ["42\n"]}, {"data": {"image/png": "AAAA", "text/plain": ["0.93"]}}]
    cells = [
        {"cell_type": "markdown", "source": ["# Trial\n", "**Dose** study"]},
        {"cell_type": "code", "source": "# a comment\nprint(x)", "outputs": outputs},
    ]
    assert (
        read_text("a.ipynb", json.dumps({"cells": cells}))
        == "Trial\n\nDose study\n\n# a comment\nprint(x)\n\n42\n\n0.93"
    )


@pytest.mark.parametrize(("name", "compress"), [("c.jsonl", bytes), ("c.jsonl.gz", gzip.compress)])
def test_json_lines_yields_one_document_per_line(read_passages, name, compress):
    records = [
        {"_id": "1", "title": "Tides", "text": "Twice\u2028a day."},
        {"text": ["No title.", "Two sentences."]},
        {"site": "Dock", "rent": 900},
    ]
    lines = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    assert [
        (p.document, p.section, p.title, p.text) for p in read_passages(name, compress(lines.encode()))
    ] == [
        (0, 0, "Tides", "Twice\na day."),
        (1, 1, "", "No title. Two sentences."),
        (2, 2, "", "site: Dock\nrent: 900"),
    ]


def test_json_array_with_jsonl_extension_is_read(parse_file):
    result = parse_file("c.jsonl", json.dumps([{"text": "one"}, {"text": "two"}], indent=2))
    assert [document.blocks for document in result.documents] == [["one"], ["two"]]


def test_invalid_json_line_yields_warning(parse_file):
    result = parse_file("c.jsonl", '{"text": "one"}\n{"text": \n{"text": "half \\ud83d pair"}\n')
    assert [document.blocks for document in result.documents] == [["one"], ["half  pair"]]
    assert "line 2" in result.warnings[0]
