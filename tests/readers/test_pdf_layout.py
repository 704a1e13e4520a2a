"""Tables, captions, headings, running text and titles in PDF files."""

import random

import pytest

from localthought.library.readers.document import Table, get_block_text
from tests.readers.samples import LETTER_LINES, draw_lines, make_pdf

PROSE = "Operating income rose in both years, mainly because sales grew faster than the cost of shipping did."
YEARS = ["", "2017", "2018", "2019"]


def draw_text(canvas, x, y, text, font="Helvetica", size=10):
    """Center the text on the page if `x` is None."""
    canvas.setFont(font, size)
    if x is None:
        canvas.drawCentredString(297, y, text)
    else:
        canvas.drawString(x, y, text)
    canvas.setFont("Helvetica", 10)


def draw_rows(canvas, rows, y, positions=(50, -380, -460, -540), font="Helvetica"):
    """A negative position is a right edge. Return the y coordinate below the rows."""
    canvas.setFont(font, 10)
    for row in rows:
        for x, cell in zip(positions, row, strict=False):
            (canvas.drawRightString if x < 0 else canvas.drawString)(abs(x), y, cell)
        y -= 14
    canvas.setFont("Helvetica", 10)
    return y


def draw_prose(canvas, y, line_count=3):
    for index in range(line_count):
        draw_text(canvas, 50, y - 12 * index, PROSE)


def make_rows(label, count):
    return [[f"{label} item {n}", f"1,{n:03}", f"({n})", f"{n}.5"] for n in range(1, count + 1)]


def make_statement_page(heading, rows, page_number):
    def draw_page(canvas):
        draw_text(canvas, 50, 815, "Table of Contents")
        draw_text(canvas, None, 780, heading, "Helvetica-Bold")
        draw_text(canvas, None, 768, "(in millions)", "Helvetica-Bold")
        draw_text(canvas, 395, 740, "Year Ended December 31,", "Helvetica-Bold")
        y = draw_rows(canvas, rows, draw_rows(canvas, [YEARS], 726, font="Helvetica-Bold"))
        draw_prose(canvas, y - 6)
        draw_text(canvas, None, 30, str(page_number))

    return draw_page


@pytest.fixture
def read_tables(parse_file):
    def read_tables(*pages):
        (document,) = parse_file("a.pdf", make_pdf(*pages)).documents
        return [block for block in document.blocks if isinstance(block, Table)]

    return read_tables


def test_each_statement_passage_has_its_heading_units_and_years(read_passages):
    labels = ["Cash", "Income", "Equity"]
    pages = [
        make_statement_page(f"{s.upper()} STATEMENT", make_rows(s, 40), n) for n, s in enumerate(labels, 1)
    ]
    passages = read_passages("a.pdf", make_pdf(*pages))
    for page_number, label in enumerate(labels, 1):
        table_passages = [passage for passage in passages if f"{label} item" in passage.text]
        assert len(table_passages) > 1
        for passage in table_passages:
            assert (passage.page, passage.heading) == (page_number, f"{label.upper()} STATEMENT")
            assert "(in millions)\nYear Ended December 31,\n| 2017 | 2018 | 2019\n" in passage.text
    assert "Table of Contents" not in {passages[0].title, *(passage.heading for passage in passages)}


def test_prose_below_table_is_not_a_row(parse_file):
    (document,) = parse_file("a.pdf", make_pdf(make_statement_page("SALES", make_rows("A", 4), 1))).documents
    table, prose = document.blocks[-2:]
    assert (table.rows, prose) == (make_rows("A", 4), " ".join([PROSE] * 3))


