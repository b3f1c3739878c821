"""Checking the program that SQLite has compiled, as `EXPLAIN` lists it.

The authorizer is not asked about the columns of `JOIN ... USING` or `NATURAL JOIN`, nor about the rows that
`INSERT INTO a SELECT * FROM b` copies whole. The program hides nothing. Each table that it reads is opened by its root
page, and each column by its position. Since the authorizer has turned every secret that it saw into NULL, a secret that
the program still reads is one that it did not see. In `users JOIN guesses USING (pin)` that is a `Column` instruction
on the cursor of `users`, or a seek in an index of `pin`.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from signoff.persistence.statements import quote
from signoff.toolkits.sql import rules
from signoff.toolkits.sql.sqlite.catalogue import Catalogue, Place, fold

_OPENS = ("OpenRead", "ReopenIdx", "OpenWrite")
_COMPARES_KEY = {
    *("SeekGE", "SeekGT", "SeekLE", "SeekLT", "IdxGE", "IdxGT", "IdxLE", "IdxLT"),
    *("Found", "NotFound", "NoConflict", "IfNoHope"),
}
_READS_ROWID = {"Rowid", "IdxRowid", "SeekRowid", "NotExists"}
_ROWID = -1
_READS_FIELD = {"Column", "RowData", "RowCell", *_COMPARES_KEY, *_READS_ROWID}
_ON_A_BTREE = {*_OPENS, *_READS_FIELD, "Rewind", "Last"}
_ONLY_LOADS = {"Column", "Rowid", "IdxRowid", "Null", "RealAffinity"}


class Instruction(NamedTuple):
    opcode: str
    p1: int
    p2: int
    p3: int
    p4: Any


class Step(NamedTuple):
    """An instruction on the cursor of a table or an index."""

    instruction: Instruction
    btree: str
    """The table or the index."""
    table: str
    is_writing: bool


def main_program(explained: Iterable[Sequence[Any]]) -> list[Instruction]:
    """The statement's own instructions. Those of its triggers and cascades follow, each numbered from 0 again."""
    program: list[Instruction] = []
    for row in explained:
        if row[0] != len(program):
            break
        program.append(Instruction._make(row[1:6]))
    return program


def check_plan(catalogue: Catalogue, program: list[Instruction], *, write: bool) -> None:
    """Refuse a program that opens a table out of reach, or reads a secret."""
    for step in program:
        if step.opcode in _OPENS:
            table = _opened(catalogue, step)[1]
            if not (catalogue.is_within_reach(table) or (write and table == "sqlite_sequence")):
                raise rules.out_of_reach(table)
    for table, column in _read_by(catalogue, program):
        if fold(column) in catalogue.secret_columns(table):
            raise rules.secret_used(f"{table}.{column}")
    opened = {step.p4 for step in program if step.opcode == "VOpen"}
    if opened and not opened <= _virtual_tables_within_reach(catalogue):
        raise rules.out_of_reach("That virtual table")


def computed_columns(catalogue: Catalogue, program: list[Instruction], named: set[Place]) -> set[Place]:
    """The columns that a program does more with than put in its result, of those that it reads or that are `named`."""
    outputs = set()
    for end in [at for at, step in enumerate(program) if step.opcode == "ResultRow"]:
        results = range(program[end].p1, program[end].p1 + program[end].p2)
        loads = takewhile(lambda at: program[at].opcode in _ONLY_LOADS, range(end - 1, -1, -1))
        outputs |= {at for at in loads if program[at].opcode == "Column" and program[at].p3 in results}
    rest = [step for at, step in enumerate(program) if step.opcode in _ON_A_BTREE and at not in outputs]
    # The program does not show what a virtual table reads, nor what is in an index's expression or its condition.
    opened = {_opened(catalogue, step) for step in rest if step.opcode in _OPENS}
    unclear = {table for btree, table in opened if btree != table and _has_logic(catalogue, btree, table)}
    unclear |= {table for table, _ in named if (e := catalogue.entries.get(fold(table))) and e.kind == "virtual"}
    return {*_read_by(catalogue, rest), *(place for place in named if place[0] in unclear)}


def btree_steps(catalogue: Catalogue, program: list[Instruction]) -> Iterator[Step]:
    """The instructions that read from a table or an index, or begin to go through one."""
    cursors: dict[int, tuple[str, str, bool]] = {}
    for step in [step for step in program if step.opcode in _ON_A_BTREE]:
        if step.opcode in _OPENS:
            cursors[step.p1] = *_opened(catalogue, step), step.opcode == "OpenWrite"
        elif cursor := cursors.get(step.p2 if step.opcode == "RowCell" else step.p1):
            yield Step(step, *cursor)


def _opened(catalogue: Catalogue, step: Instruction) -> tuple[str, str]:
    return catalogue.pages.get(step.p2, ("", "sqlite_master")) if step.p3 == 0 else ("", "temp")


def _has_logic(catalogue: Catalogue, index: str, table: str) -> bool:
    partial = "SELECT 1 FROM pragma_index_list(?) WHERE name = ? AND partial"
    return catalogue.has_expression(index) or bool(catalogue.sql.execute(partial, (table, index)).fetchall())


def _read_by(catalogue: Catalogue, program: list[Instruction]) -> Iterator[Place]:
    for step, btree, table, is_writing in btree_steps(catalogue, program):
        # A write reads the whole of each row that it changes, only to store it again.
        if step.opcode in _READS_FIELD and not is_writing:
            rowid = _ROWID, (catalogue.rowid_column(table), True)
            fields = [rowid, *enumerate(catalogue.stored_columns(btree, table))]
            yield from ((table, name) for at, (name, is_key) in fields if name and _reads(step, at, is_key))


def _reads(step: Instruction, position: int, is_key: bool) -> bool:
    if step.opcode in ("RowData", "RowCell"):
        return True
    if position == _ROWID:
        return step.opcode in _READS_ROWID or step.opcode in _COMPARES_KEY
    if step.opcode in _COMPARES_KEY:
        compared = int(step.p4 or 0)  # how many columns, or 0 for the whole key
        return position < compared if compared else is_key
    return step.opcode == "Column" and step.p2 == position


def _virtual_tables_within_reach(catalogue: Catalogue) -> set[str]:
    """A program knows a virtual table only by its address in memory, so each allowed one is compiled to learn that."""
    virtual = [entry.name for entry in catalogue.entries.values() if entry.kind == "virtual"]
    sources = [quote(name) for name in virtual if catalogue.is_within_reach(name)]
    sources += [f"{name}('[]')" for name in ("json_each", "json_tree") if name not in catalogue.entries]
    addresses: set[str] = set()
    for source in sources:
        with suppress(sqlite3.OperationalError):  # this build of SQLite lacks the module
            program = main_program(catalogue.sql.execute(f"EXPLAIN SELECT * FROM {source}").fetchall())
            addresses.update(step.p4 for step in program if step.opcode == "VOpen")
    return addresses
