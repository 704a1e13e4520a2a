"""Word, PowerPoint, OpenDocument, RTF and EPUB."""

import docx
import pptx
import pytest
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from pptx.opc.package import Part
from pptx.opc.packuri import PackURI

from localthought.library.readers import ParseLimits
from tests.readers import samples


def test_docx_table_keeps_rows_and_repeats_header(read_passages):
    document = docx.Document()
    document.add_heading("Rents", 1)
    table = document.add_table(0, 3)
    for row in [("Unit", "Tenant", "Rent"), *((f"U{n}", f"Firm {n}", f"{n}00") for n in range(1, 90))]:
        for cell, value in zip(table.add_row().cells, row, strict=True):
            cell.text = value
    table.cell(88, 1).merge(table.cell(89, 1)).text = "Shared firm"
    passages = read_passages("a.docx", samples.save_to_bytes(document))
    assert len(passages) > 2
    assert all(
        "Unit | Tenant | Rent\n" in passage.text and passage.heading == "Rents" for passage in passages
    )
    lines = [line for passage in passages for line in passage.text.split("\n")]
    assert {"U1 | Firm 1 | 100", "U88 | Shared firm | 8800", "U89 | Shared firm | 8900"} <= set(lines)


def test_docx_keeps_list_numbers_comments_and_headers_without_markup(read_passages):
    document = docx.Document()
    document.add_heading("Lease", 0)
    document.add_heading("Rent", 1)
    paragraph = document.add_paragraph("Pay a*b_c ")
    paragraph.add_run("£900").font.strike = True
    paragraph.add_run(" £950").bold = True
    document.add_comment(paragraph.runs, text="Agreed by phone")
    for clause in ("No pets", "No fires"):
        document.add_paragraph(clause, style="List Number")
    document.sections[0].header.paragraphs[0].text = "Ref L-204"
    body, auxiliary = read_passages("a.docx", samples.save_to_bytes(document))
    assert (body.title, body.heading, body.page) == ("Lease", "Rent", None)
    assert body.text.endswith("Pay a*b_c ~~£900~~ £950\n\n1. No pets\n\n2. No fires")
    assert (auxiliary.heading, auxiliary.text) == ("", "Header: Ref L-204\n\nComment: Agreed by phone")


def test_docx_keeps_non_breaking_hyphens_superscripts_and_footer_reference(read_text):
    document = docx.Document()
    run = document.add_paragraph().add_run("Days 10")
    run.element.append(docx.oxml.OxmlElement("w:noBreakHyphen"))
    run.add_text("20")
    document.add_paragraph("10").add_run("6").font.superscript = True
    document.sections[0].header.paragraphs[0].text = "- 3 -"
    document.sections[0].footer.paragraphs[0].text = "2024-118"
    assert read_text("a.docx", samples.save_to_bytes(document)) == "Days 10-20\n\n10^6\n\nFooter: 2024-118"


def test_pptx_keeps_slide_numbers_notes_groups_and_charts(read_passages):
    presentation = pptx.Presentation()
    first, _, third, fourth = (
        presentation.slides.add_slide(presentation.slide_layouts[layout]) for layout in (0, 6, 5, 6)
    )
    first.shapes.title.text = "Port review"
    third.shapes.title.text = "Tonnage"
    third.notes_slide.notes_text_frame.text = "Mention the strike."
    data = CategoryChartData()
    data.categories = ["East", "West"]
    data.add_series("Grain", (19.5, 21))
    third.shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, 0, 0, 100, 100, data)
    fourth.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped words"
    assert [
        (p.page, p.title, p.heading, p.text)
        for p in read_passages("a.pptx", samples.save_to_bytes(presentation))
    ] == [
        (1, "Port review", "Port review", "Port review"),
        (
            3,
            "Port review",
            "Tonnage",
            "Tonnage\n\n| East | West\nGrain | 19.5 | 21\n\nSpeaker notes: Mention the strike.",
        ),
        (4, "Port review", "", "Grouped words"),
    ]


def test_pptx_includes_smartart_text(read_text):
    presentation = pptx.Presentation()
    slide = presentation.slides.add_slide(presentation.slide_layouts[6]).part
    diagram_xml = (
        b'<m xmlns="http://schemas.openxmlformats.org/drawingml/2006/main"><p><t>Load</t><t>ing</t></p></m>'
    )
    diagram = Part(
        PackURI("/ppt/diagrams/data1.xml"), CONTENT_TYPE.DML_DIAGRAM_DATA, slide.package, diagram_xml
    )
    slide.relate_to(diagram, RELATIONSHIP_TYPE.DIAGRAM_DATA)
    assert read_text("a.pptx", samples.save_to_bytes(presentation)) == "Loading"


def test_footnote_follows_its_paragraph(read_text):
    note = "<text:note text:id='n'><text:note-body><text:p>Net of tax.</text:p></text:note-body></text:note>"
    body = f"<text:p>Rent is 900.{note}</text:p><text:p>Later text.</text:p>"
    assert (
        read_text("a.odt", samples.make_open_document("text", body))
        == "Rent is 900.\n\nNote: Net of tax.\n\nLater text."
    )


@pytest.mark.parametrize("name", ["a.rtf", "a.doc", "download"])
def test_rtf_is_detected_by_content(read_text, name):
    assert (
        read_text(name, r"{\rtf1\ansi\ansicpg1252{\*\themedata 504b03}Caf\'e9 {\b rent}\par}") == "Café rent"
    )


def test_epub_is_read_in_spine_order(read_text):
    items = "".join(
        f'<item id="{name}" href="{name}.xhtml" media-type="application/xhtml+xml"/>' for name in "ab"
    )
    page = '<html xmlns="http://www.w3.org/1999/xhtml"><body>{}</body></html>'
    spine = '<spine><itemref idref="b"/><itemref idref="a"/></spine>'
    root = '<rootfile full-path="p.opf"/>'
    book = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": f"<container><rootfiles>{root}</rootfiles></container>",
        "p.opf": f"<package><manifest>{items}</manifest>{spine}</package>",
        "a.xhtml": page.format("<p>Second.</p>"),
        "b.xhtml": page.format('<p>First.</p><ol type="i" start="14"><li>Clause</li></ol>'),
    }
    assert read_text("a.epub", samples.make_zip(book)) == "First.\n\nxiv. Clause\n\nSecond."


@pytest.mark.parametrize("name", ["a.docx", "a.xlsx", "a.pptx"])
def test_encrypted_and_corrupt_office_files_are_skipped(parse_file, name):
    encrypted = samples.make_compound_file({"EncryptionInfo": b"\4\0\4\0", "EncryptedPackage": bytes(80)})
    assert "needs a password" in parse_file(name, encrypted).skip_reason
    assert "damaged" in parse_file(name, samples.save_to_bytes(docx.Document())[:9000]).skip_reason
    assert "damaged" in parse_file(name, b"only words").skip_reason


def test_zip_bomb_is_rejected_before_decompression(parse_file):
    package = samples.make_zip({"[Content_Types].xml": "", "word/document.xml": bytes(3 << 20)})
    assert (
        "unpacks to more than the limit of 2 MiB"
        in parse_file("a.docx", package, ParseLimits(max_unpacked_bytes=2 << 20)).skip_reason
    )