def test_currency_signs_wrapped_labels_and_group_labels(read_tables):
    def draw_page(canvas):
        positions = (50, -300, -380, -460, -540)
        draw_text(canvas, 50, 730, "Sales were as follows (in thousands):")
        draw_rows(canvas, [["First quarter", "First half"]], 700, (295, 462))
        draw_rows(canvas, [["", "2023", "2022", "2023", "2022"]], 686, positions)
        draw_rows(canvas, [["$"] * 4], 672, (245, 325, 405, 485))
        rows = [
            ["Goods", "10", "20", "30", "40"],
            ["Services sold to"],
            ["related firms", "1", "-", "3", "4"],
        ]
        draw_rows(canvas, rows, 672, positions)

    assert read_tables(draw_page) == [
        Table(
            ["", "First quarter 2023", "First quarter 2022", "First half 2023", "First half 2022"],
            [
                ["Goods", "$ 10", "$ 20", "$ 30", "$ 40"],
                ["Services sold to related firms", "1", "-", "3", "4"],
            ],
            "Sales were as follows (in thousands):",
        )
    ]


@pytest.mark.parametrize("seed", range(12))
def test_unruled_table_keeps_rows_and_empty_cells_across_pages(read_tables, seed):
    rng = random.Random(seed)
    header = ["Payee", "Paid out", "Paid in", "Balance"]
    rows = [
        [f"Firm {n}", *(rng.sample([f"{rng.uniform(1, 9999):,.2f}", ""], 2)), rng.choice(["", "1,250.00"])]
        for n in range(rng.randint(14, 30))
    ]
    rows[0][3], split = "1,000.00", rng.randint(6, len(rows) - 3)

    def draw_first_page(canvas):
        draw_text(canvas, 50, 720, "Amounts in euros")
        draw_rows(canvas, rows[:split], draw_rows(canvas, [header], 700))

    assert read_tables(draw_first_page, lambda canvas: draw_rows(canvas, rows[split:], 700)) == [
        Table(header, rows[:split], "Amounts in euros"),
        Table(header, rows[split:], "Amounts in euros"),
    ]


def test_table_of_words_keeps_header_on_next_page(read_tables):
    header, positions = ["Flat", "Key holder", "Contact"], (50, 150, 300)
    rows = [[f"Flat {letter}", f"Ana {letter}sh", f"Cy {letter}irch"] for letter in "ABCDEFGH"]
    tables = read_tables(
        lambda canvas: draw_rows(canvas, [header, *rows[:4]], 700, positions),
        lambda canvas: draw_rows(canvas, rows[4:], 700, positions),
    )
    assert tables == [Table(header, rows[:4]), Table(header, rows[4:])]


@pytest.mark.parametrize("is_below", [False, True])
def test_numbered_caption_belongs_to_its_own_table(read_tables, is_below):
    sites = ["marsh", "forest", "coast"]

    def draw_page(canvas):
        for index, site in enumerate(sites):
            top = 740 - 110 * index
            bottom = draw_rows(canvas, [["Model", "P", "R", "F1"], *make_rows(site, 4)], top)
            draw_text(canvas, 50, bottom - 6 if is_below else top + 20, f"Table {index + 1}: The {site}.")

    assert [(table.caption, table.rows) for table in read_tables(draw_page)] == [
        (f"Table {index + 1}: The {site}.", make_rows(site, 4)) for index, site in enumerate(sites)
    ]


@pytest.mark.parametrize("right_label", ["Model", "System"])
def test_side_by_side_tables_are_separate(read_tables, right_label):
    left = [["Model", "Acc."], *([f"Wren-{n}", f"9{n}.1"] for n in range(4))]
    right = [[right_label, "F1"], *([f"Heron-{n}", f"6{n}.4"] for n in range(6))]

    def draw_page(canvas):
        draw_text(canvas, 80, draw_rows(canvas, left, 700, (80, -270)) - 5, "Table 1: Species.")
        draw_text(canvas, 320, draw_rows(canvas, right, 700, (320, -500)) - 5, "Table 2: Calls.")

    assert read_tables(draw_page) == [
        Table(left[0], left[1:], "Table 1: Species."),
        Table(right[0], right[1:], "Table 2: Calls."),
    ]


