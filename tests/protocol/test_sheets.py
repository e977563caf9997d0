import csv
import io
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.protocol.errors import BadInput
from agentreach.protocol.sheets import read_sheet

ROWS = [{"case_id": "0042", "request": "Hi, 你好"}, {"case_id": "b", "request": ""}]


def read(tmp_path, text, required=("case_id", "request")):
    (path := tmp_path / "sheet.csv").write_bytes(text.encode())
    return read_sheet(path, required)


@pytest.mark.parametrize(
    "text",
    [
        'case_id,request\n0042,"Hi, 你好"\nb,\n',
        "\ufeffCase ID;Request\r\n0042;Hi, 你好\r\n;\r\nb\r\n",
        "sep=\t\nMy cases, March\n\nCASE-ID\t request \t\n0042\tHi, 你好\t\n\nb\t\t",
        'case_id, request\r0042, "Hi, 你好"\rcase_id,request\rb,',
    ],
)
def test_sheets_as_people_save_them_read_alike(tmp_path, text):
    assert [row.cells for row in read(tmp_path, text)] == ROWS


def test_a_row_knows_the_line_where_it_starts(tmp_path):
    rows = read(tmp_path, 'Title\ncase_id,request\na,"two\nlines"\n\nb,x\n')
    assert [(row.line, row.cells["request"]) for row in rows] == [(3, "two\nlines"), (6, "x")]


def test_a_column_may_go_by_several_names(tmp_path):
    assert read(tmp_path, "Prompt\nHi", [("request", "prompt")])[0].cells == {"prompt": "Hi"}


def test_one_column_keeps_its_commas_or_says_why_not(tmp_path):
    with pytest.raises(BadInput, match="line 2: has more cells than the header"):
        read(tmp_path, "request\nHi, there\n", ["request"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,text\n1,2\n", "no row names the columns that are needed: case_id; request"),
        ("case_id,request,Request\n", "line 1: the column 'request' is given twice"),
        ('case_id,request\na,"open\nb,x\n', "line 2: a quote is never closed"),
    ],
)
def test_a_bad_sheet_names_the_place_and_the_cause(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text)


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Cases")
    for row in [["March"], [], ["Case ID", "Request"], [7.0, datetime(2025, 3, 1)], ["b", True]]:
        sheet.append(row)
    book.save(path := tmp_path / "cases.xlsx")
    rows = read_sheet(path, ["case_id"])
    assert [(row.line, *row.cells.values()) for row in rows] == [
        (4, "7", "2025-03-01"),
        (5, "b", "true"),
    ]


def test_a_file_that_only_has_the_name_of_a_workbook_is_refused(tmp_path):
    (path := tmp_path / "cases.xlsx").write_text("case_id\n1")
    with pytest.raises(BadInput, match="is not an Excel workbook"):
        read_sheet(path, ["case_id"])


cell = st.text('ab ,;"\n|你', max_size=8).map(str.strip)


@given(st.lists(st.tuples(cell.filter(bool), cell), max_size=5), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path, rows, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(
        [("case_id", "request"), *rows]
    )
    try:
        assert [tuple(row.cells.values()) for row in read(tmp_path, text.getvalue())] == rows
    except BadInput as error:
        # Such a cell cannot always be told from rows that a stray quote joined.
        if "a quote joins" not in str(error) or not any("\n" in "".join(row) for row in rows):
            raise


def workbook(tmp_path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    return path


def test_tables_on_several_sheets_are_refused(tmp_path):
    table = [["request"], ["Hi"]]
    with pytest.raises(BadInput, match="the sheets 'May', 'June'"):
        read_sheet(workbook(tmp_path, May=table, June=table), ["request"])
    path = workbook(tmp_path, Template=table[:1], May=table, Totals=[["=1+1"]])
    assert len(read_sheet(path, ["request"])) == 1


def test_a_cell_merged_down_rows_belongs_to_each(tmp_path):
    table = [["Cases"], ["request", "tags"], ["a", "critical"], ["b"], ["c"]]
    book = openpyxl.load_workbook(path := workbook(tmp_path, May=table))
    for cells in ("A1:B1", "B3:B4"):
        book["May"].merge_cells(cells)
    book.save(path)
    assert [row.cells["tags"] for row in read_sheet(path, ["request"])] == ["critical"] * 2 + [""]


def test_a_small_file_cannot_stand_for_a_huge_table(tmp_path):
    with pytest.raises(BadInput, match="over 5,000,000 cells"):
        read(tmp_path, ",".join(map(str, range(50_000))) + "\nx" * 50_000, ["0"])


def test_a_formula_that_was_never_computed_is_refused(tmp_path):
    with pytest.raises(BadInput, match="cell May!B2: the formula has no saved value"):
        read_sheet(workbook(tmp_path, May=[["request", "equals"], ["Hi", "=1+1"]]), ["request"])


@pytest.mark.parametrize("rows", ['a,"Hi\nb,Yo\nc,a 5" nail\n', 'a,"Hi\n\nb,"Yo, you"\nc,Bye\n'])
def test_a_stray_quote_does_not_swallow_rows(tmp_path, rows):
    with pytest.raises(BadInput, match="line 2: a quote joins the rows up to line 4"):
        read(tmp_path, f"case_id,request\n{rows}")
