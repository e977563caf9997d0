"""Read CSV and Excel sheets as people save them."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

lazy import openpyxl
lazy from openpyxl.utils import range_boundaries

from agentreach.protocol.documents import MAX_FILE_BYTES, read_text
from agentreach.protocol.errors import BadInput

EXCEL_SUFFIXES = (".xlsx", ".xlsm")
SHEET_SUFFIXES = (".csv", ".tsv", *EXCEL_SUFFIXES)
MOST_ROWS_ABOVE_HEADER = 50
MOST_CELLS = 5_000_000
"""Empty ones count too, since a small file can have very many of them."""

_Lines = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class SheetRow:
    line: int
    """Where the row starts in the file, from 1."""
    cells: dict[str, str]
    """Text by column name, with every named column. An empty cell is empty text."""


class _Uncomputed(str):
    """In place of a formula whose value was never saved: the address of its cell."""


def column_name(title: str) -> str:
    """`Case ID `, `case-id` and `case_id` are one name."""
    return re.sub(r"[\s\-]+", "_", title.strip().lower())


def read_sheet(path: Path, required: Iterable[str | Sequence[str]]) -> list[SheetRow]:
    """The rows below the first row that names all `required` columns, less the empty ones.

    An entry of `required` may be several names, of which any will do.
    """
    wanted = [[names] if isinstance(names, str) else list(names) for names in required]
    is_excel = path.suffix.lower() in EXCEL_SUFFIXES
    columns = "; ".join(" or ".join(names) for names in wanted)
    problem = BadInput(f"{path}: no row names the columns that are needed: {columns}")
    tables: dict[str, list[SheetRow]] = {}
    for title, lines in _worksheets(path) if is_excel else _csv_readings(path):
        try:
            found = _find_header(lines, wanted)
        except BadInput as error:
            problem = error  # It may only be that the separator is another.
            continue
        if found:
            tables[title] = _rows(path, *found, lines)
            if not is_excel:
                break
    if not tables:
        raise problem
    if len(filled := [title for title, rows in tables.items() if rows]) > 1:
        raise BadInput(
            f"{path}: the sheets {', '.join(map(repr, filled))} each hold such a table; "
            "put the rows on one sheet, or keep one sheet in a file"
        )
    return max(tables.values(), key=len)


def _find_header(lines: _Lines, wanted: list[list[str]]) -> tuple[int, list[str]] | None:
    for line, titles in islice(lines, MOST_ROWS_ABOVE_HEADER):
        header = [column_name(title) for title in titles]
        if all(any(column_name(name) in header for name in names) for names in wanted):
            return line, header
    return None


def _rows(path: Path, header_line: int, header: list[str], lines: _Lines) -> list[SheetRow]:
    named = list(filter(None, header))
    if twice := next((name for name, times in Counter(named).items() if times > 1), None):
        raise BadInput(f"{path}, line {header_line}: the column {twice!r} is given twice")
    rows = []
    for line, texts in lines:
        if cell := next((text for text in texts if isinstance(text, _Uncomputed)), None):
            raise BadInput(
                f"{path}, cell {cell}: the formula has no saved value; "
                "open the workbook in a spreadsheet program and save it"
            )
        if any(texts[len(header) :]):
            raise BadInput(
                f"{path}, line {line}: has more cells than the header; "
                "put quotes around a cell that holds the separator"
            )
        # Sheets that were joined together repeat their header.
        if any(texts) and [column_name(text[:200]) for text in texts] != header:
            cells = dict(zip(header, texts, strict=False))
            rows.append(SheetRow(line, {name: cells.get(name, "") for name in named}))
            _require_few(path, len(rows) * len(named))
    return rows


def _require_few(path: Path, cells: int) -> None:
    if cells > MOST_CELLS:
        raise BadInput(f"{path}: has over {MOST_CELLS:,} cells, with the empty ones; split it")


def _csv_readings(path: Path) -> Iterator[tuple[str, _Lines]]:
    """The file as each separator would split it. The one that reveals the header is right."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise BadInput(f"{path}: save it as .xlsx or as CSV")
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    for separator in ",;\t|":
        yield separator, _csv_lines(path, text, separator)


def _csv_lines(path: Path, text: str, separator: str) -> _Lines:
    # The reader hands back a quote that is never closed as one long cell, which swallows this.
    end = "\0end"
    lines = io.StringIO(f"{text}\n{end}").readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line, width = 1, 0
    for cells in reader:
        if cells == [end]:
            return
        if cells and cells[-1].endswith(end):
            raise BadInput(f"{path}, line {line}: a quote is never closed")
        if reader.line_num > line and _are_rows(
            lines[line - 1 : reader.line_num], separator, width
        ):
            raise BadInput(
                f"{path}, line {line}: a quote joins the rows up to line {reader.line_num} into "
                "one cell; remove it or, if the cell is meant so, save the sheet as .xlsx"
            )
        width = max(width, len(cells))
        yield line, [cell.strip() for cell in cells]
        line = reader.line_num + 1


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether the lines of one record would each be a whole row, but for a quote in the first."""
    first, *others = lines
    widths = {len(next(csv.reader([line], delimiter=separator))) for line in others if line.strip()}
    return width > 1 and first.count(separator) >= width - 1 and widths == {width}


def _worksheets(path: Path) -> Iterator[tuple[str, _Lines]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                raise BadInput(f"{path}: is over {MAX_FILE_BYTES >> 20} MB unpacked; split it")
        with path.open("rb") as file:
            books = [
                openpyxl.load_workbook(file, read_only=True, data_only=d) for d in (True, False)
            ]
            for saved, typed in zip(*(book.worksheets for book in books), strict=True):
                yield saved.title, enumerate(_sheet_rows(path, saved, typed), start=1)
    except BadInput:
        raise
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}") from None
    except Exception as error:
        # A damaged file makes openpyxl and zipfile raise nearly anything.
        raise BadInput(f"{path}: is not an Excel workbook: {error}") from None


def _sheet_rows(path: Path, saved: Any, typed: Any) -> list[list[str]]:
    saved.reset_dimensions()  # Some programs state them wrongly.
    typed.reset_dimensions()
    rows, cells = [], 0
    for pair in zip(saved.iter_rows(), typed.iter_rows(), strict=True):
        _require_few(path, cells := cells + (len(pair[0]) or 1))
        rows.append(list(map(_cell_text, *pair, strict=True)))
    _fill_merged(saved, rows)
    return rows


def _fill_merged(sheet: Any, rows: list[list[str]]) -> None:
    """A cell that is merged down several rows belongs to each, but only the first holds it."""
    # openpyxl lists them only where it holds every cell in memory.
    with sheet._get_source() as source:
        ranges = re.findall(rb'<(?:\w+:)?mergeCell ref="(\w+:\w+)"', source.read())
    bounds: Any = (range_boundaries(cells.decode()) for cells in ranges)
    for column, top, _, bottom in bounds:
        first, *others = rows[top - 1 : bottom] or [[]]
        for row in filter(any, others) if column <= len(first) else ():
            row.extend([""] * (column - len(row)))
            row[column - 1] = first[column - 1]


def _cell_text(saved: Any, typed: Any) -> str:
    # A formula that came to empty text has no value either, but has the type of text.
    if typed.data_type == "f" and saved.value is None and saved.data_type != "str":
        return _Uncomputed(f"{typed.parent.title}!{typed.coordinate}")
    return _text(saved.value)


def _text(value: Any) -> str:
    """A cell as CSV would hold it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else str(value).strip()
