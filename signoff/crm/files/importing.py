"""Reading a file into a table: every row or none."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from signoff.crm import search
from signoff.crm.files import csv_files, jsonl_files
from signoff.crm.files.claims import Claims, row_digest
from signoff.crm.files.dates import DateOrder
from signoff.crm.files.formats import find_table, format_of
from signoff.crm.files.header import Columns
from signoff.crm.files.layout import EXTRA, BadRow, Record, with_extra
from signoff.crm.managers.bulk import Bulk, Counts
from signoff.crm.managers.settings import stored_shape
from signoff.crm.managers.store import Store
from signoff.crm.models import Customer
from signoff.errors import InvalidInputError
from signoff.persistence.copy import Progress
from signoff.persistence.database import Location
from signoff.persistence.tool_session import database_in_use, session_for


def import_table(
    table: str,
    file: str | os.PathLike[str],
    database: Location = None,
    *,
    columns: Mapping[str, str | None] | None = None,
    rest_to_extra: bool = False,
    date_order: DateOrder | None = None,
    encoding: str = "utf-8-sig",
    sheet: str | None = None,
    progress: Progress | None = None,
) -> Counts:
    """Upsert a file's rows in one transaction. Only the columns that the file has are changed.

    `columns` maps a heading to a column, to a key of `extra` as `"extra.email"`, or to `None` to skip it. Headings that
    map to one text column are joined, in the order given. `rest_to_extra` keeps all other headings in `extra`.
    `date_order` settles dates such as 01/02/2026.
    """
    if date_order not in (None, "dmy", "mdy"):
        raise InvalidInputError(f"Unknown date order {date_order!r}.", hint="Use 'dmy' or 'mdy'.")
    path, shape, report = Path(file).expanduser(), find_table(table), progress or (lambda *_: None)
    unit = "row" if format_of(path) == "xlsx" else "line"
    if not path.is_file():
        raise InvalidInputError(f"There is no file {path}.", hint="Check the path.")
    opened = database_in_use(database)
    shape = stored_shape(opened, shape)
    mapping = Columns(shape, columns or {}, date_order, rest_to_extra=rest_to_extra)
    records = _records(path, mapping, encoding, sheet, partial(report, "Importing"))
    try:
        with closing(records), session_for(opened, write=True) as session:
            counts = _upsert(Store(shape, session.connection(), write=True), records, unit)
    except InvalidInputError as error:
        where = f"{path.name}, {unit} {error.number}" if isinstance(error, BadRow) else path.name
        raise InvalidInputError(f"{where}: {error}", hint="Nothing was imported.") from None
    if corpus := search.CORPORA.get(shape.table.name):
        search.catch_up(opened, corpus, progress=partial(report, "Indexing"))  # or the next search would pay for it
    return counts


def _records(
    path: Path, columns: Columns, encoding: str, sheet: str | None, progress: Callable[[int, int], None]
) -> Generator[Record, None, None]:
    if format_of(path) == "xlsx":
        from signoff.crm.files import xlsx_files

        yield from xlsx_files.read(path, columns, sheet, progress)
        return
    read = csv_files.read if format_of(path) == "csv" else jsonl_files.read
    size = path.stat().st_size
    try:
        file = path.open(encoding=encoding, newline="")
    except (LookupError, OSError) as error:
        raise InvalidInputError(f"Cannot open it: {error}.") from None
    with file:
        try:
            for count, record in enumerate(read(file, columns)):
                yield record
                if not count % 1000:
                    progress(os.lseek(file.fileno(), 0, os.SEEK_CUR), size)
        except UnicodeError:
            raise InvalidInputError(
                f"It is not {encoding.removesuffix('-sig')} text.",
                hint="Save it as UTF-8, or pass its --encoding, such as gb18030, cp1252 or utf-16.",
            ) from None
    progress(size, size)


def _upsert(store: Store, records: Iterator[Record], unit: str) -> Counts:
    bulk, shape = Bulk(store), store.shape
    fields = shape.model.model_fields
    defaulted = [n for n in shape.names if not fields[n].is_required() and fields[n].default is not None]
    with closing(Claims(store)) as claims:
        for record in records:
            number, values = record.number, record.values
            for name in defaulted:
                if name in values and values[name] is None:
                    del values[name]  # these cannot be empty, so a blank means "as it is, or the default"
            try:
                if record.extra:
                    values[EXTRA] = with_extra(shape, record, store.get(values.get(shape.key)))
                if values.get(shape.key) is not None or not shape.generates_keys:
                    _upsert_by(shape.key, record, bulk, claims, unit)
                elif shape.natural_key and values.get(shape.natural_key) is not None:
                    _upsert_by(shape.natural_key, record, bulk, claims, unit)
                elif shape.model is Customer:  # two people may be equal in every field, unlike two accounts
                    row = row_digest(record.cells)
                    claims.claim(bulk.upsert(values, partial(claims.match, row)), number, row)
                else:
                    bulk.upsert(values)
            except InvalidInputError as error:
                raise BadRow(number, str(error)) from None
    return bulk.counts


def _upsert_by(name: str, record: Record, bulk: Bulk, claims: Claims, unit: str) -> None:
    """Upsert a row that has a value in the unique column `name`. Refuse it if it overwrites an earlier row."""
    updated = bulk.counts.updated
    key = bulk.upsert(record.values)
    if claims.claim(key, record.number):
        return
    first, had_no_key = claims.holder(key)
    if had_no_key:
        raise InvalidInputError(
            f"{name} {key} has just been matched to {unit} {first}, which has none.",
            hint=f"Put the rows with no {name} last.",
        )
    if bulk.counts.updated > updated:
        fault = f"{name} {record.values.get(name, key)!r} is on {unit} {first} too, with other values."
        raise InvalidInputError(fault, hint="Keep one.")
