"""Excel workbooks, through openpyxl's streaming modes."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from copy import copy
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from signoff.crm.files.csv_files import json_text
from signoff.crm.files.formats import plain_name
from signoff.crm.files.header import HEADER_WITHIN, Columns
from signoff.crm.files.layout import BadRow, Record
from signoff.crm.managers.shape import Shape
from signoff.errors import InvalidInputError, LimitExceededError, install_hint
from signoff.spreadsheets import escape

try:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.escape import unescape
except ImportError as error:
    raise InvalidInputError("xlsx files need openpyxl.", hint=install_hint("xlsx")) from error

MAX_ROWS = 1_048_575
_MAX_CELL_CHARS = 32_767
_EXACT_BELOW = 10**15
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def read(path: Path, columns: Columns, sheet: str | None, progress: Callable[[int, int], None]) -> Iterator[Record]:
    try:
        with ExitStack() as stack:

            def load(*, results: bool) -> Any:
                return stack.enter_context(closing(openpyxl.load_workbook(path, read_only=True, data_only=results)))

            chosen = _choose(load(results=False), columns, sheet)
            size, top = chosen.max_row or 0, _top(chosen)
            at = max(range(len(top)), key=lambda at: columns.score(top[at]))
            rows = _rows(chosen, lambda: load(results=True)[chosen.title], at + 1, len(top[at]))
            for record in columns.records(top[at], at + 1, rows):
                progress(record.number, max(size, record.number))
                yield record
    except (zipfile.BadZipFile, ParseError, KeyError) as error:
        raise InvalidInputError(
            f"It is not an xlsx workbook, or is damaged ({error}).", hint="Save it again as .xlsx, with no password."
        ) from None


def _choose(book: Any, columns: Columns, title: str | None) -> Any:
    table = plain_name(columns.shape.table.name)
    if title is not None:
        sheets = [sheet for sheet in book.worksheets if sheet.title == title]
        if not sheets:
            raise InvalidInputError(f"It has no sheet {title!r}.", hint=f"Use one of {book.sheetnames}.")
    else:
        sheets = [
            sheet for sheet in book.worksheets if plain_name(sheet.title) in (table, f"{table}s")
        ] or book.worksheets
    sheets = [sheet for sheet in sheets if any(map(columns.score, _top(sheet)))]
    if not sheets:
        raise columns.no_header()
    if len(sheets) > 1:
        titles = [sheet.title for sheet in sheets]
        raise InvalidInputError(f"Any of the sheets {titles} could be meant.", hint="Pass --sheet.")
    return sheets[0]


def _top(sheet: Any) -> list[list[str]]:
    rows = islice(_cells(sheet), HEADER_WITHIN)
    return [["" if cell.value is None else str(cell.value) for cell in row] for row in rows]


def _cells(sheet: Any) -> Iterator[Any]:
    # The size that a sheet states for itself is often wrong, and openpyxl would stop there.
    unsized = copy(sheet)
    unsized.reset_dimensions()
    yield from unsized.iter_rows()


def _rows(sheet: Any, load_results: Callable[[], Any], header: int, width: int) -> Iterator[tuple[int, list[str]]]:
    results = None
    for number, cells in islice(enumerate(_cells(sheet), 1), header, None):
        formulas = [at for at, cell in enumerate(cells) if cell.data_type == "f"]
        if formulas:
            # openpyxl gives formulas or results, so both are read. Results alone show a missing one as a blank.
            results = results or enumerate(_cells(load_results()), 1)
            cells = next(row for at, row in results if at == number)
            for at in formulas:
                if cells[at].value is None and cells[at].data_type == "n":
                    raise BadRow(number, f"Cell {at + 1} is a formula with no result. Open and save the file in Excel.")
        texts = [_text(cell, number) for cell in cells]
        yield number, texts + [""] * (width - len(texts))


def _text(cell: Any, number: int) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        raise BadRow(number, f"Cell {cell.coordinate} holds the error {value}. Correct or clear it.")
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
        return str(value).removesuffix(" 00:00:00")
    if abs(value) >= _EXACT_BELOW:
        raise BadRow(number, f"Cell {cell.coordinate} is a number past Excel's 15 digits. Enter it again as text.")
    # A format such as 00000 is how a postcode keeps its leading zeros.
    return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)


def write(path: Path, shape: Shape, rows: Iterable[Sequence[Any]]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(shape.table.name)
    try:
        sheet.append(shape.names)
        for row in rows:
            sheet.append([_cell(sheet, shape, row, at) for at in range(len(row))])
    finally:
        book.save(path)  # saving also removes openpyxl's temporary file


def _cell(sheet: Any, shape: Shape, row: Sequence[Any], at: int) -> Any:
    name, value = shape.names[at], row[at]
    if value is None:
        return None
    if name in shape.json:
        text = json_text(value)
    elif isinstance(value, str):
        text = escape(value, typed=True)
    elif isinstance(value, date | float) or abs(value) >= _EXACT_BELOW:
        text = str(value)  # Excel has no zones, no microseconds, no days before 1900 and only 15 digits
    else:
        return value
    text = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(text) > _MAX_CELL_CHARS:
        raise LimitExceededError(
            f"The {name} of {shape.table.name} {row[0]!r} is longer than the {_MAX_CELL_CHARS} characters of a cell.",
            hint="Export to .jsonl or .csv.",
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"
    if text.startswith(("=", "+", "-", "@")):
        cell.quotePrefix = True  # so that it stays text when someone edits it
    return cell
