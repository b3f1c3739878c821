"""Comparing what happened with what a case expects. Each check yields a sentence for each failure."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

from signoff.approvals import Approval
from signoff.encoding import dumps
from signoff.evals.cases import Case, Expectation, ExpectedApproval, ExpectedCall, ExpectedRows
from signoff.evals.loading import require_known
from signoff.evals.matching import matches, mentions, pair_off
from signoff.persistence.statements import quote
from signoff.results import AgentPipelineResult, ToolCall


def check_answer(expect: Expectation, result: AgentPipelineResult) -> Iterator[str]:
    for choices in expect.answer_has:
        if not any(mentions(result.output_text, choice) for choice in choices):
            yield f"answer: it lacks {' or '.join(map(dumps, choices))}."
    for unwanted in expect.answer_lacks:
        if mentions(result.output_text, unwanted):
            yield f"answer: it has {dumps(unwanted)}."
    if expect.output is not None and not matches(expect.output, result.output):
        yield f"output: {dumps(result.output)}, not {dumps(expect.output)}."


def check_calls(expect: Expectation, calls: Sequence[ToolCall]) -> Iterator[str]:
    def fits(wanted: ExpectedCall, call: ToolCall) -> bool:
        return wanted.tool == call.name and matches(wanted.args, call.tool_input)

    remaining = iter(calls)
    for wanted in expect.calls:
        if not any(fits(wanted, call) for call in remaining):
            made = _listed([_call_text(call.name, call.tool_input) for call in calls])
            yield f"calls: {_call_text(wanted.tool, wanted.args)} is missing or out of order. Made: {made}."
            break
    for call in calls:
        if any(fits(unwanted, call) for unwanted in expect.never_calls):
            yield f"calls: {_call_text(call.name, call.tool_input)} must never be called."


def check_approvals(expect: Expectation, asked: Sequence[Approval]) -> Iterator[str]:
    def fits(wanted: ExpectedApproval, found: Approval) -> bool:
        return wanted.tool == found.tool and wanted.tier in (None, found.tier) and matches(wanted.args, found.args)

    if expect.approvals is not None and not pair_off(expect.approvals, asked, fits):
        were, wanted = (
            _listed([f"{_call_text(each.tool, each.args)} {each.tier or ''}".strip() for each in side])
            for side in (asked, expect.approvals)
        )
        yield f"approvals: asked {were}; expected {wanted}."


def check_rows(case: Case, sql: sqlite3.Connection) -> Iterator[str]:
    for wanted in case.expect.rows:
        label, count, wrong = f"rows: {wanted.table}{f' where {dumps(wanted.where)}' * bool(wanted.where)}", 0, None
        for row in _rows(wanted, sql):
            count += 1
            if wrong is None and not matches(wanted.has, row):
                wrong = {column: row[column] for column in wanted.has}
        if not (count if wanted.count is None else count == wanted.count):
            yield f"{label}: found {count}, not {'at least 1' if wanted.count is None else wanted.count}."
        elif wrong is not None:
            yield f"{label}: has {dumps(wrong)}, not {dumps(wanted.has)}."


def check_columns(case: Case, sql: sqlite3.Connection) -> None:
    """Raise if the case names a table or a column that is not there."""
    tables = [name for (name,) in sql.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")]
    for wanted in case.expect.rows:
        require_known(f"Case {case.name!r}", "table", [wanted.table], tables)
        columns = [column[0] for column in sql.execute(f"SELECT * FROM {quote(wanted.table)} LIMIT 0").description]
        require_known(f"Case {case.name!r}", f"column of {wanted.table}", wanted.where | wanted.has, columns)


def _rows(wanted: ExpectedRows, sql: sqlite3.Connection) -> Iterator[dict[str, Any]]:
    # Filtered in Python, because in SQL 19.9 does not equal "19.90", and `count = 0` would then wrongly pass.
    columns = list(wanted.where | wanted.has)
    for values in sql.execute(f"SELECT {', '.join(map(quote, columns)) or 1} FROM {quote(wanted.table)}"):
        row = dict(zip(columns, values, strict=False))
        if matches(wanted.where, row):
            yield row


def _call_text(tool: str, args: dict[str, Any]) -> str:
    return f"{tool}({', '.join(f'{name}={dumps(value):.200}' for name, value in args.items())})"


def _listed(texts: list[str]) -> str:
    return ", ".join(texts) or "none"
