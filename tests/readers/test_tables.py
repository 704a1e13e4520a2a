"""CSV files and spreadsheets."""

import csv
import datetime
import io

import docx
import openpyxl
import pptx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.library.readers.document import get_block_text
from localthought.library.readers.number_formats import format_cell
from localthought.library.readers.tables import Span, parse_grid
from tests.readers import samples

ROWS = [["Site", "Tenant", "Rent"], ["Dock", "Smith, Jones; Co", "1,5"], ["Yard", 'The "Mill"', "007"]]
EXPECTED_TEXT = 'Site | Tenant | Rent\nDock | Smith, Jones; Co | 1,5\nYard | The "Mill" | 007'


def format_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_csv_delimiter_and_line_ending_are_detected(read_text, delimiter, line_end):
    assert read_text("a.csv", format_csv(ROWS, delimiter=delimiter, lineterminator=line_end)) == EXPECTED_TEXT


def test_csv_with_excel_sep_hint_padding_and_utf16(read_text):
    padded = [["", *row, "", ""] for row in ROWS] + [[""] * 6]
    assert (
        read_text("a.csv", ("sep=;\r\n" + format_csv(padded, delimiter=";")).encode("utf-16"))
        == EXPECTED_TEXT
    )


def test_unbalanced_quote_does_not_merge_rows(read_text):
    assert read_text("a.csv", 'Part,Size\nPipe,"3\nBolt,5\n') == "Part | Size\nPipe | 3\nBolt | 5"


def test_unbalanced_quote_preserves_other_quoted_cells(read_text):
    source = 'Part,Maker\n"Bolt, hex","Acme, Inc."\n"Pipe 5" long,Brix\n'
    assert read_text("a.csv", source) == "Part | Maker\nBolt, hex | Acme, Inc.\nPipe 5 long | Brix"


def test_each_table_passage_repeats_caption_and_header(read_passages):
    rows = [["Rents in 2024"], [], ["Unit", "Rent"], *[[f"Unit {number}", number] for number in range(300)]]
    passages = read_passages("a.csv", format_csv(rows))
    assert len(passages) > 3
    assert all(passage.text.startswith("Rents in 2024\nUnit | Rent\n") for passage in passages)
    assert [line for passage in passages for line in passage.text.split("\n")[2:]] == [
        f"Unit {number} | {number}" for number in range(300)
    ]


@pytest.mark.parametrize("preamble_row", [["Exported", "2 May"], ["Lease", "", "Money"]])
def test_preamble_row_is_not_used_as_header(read_passages, preamble_row):
    rows = [
        preamble_row,
        ["Unit", "Tenant", "Rent"],
        *[[f"Unit {number}", "Mill", number] for number in range(99)],
    ]
    assert "\nUnit | Tenant | Rent\n" in read_passages("a.csv", format_csv(rows))[-1].text


def test_second_table_uses_separate_header(read_passages):
    first = [["Unit", "Rent", "Area"], *[[f"Unit {number}", number, 5] for number in range(60)]]
    second = [
        [],
        ["Staff"],
        ["Role", "Pay", "Hours"],
        *[[f"Role {number}", number, 8] for number in range(60)],
    ]
    last = read_passages("a.csv", format_csv(first + second))[-1]
    assert last.text.startswith("Staff\nRole | Pay | Hours\n")


def test_oversized_row_becomes_column_value_lines(read_passages):
    rows = [["Tenant", *(f"month {n}" for n in range(200))], ["Mill", *(1000 + n for n in range(200))]]
    (text,) = [passage.text for passage in read_passages("a.csv", format_csv(rows)) if "1199" in passage.text]
    assert text.startswith("Tenant: Mill\n")
    assert "month 199: 1199" in text


@given(
    st.lists(st.lists(st.sampled_from(["", "", "word", "12", "2024", "x" * 250]), max_size=5), max_size=12)
)
def test_parse_grid_preserves_cells_and_order(grid):
    words = " ".join(map(get_block_text, parse_grid(grid))).replace("|", "").split()
    assert words == [cell for row in grid for cell in row if cell]


def test_xlsx_keeps_sheet_names_number_formats_and_hidden_rows(read_passages):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title = "Leases"
    sheet.append(["Start", "Yield", "Rent", "Code", "Sum", "Let"])
    sheet.append([datetime.date(2024, 2, 1), 0.125, 1200.5, 54, 0.1 + 0.2, True])
    for cell, number_format in {"B2": "0.0%", "C2": "[$£-809]#,##0.00", "D2": "0000"}.items():
        sheet[cell].number_format = number_format
    sheet.row_dimensions[2].hidden = True
    workbook.create_sheet("Empty")
    workbook.create_sheet("Notes")["C5"] = "Ask the agent"
    leases, notes = read_passages("a.xlsx", samples.save_to_bytes(workbook))
    assert leases.text.endswith("2024-02-01 | 12.5% | £1,200.50 | 0054 | 0.3 | TRUE")
    assert (leases.heading, notes.heading, notes.text) == ("Leases", "Notes", "Notes\n\nAsk the agent")