def test_table_in_one_column_excludes_prose_of_other_column(read_tables):
    rows = [["Model", "F1"], *([f"Wren-{n}", f"9{n}.1"] for n in range(5))]

    def draw_page(canvas):
        draw_rows(canvas, rows, 700, (50, -270))
        draw_lines(canvas, [LETTER_LINES[0]] * 10, 50, 600)
        draw_lines(canvas, [LETTER_LINES[2]] * 18, 310, 700)

    assert read_tables(draw_page) == [Table(rows[0], rows[1:])]


def test_clause_has_its_own_heading_and_no_running_text(read_passages):
    clauses = ["Term. ", "Governing Law. ", "", "Entire Agreement. "]

    def make_clause_page(number):
        def draw_page(canvas):
            draw_text(canvas, 50, 810, "Private and confidential")
            draw_text(canvas, 50, 700, f"{number}.")
            draw_text(canvas, 90, 700, f"{clauses[number - 1]}The parties agree to all that follows here.")
            draw_text(canvas, None, 30, f"Page {number} of 4")

        return draw_page

    passages = read_passages("a.pdf", make_pdf(*map(make_clause_page, range(1, 5))))
    assert [
        (passage.heading, " ".join(passage.text.split())) for passage in passages if passage.page > 1
    ] == [
        ("2. Governing Law.", "2. Governing Law. The parties agree to all that follows here."),
        ("", "3. The parties agree to all that follows here."),
        ("4. Entire Agreement.", "4. Entire Agreement. The parties agree to all that follows here."),
    ]


def test_cover_heading_does_not_contain_later_sections(read_passages):
    def make_section_page(heading, size):
        def draw_page(canvas):
            draw_text(canvas, 50, 700, heading, "Helvetica-Bold", size)
            draw_prose(canvas, 670)

        return draw_page

    sections = [("Harbour Report", 24), ("Rents", 14), ("Arrears", 10), ("Staff", 14)]
    passages = read_passages("a.pdf", make_pdf(*(make_section_page(*section) for section in sections)))
    assert [passage.heading for passage in passages] == [
        "Harbour Report",
        "Rents",
        "Rents > Arrears",
        "Staff",
    ]
    assert passages[0].title == "Harbour Report"


def test_heading_of_table_of_contents_is_not_the_title(parse_file):
    def draw_page(canvas):
        draw_text(canvas, None, 740, "Inhalt", "Helvetica-Bold", 20)
        draw_rows(
            canvas, [["Miete", "2"], ["Dauer", "3"], ["Haftung", "7"], ["Anlagen", "12"]], 700, (50, -540)
        )

    assert parse_file("a.pdf", make_pdf(draw_page, LETTER_LINES)).documents[0].title == ""


@pytest.mark.parametrize("seed", range(40))
def test_random_layout_loses_no_word(parse_file, seed):
    rng = random.Random(seed)
    fillers = [
        "$",
        "12",
        "(3)",
        "2021",
        "-",
        "%",
        "1.",
        "Table 1:",
        "total:",
        "and more",
        "2. Term. It ends.",
    ]
    expected_words = []

    def draw_page(canvas):
        for y in range(700, 300, -rng.choice([11, 14, 24])):
            for x in rng.sample(range(50, 500, 90), rng.choice([1, 1, 2, 4, 5])):
                text = rng.choice(fillers)
                if rng.random() < 0.4:
                    expected_words.append(text := f"{rng.choice(['word', 'Word'])}{len(expected_words):03}")
                font = rng.choice(["Helvetica", "Helvetica-Bold"])
                draw_text(canvas, x + rng.choice([0, 0, 9]), y, text, font, rng.choice([9, 9, 10]))

    (document,) = parse_file("a.pdf", make_pdf(draw_page, draw_page)).documents
    text = " ".join(map(get_block_text, document.blocks))
    assert [word for word in expected_words if word not in text] == []


def test_bold_integers_without_label_are_column_names(read_tables):
    header = ["", "737", "767", "787"]

    def draw_page(canvas):
        draw_rows(canvas, make_rows("A", 3), draw_rows(canvas, [header], 700, font="Helvetica-Bold"))

    assert read_tables(draw_page) == [Table(header, make_rows("A", 3))]
