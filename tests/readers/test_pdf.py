"""PDF files and OCR."""

import random

import pytest
from PIL import Image, ImageDraw, ImageFont

from localthought.library.readers import ParseLimits, get_reader_version, read_files
from tests.readers.samples import LETTER_LINES, draw_lines, make_pdf, make_text_image, save_to_bytes


def test_passages_do_not_span_pages(read_passages):
    passages = read_passages("a.pdf", make_pdf(["The rent is due in"], [], ["advance, each quarter."]))
    assert [(passage.page, passage.text) for passage in passages] == [
        (1, "The rent is due in"),
        (3, "advance, each quarter."),
    ]


def test_pdf_of_1100_pages_is_read_in_bounded_memory(tmp_path, chunker):
    path = tmp_path / "long.pdf"
    path.write_bytes(
        make_pdf(
            *[[f"Entry {number} is routine.", *LETTER_LINES] for number in range(1099)], ["The code is 7341."]
        )
    )
    (result,) = read_files([path], limits=ParseLimits(max_memory_bytes=200 << 20))
    *_, last = chunker.split_documents(result.documents)
    assert (last.page, last.text) == (1100, "The code is 7341.")


def test_running_headers_with_numbers_are_kept(read_passages):
    def make_invoice_page(number):
        return lambda canvas: draw_lines(canvas, [f"Invoice INV-{number}", "", "", *LETTER_LINES], y=815)

    passages = read_passages("a.pdf", make_pdf(*map(make_invoice_page, range(50, 55))))
    assert [(passage.page, passage.text[:14]) for passage in passages] == [
        (number - 49, f"Invoice INV-{number}") for number in range(50, 55)
    ]


def test_columns_are_read_in_order(read_text):
    def draw_two_columns(canvas):
        for x, side in ((50, "left"), (320, "right")):
            draw_lines(canvas, [f"this is line {n} of the {side} column, in full" for n in range(30)], x, 700)

    text = read_text("a.pdf", make_pdf(draw_two_columns))
    assert text.index("line 29 of the left") < text.index("line 0 of the right")


def test_parser_markup_is_removed_and_source_markup_kept(read_text):
    source_text = r"Set load_config to a*b*c in C:\dir\_x for $5 or $10, see <u> and `this`."

    def draw_page(canvas):
        line = canvas.beginText(60, 600)
        for font, phrase in (
            ("Helvetica", "The fee is "),
            ("Helvetica-Bold", "never"),
            ("Helvetica", " waived."),
        ):
            line.setFont(font, 12)
            line.textOut(phrase)
        canvas.drawText(line)

    assert (
        read_text("a.pdf", make_pdf([source_text], draw_page)) == f"{source_text}\n\nThe fee is never waived."
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"Notices{' .' * 30} vii", "Notices vii"),
        (f"Access control{'.' * 40}12", "Access control 12"),
        (f"Interest rate {'.' * 40} .5", "Interest rate .5"),
        (
            "It shall . . . pay . . . . Then it ends.",
            "It shall . . . pay . . . . Then it ends.",
        ),
    ],
)
def test_dot_leaders_are_removed_and_ellipses_kept(read_text, line, expected):
    assert read_text("a.pdf", make_pdf([line])) == expected


def test_line_end_hyphens_are_resolved(read_text):
    lines = [
        "The operator must hold a current and valid FAA-",
        "approved list, and must show that it has an effi-",
        "cient way of checking it by means of some well-",
        "known method, such as one of the usual frame-",
        "works named in the invoice with the number INV-",
        "0054, for a co-tenant and equally for any other co-",
        "tenant.",
    ]
    text = read_text("a.pdf", make_pdf(lines))
    for phrase in ("FAA-approved", "efficient", "well-known", "frameworks", "INV-0054", "other co-tenant"):
        assert phrase in text