def test_ods_spreadsheet_is_read(read_text):
    def make_row(*cells):
        cell_elements = (
            f'<table:table-cell office:value-type="string"><text:p>{cell}</text:p></table:table-cell>'
            for cell in cells
        )
        return f"<table:table-row>{''.join(cell_elements)}</table:table-row>"

    table = (
        f'<table:table table:name="Rents">{make_row("Site", "Rent")}{make_row("Dock", "900")}</table:table>'
    )
    assert (
        read_text("a.ods", samples.make_open_document("spreadsheet", table))
        == "Rents\n\nSite | Rent\nDock | 900"
    )


@pytest.mark.parametrize(
    "export", ["<table><tr><td>Site<td>Rent<tr><td>Dock<td>9</table>", "Site\tRent\nDock\t9"]
)
def test_html_or_tsv_with_xls_extension_is_detected(read_text, export):
    assert read_text("report.xls", export) == "Site | Rent\nDock | 9"


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.075, "0.0%", "7.5%"),
        (250, '0 "kg"', "250 kg"),
        (90, "#,##0\\ [$kr-41D]", "90 kr"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (-1234.5, "#,##0.00_);[Red](#,##0.00)", "(1,234.50)"),
        (-3, "0;[Red]0", "-3"),
        (0, '_(* #,##0_);_(* (#,##0);_(* "-"??_);_(@_)', "-"),
        (2.675, "0.00", "2.68"),
        (1.5, "0.0##", "1.5"),
        (1_234_567, '#,##0,"k"', "1,235k"),
        (5551234, "000-0000", "555-1234"),
        (12, 'General" m"', "12 m"),
        (0.5, "# ?/?", "0.5"),
        (12345.678, "0.00E+00", "12345.678"),
        (7, ";;;", "7"),
        (7, '[>100]0"+";0.0', "7"),
        (datetime.timedelta(hours=37.5), "[h]:mm", "37:30"),
        (datetime.timedelta(hours=37.5), "[h]:mm:ss", "37:30:00"),
    ],
)
def test_number_format_is_applied(value, number_format, expected):
    assert format_cell(value, number_format) == expected


@given(st.floats() | st.integers(), st.text('0#?.,%;"\\_*[]$E+- k@', max_size=12))
def test_any_number_format_yields_text(value, number_format):
    assert isinstance(format_cell(value, number_format), str)


def test_ods_has_formatted_values_and_merged_labels(read_text):
    def make_cell(text, attributes='office:value-type="string"'):
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    rows = [
        make_cell("Loan") + make_cell("Rate"),
        make_cell("Dock", 'office:value-type="string" table:number-rows-spanned="2"')
        + make_cell("7.5%", 'office:value-type="percentage" office:value="0.075"'),
        "<table:covered-table-cell/>" + make_cell("250 kg", 'office:value-type="float" office:value="250"'),
    ]
    content = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    document = samples.make_open_document(
        "spreadsheet", f'<table:table table:name="A">{content}</table:table>'
    )
    assert read_text("a.ods", document) == "A\n\nLoan | Rate\nDock | 7.5%\nDock | 250 kg"


MERGED_GRID = [
    ["Office", "Team", "2023", "", "2024", ""],
    ["", "", "Staff", "Cost", "Staff", "Cost"],
    ["North", "", "", "", "", ""],
    ["Leeds", "Sales", "1", "2", "3", "4"],
    ["", "Legal", "closed", "", "7", "8"],
    ["South", "", "", "", "", ""],
    ["Bath", "Sales", "5", "6", "7", "8"],
]
MERGED_SPANS = [
    *(Span(0, column, 2, 1) for column in (0, 1)),
    *(Span(row, column, 1, 2) for row, column in ((0, 2), (0, 4), (4, 2))),
    *(Span(row, 0, 1, 6) for row in (2, 5)),
    Span(3, 0, 2, 1),
]


def make_merged_xlsx():
    workbook = openpyxl.Workbook()
    for row in MERGED_GRID:
        workbook.active.append(row)
    for row, column, row_count, column_count in MERGED_SPANS:
        workbook.active.merge_cells(None, row + 1, column + 1, row + row_count, column + column_count)
    return samples.save_to_bytes(workbook)


