"""Read CSV and Excel sheets as people save them."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from agentreach.protocol.documents import MAX_FILE_BYTES, read_text
from agentreach.protocol.errors import BadInput

EXCEL_SUFFIXES = (".xlsx", ".xlsm")
SHEET_SUFFIXES = (".csv", ".tsv", *EXCEL_SUFFIXES)
MOST_ROWS_ABOVE_HEADER = 50

_Lines = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class SheetRow:
    line: int
    """Where the row starts in the file, from 1."""
    cells: dict[str, str]
    """Text by column name, with every named column. An empty cell is empty text."""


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
    for lines in _worksheets(path) if is_excel else _csv_readings(path):
        try:
            found = _find_header(lines, wanted)
        except BadInput as error:
            problem = error  # It may only be that the separator is another.
            continue
        if found:
            return _rows(path, *found, lines)
    raise problem


def _find_header(lines: _Lines, wanted: list[list[str]]) -> tuple[int, list[str]] | None:
    for line, titles in islice(lines, MOST_ROWS_ABOVE_HEADER):
        header = [column_name(title) for title in titles]
        if all(any(column_name(name) in header for name in names) for names in wanted):
            return line, header
    return None


def _rows(path: Path, header_line: int, header: list[str], lines: _Lines) -> list[SheetRow]:
    named = list(filter(None, header))
    if twice := next((name for name in named if named.count(name) > 1), None):
        raise BadInput(f"{path}, line {header_line}: the column {twice!r} is given twice")
    rows = []
    for line, texts in lines:
        if any(texts[len(header) :]):
            raise BadInput(
                f"{path}, line {line}: has more cells than the header; "
                "put quotes around a cell that holds the separator"
            )
        # Sheets that were joined together repeat their header.
        if any(texts) and [column_name(text[:200]) for text in texts] != header:
            cells = dict(zip(header, texts, strict=False))
            rows.append(SheetRow(line, {name: cells.get(name, "") for name in named}))
    return rows


def _csv_readings(path: Path) -> Iterator[_Lines]:
    """The file as each separator would split it. The one that reveals the header is right."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise BadInput(f"{path}: save it as .xlsx or as CSV")
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    for separator in ",;\t|":
        yield _csv_lines(path, text, separator)


def _csv_lines(path: Path, text: str, separator: str) -> _Lines:
    # The reader hands back a quote that is never closed as one long cell, which swallows this.
    end = "\0end"
    reader = csv.reader(io.StringIO(f"{text}\n{end}"), delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if cells == [end]:
            return
        if cells and cells[-1].endswith(end):
            raise BadInput(f"{path}, line {line}: a quote is never closed")
        yield line, [cell.strip() for cell in cells]
        line = reader.line_num + 1


def _worksheets(path: Path) -> Iterator[_Lines]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                raise BadInput(f"{path}: is over {MAX_FILE_BYTES >> 20} MB unpacked; split it")
        with path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs state them wrongly.
                rows = [[_text(value) for value in row] for row in sheet.values]
                yield enumerate(rows, start=1)
    except BadInput:
        raise
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise BadInput(f"{path}: is not an Excel workbook: {error}") from None


def _text(value: Any) -> str:
    """A cell as CSV would hold it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else str(value).strip()