def test_table_header_repeats_on_next_page(read_passages):
    def make_table_page(rows):
        def draw_table(canvas):
            canvas.grid([50, 200, 350, 500], [615 - 20 * n for n in range(len(rows) + 1)])
            for n, row in enumerate(rows):
                for column, cell in enumerate(row):
                    canvas.drawString(55 + 150 * column, 600 - 20 * n, cell)

        return draw_table

    rows = [("Unit", "Tenant", "Rent"), *((f"U{n}", f"Firm {n}", f"{n}50") for n in range(1, 8))]
    _, second = read_passages("a.pdf", make_pdf(make_table_page(rows[:4]), make_table_page(rows[4:])))
    assert second.page == 2
    assert second.text.startswith("Unit | Tenant | Rent\nU4 | Firm 4 | 450\n")


def test_underline_tags_are_removed_from_table_cells(read_text):
    rows = [("Unit", "Tenant", "Rent"), ("U1", "Mill and Sons**", "150"), ("U2", "<u>", "250")]

    def draw_page(canvas):
        canvas.grid([50, 200, 350, 500], [615, 590, 565, 540])
        for row_index, row in enumerate(rows):
            for column, cell in enumerate(row):
                canvas.drawString(55 + 150 * column, 600 - 25 * row_index, cell)
        canvas.line(205, 573.5, 205 + canvas.stringWidth(rows[1][1]), 573.5)

    assert read_text("a.pdf", make_pdf(draw_page)).split("\n") == [" | ".join(row) for row in rows]


def test_form_values_and_comments_are_read(read_text):
    def draw_page(canvas):
        draw_lines(canvas, ["Name of the tenant"])
        canvas.acroForm.textfield(name="tenant", value="Mill and Sons", x=60, y=400)
        canvas.textAnnotation("Check the spelling")

    text = read_text("a.pdf", make_pdf(draw_page))
    assert "Mill and Sons" in text
    assert "Comment: Check the spelling" in text


def test_rotated_margin_text_is_read_once(read_text):
    def draw_page(canvas):
        draw_lines(canvas, LETTER_LINES * 8)
        canvas.rotate(90)
        canvas.drawString(300, -25, "Received 4 May, ref K-77")

    assert read_text("a.pdf", make_pdf(draw_page)).count("Received 4 May, ref K-77") == 1