def fill_merged_table(table):
    for row, column, row_count, column_count in MERGED_SPANS:
        table.cell(row, column).merge(table.cell(row + row_count - 1, column + column_count - 1))
    for row_index, row in enumerate(MERGED_GRID):
        for column, text in enumerate(row):
            if text:
                table.cell(row_index, column).text = text


def make_merged_docx():
    document = docx.Document()
    fill_merged_table(document.add_table(7, 6))
    return samples.save_to_bytes(document)


def make_merged_pptx():
    presentation = pptx.Presentation()
    slide = presentation.slides.add_slide(presentation.slide_layouts[6])
    fill_merged_table(slide.shapes.add_table(7, 6, 0, 0, 9000, 9000).table)
    return samples.save_to_bytes(presentation)


def make_merged_html():
    attributes = {span[:2]: f" rowspan={span.row_count} colspan={span.column_count}" for span in MERGED_SPANS}
    return "<table>" + "".join(
        "<tr>"
        + "".join(
            f"<td{attributes.get((index, column), '')}>{text}" for column, text in enumerate(row) if text
        )
        for index, row in enumerate(MERGED_GRID)
    )


@pytest.mark.parametrize(
    "make_file", [make_merged_xlsx, make_merged_docx, make_merged_pptx, make_merged_html]
)
def test_merged_labels_apply_to_every_row_and_column(read_text, make_file):
    header = "Office | Team | 2023 Staff | 2023 Cost | 2024 Staff | 2024 Cost"
    assert read_text(f"a.{make_file.__name__[-4:]}", make_file()).endswith(
        f"North\n{header}\nLeeds | Sales | 1 | 2 | 3 | 4\nLeeds | Legal | closed | closed | 7 | 8\n\n"
        f"South\n{header}\nBath | Sales | 5 | 6 | 7 | 8"
    )


@given(
    st.lists(st.lists(st.sampled_from(["", "", "a", "b", "$", "12", "2024"]), max_size=5), max_size=8),
    st.lists(
        st.builds(Span, st.integers(0, 8), st.integers(0, 5), st.just(1), st.integers(1, 5)), max_size=5
    ),
)
def test_parse_grid_with_spans_loses_no_text(grid, spans):
    words = " ".join(map(get_block_text, parse_grid(grid, spans))).replace("|", "").split()
    assert set(words) == {cell for row in grid for cell in row if cell}


def test_html_currency_column_joins_its_number(read_text):
    source = "<table><tr><td><td colspan=2>2023<tr><td>Sales<td>$<td>90<tr><td>Costs<td colspan=2>40</table>"
    assert read_text("a.html", source) == "| 2023\nSales | $ 90\nCosts | 40"


@pytest.mark.parametrize(
    "template",
    [
        "<table><caption>{caption}</caption>{rows}</table>",
        "<p>{caption}</p><table>{rows}</table>",
        "<table>{rows}</table><p>{caption}</p>",
    ],
)
def test_each_html_table_passage_repeats_its_own_caption(read_passages, template):
    def make_table(site):
        rows = "".join(f"<tr><td>{site} unit {number}<td>{number}" for number in range(80))
        return template.format(caption=f"Table 1: {site} rents", rows=f"<tr><td>Unit<td>Rent{rows}")

    passages = read_passages("a.html", make_table("Dock") + make_table("Yard"))
    for site in ("Dock", "Yard"):
        texts = [passage.text for passage in passages if f"{site} unit" in passage.text]
        assert len(texts) > 1
        assert all(f"Table 1: {site} rents\nUnit | Rent\n{site}" in text for text in texts)


def test_wide_row_repeats_caption(read_passages):
    rows = [["In euros"], ["Tenant", *(f"month {n}" for n in range(200))], ["Mill", *range(1000, 1200)]]
    assert read_passages("a.csv", format_csv(rows))[-1].text.startswith("In euros\nTenant: Mill\n")


def test_html_statement_keeps_years_above_group_label(read_passages):
    source = (
        "<title>report-10k.htm</title><table><tr><td><td colspan=2>2021<td><td colspan=2>2020<td>"
        "<tr><td>Operating activities:<tr><td>Net income<td>$<td>21<td><td>$<td>(22<td>)"
        "<tr><td>Tax<td><td>(3<td>)<td><td>4<td></table>"
    )
    (passage,) = read_passages("a.html", source)
    assert passage.text == "| 2021 | 2020\nOperating activities:\nNet income | $ 21 | $ (22)\nTax | (3) | 4"
    assert passage.title == ""
