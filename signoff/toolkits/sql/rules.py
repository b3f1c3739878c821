"""What a statement may not reach, on either database, and the words in which it is refused."""

from signoff.secrets import Secrets, is_level_table
from signoff.tools.failures import ReportedFailure

ONE_STATEMENT = "Send exactly one SELECT, INSERT, UPDATE or DELETE statement. No other kind is allowed."
ONLY_READS = "query_sql only reads. To change rows, call execute_sql."
ONLY_WRITES = "execute_sql only changes rows. To read, call query_sql."
TOO_DEEP = "The statement is nested too deeply to be checked. Write it more simply."
LOOK_UP = "list_tables and describe_table show the tables and their columns."


class StatementError(ReportedFailure):
    """A statement was refused or has failed. The message is for the model."""


class UnknownNameError(StatementError):
    """A statement names a table or a column that does not exist."""


def is_secret_column(secrets: Secrets, table: str, column: str) -> bool:
    # A level's URL may hold a key, and whoever changes it is sent the key.
    return secrets.has_column(table, column) or (column.lower() == "base_url" and is_level_table(table))


def secret_used(column: str) -> StatementError:
    return StatementError(
        f"{column} is secret. A query may select it plainly, and gets it masked. It cannot be compared, sorted, "
        "computed with, copied, set or returned by a write. Name the other columns that you need."
    )


def out_of_reach(table: str) -> StatementError:
    return StatementError(f"{table} is out of reach. {LOOK_UP}")


def function_refused(name: str) -> StatementError:
    return StatementError(f"The function {name} is not allowed. Use built-in functions that only compute a value.")


def timed_out(seconds: float) -> StatementError:
    return StatementError(f"The query was stopped after {seconds:g} seconds. Narrow it with WHERE, or check its joins.")
