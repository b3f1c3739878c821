"""Each part's history, and the one function that runs it. This is imported only when there is something to migrate.

The module of a part has `STEPS`, a list of functions that take an `Operations`. A part that may take over tables
which exist, such as the SDK's, also has `adopt`. That runs before any step: it raises if those tables are the user's
own, and returns whether it will alter any.
"""

from collections.abc import Callable, Collection
from importlib import import_module

from signoff.errors import DatabaseOpenError
from signoff.persistence.migrations import released
from signoff.persistence.migrations.operations import Operations, key
from signoff.persistence.parts import PARTS, RELEASED_FORMAT, VERSION_TABLE, in_order, versions_in


def migrate(
    op: Operations,
    wanted: Collection[str],
    where: str,
    driver_error: type[Exception],
    back_up: Callable[[], object] = lambda: None,
) -> None:
    """Install the wanted parts and bring the others up to date, in the caller's transaction.

    The caller keeps other processes out. `back_up` is called first if a table that exists is about to change.
    """
    try:
        _migrate(op, wanted, where, back_up)
    except driver_error as error:
        if getattr(error, "sqlstate", None) == "42501":
            hint = "Let this role create tables and functions in its schema, or install once as a role that may."
        elif "already" in str(error):
            hint = "If that is yours, rename it, or give signoff a database of its own."
        else:
            hint = None
        cause = str(error).partition("\n")[0]
        raise DatabaseOpenError(
            f"Cannot make signoff's tables in {where}: {cause}. Nothing was changed.", hint=hint
        ) from None


def _migrate(op: Operations, wanted: Collection[str], where: str, back_up: Callable[[], object]) -> None:
    present = op.tables()
    rows = op.values(f"SELECT version_num FROM {VERSION_TABLE}") if VERSION_TABLE in present else []
    was_released = rows == [RELEASED_FORMAT]
    versions = released.versions(present) if was_released else versions_in(rows, where)
    parts = in_order([*versions, *(["checkpoints"] if was_released else []), *wanted])
    modules = {name: import_module(f"{__name__}.{name}") for name in parts}
    new = [name for name in parts if name not in versions]
    upgrading = was_released or any(number < PARTS[name].version for name, number in versions.items())
    if not new and not upgrading:
        return

    if taken := [table for name in new for table in PARTS[name].tables if table in present]:
        raise DatabaseOpenError(
            f"{where} has a table that signoff did not make, with a name that it needs: {', '.join(taken)}. "
            "Nothing was changed.",
            hint="Rename that table, or give signoff a database of its own.",
        )
    adopting = [modules[name].adopt(op) for name in new if hasattr(modules[name], "adopt")]
    if upgrading or any(adopting):
        back_up()

    if VERSION_TABLE not in present:
        op.create_table(VERSION_TABLE, *key("version_num", "VARCHAR(32)"), rowid=False)
    if was_released:
        released.upgrade(op, present)
        versions["checkpoints"] = 1
    for name in parts:
        for step in modules[name].STEPS[versions.get(name, 0) :]:
            step(op)
    op.execute(f"DELETE FROM {VERSION_TABLE}")
    op.insert(VERSION_TABLE, [{"version_num": f"{name}.{PARTS[name].version:04}"} for name in parts])
    if not op.sqlite:
        from signoff.persistence.postgres import triggers

        if upgrading or not rows:
            triggers.create_functions(op)
        triggers.protect(op, [VERSION_TABLE, *(table for name in parts for table in PARTS[name].tables)])