def test_encrypted_corrupt_and_empty_pdfs_are_reported(parse_file):
    valid_pdf = make_pdf(LETTER_LINES, LETTER_LINES)
    assert "needs a password" in parse_file("a.pdf", make_pdf(LETTER_LINES, encrypt="key")).skip_reason
    assert "damaged" in parse_file("a.pdf", valid_pdf[: len(valid_pdf) // 2]).skip_reason
    assert "truncated" in parse_file("a.pdf", valid_pdf[:-8]).warnings[0]
    assert parse_file("a.pdf", make_pdf([])).skip_reason == "holds no text"


def test_text_pages_do_not_use_ocr(parse_file):
    assert not parse_file("a.pdf", make_pdf(LETTER_LINES, [], ["Short."])).used_ocr


def test_ocr_reads_scanned_page_of_mixed_file(read_passages, installed_ocr):
    passages = read_passages("a.pdf", make_pdf(["A typed page."], make_text_image(LETTER_LINES)))
    assert [(passage.page, passage.text) for passage in passages] == [
        (1, "A typed page."),
        (2, " ".join(LETTER_LINES)),
    ]


@pytest.mark.parametrize("angle", [1.5, 90, 180])
def test_skewed_and_rotated_scans_keep_word_order(read_text, installed_ocr, angle):
    scan = make_text_image(LETTER_LINES * 2, (1400, 800)).rotate(
        angle, Image.Resampling.BICUBIC, expand=True, fillcolor=255
    )
    assert " ".join(LETTER_LINES) in " ".join(read_text("a.pdf", make_pdf(scan)).split())


def test_scanned_table_with_grid_lines_is_read_by_row(read_text, installed_ocr):
    rows = [("Unit", "Tenant", "Rent"), ("Dock", "Miller", "950"), ("Yard", "Cooper", "420")]
    scan = Image.new("L", (1500, 700), "white")
    draw = ImageDraw.Draw(scan)
    for n, row in enumerate(rows):
        for column, cell in enumerate(row):
            x, y = 100 + 400 * column, 100 + 60 * n
            draw.rectangle((x, y, x + 400, y + 60), outline=0, width=2)
            draw.text((x + 8, y + 6), cell, font=ImageFont.load_default(40))
    assert read_text("a.png", save_to_bytes(scan, "PNG")).split("\n") == [" ".join(row) for row in rows]


def test_missing_ocr_data_reports_pages_and_remedy(parse_file, empty_tessdata):
    scan = make_text_image(LETTER_LINES)
    mixed = parse_file("a.pdf", make_pdf(["A typed page."], scan, scan, ["More."], scan))
    assert "A typed page." in mixed.documents[0].blocks
    assert "pages 2-3, 5" in mixed.warnings[0]
    assert "apt install tesseract-ocr" in mixed.warnings[0]
    for result in (parse_file("b.pdf", make_pdf(scan)), parse_file("c.png", save_to_bytes(scan, "PNG"))):
        assert result.used_ocr
        assert "apt install tesseract-ocr" in result.skip_reason
    assert list(empty_tessdata.iterdir()) == []


def test_illegible_scanned_page_yields_warning(parse_file, installed_ocr):
    noise = Image.frombytes("L", (60, 40), random.Random(0).randbytes(2400)).resize((1200, 800))
    (warning,) = parse_file("a.pdf", make_pdf(["A typed page."], noise)).warnings
    assert warning.startswith("has no text that OCR") and warning.endswith("page 2")


def test_corrupt_ocr_data_skips_only_scanned_pages(parse_file, empty_tessdata):
    (empty_tessdata / "eng.traineddata").write_bytes(b"half a download")
    result = parse_file("a.pdf", make_pdf(["A typed page."], make_text_image(LETTER_LINES)))
    assert "A typed page." in result.documents[0].blocks
    assert "needs OCR for page 2" in result.warnings[0]


def test_reader_version_depends_on_ocr_data_only_if_used(installed_ocr, monkeypatch, tmp_path):
    before = get_reader_version(False), get_reader_version(True)
    monkeypatch.setenv("TESSDATA_PREFIX", str(tmp_path))
    assert get_reader_version(False) == before[0]
    assert get_reader_version(True) != before[1]


def test_missing_ocr_language_reports_its_package(parse_file, monkeypatch):
    monkeypatch.setenv("LOCALTHOUGHT_OCR_LANGUAGES", "eng+xyz_old")
    assert (
        "tesseract-ocr-xyz-old"
        in parse_file("a.png", save_to_bytes(make_text_image(LETTER_LINES), "PNG")).skip_reason
    )


def test_each_tiff_frame_is_one_page(read_passages, installed_ocr):
    fax = save_to_bytes(
        make_text_image(LETTER_LINES[:1]),
        "TIFF",
        save_all=True,
        append_images=[make_text_image(LETTER_LINES[1:2]).convert("1")],
    )
    assert [(passage.page, passage.text) for passage in read_passages("a.tif", fax)] == [
        (1, LETTER_LINES[0]),
        (2, LETTER_LINES[1]),
    ]


def test_ocr_reads_black_text_on_transparent_background(read_text, installed_ocr):
    image = Image.new("RGBA", (1400, 700))
    image.putalpha(make_text_image(LETTER_LINES[:1]).point(lambda value: 255 - value))
    assert read_text("a.png", save_to_bytes(image, "PNG")) == LETTER_LINES[0]


def test_image_without_text_or_over_max_pixels_is_skipped(parse_file, installed_ocr):
    noise = Image.frombytes("L", (60, 40), random.Random(0).randbytes(2400)).resize((1200, 800))
    assert parse_file("a.jpg", save_to_bytes(noise, "JPEG")).skip_reason == "holds no text"
    assert (
        "limit of 1,000 pixels"
        in parse_file("a.jpg", save_to_bytes(noise, "JPEG"), ParseLimits(max_pixels=1000)).skip_reason
    )
