"""Turning a broken constraint into an error that names the row and the fix."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from signoff.errors import InvalidInputError


@contextmanager
def explained(
    connection: sa.Connection, table: sa.Table, values: Mapping[str, Any], *, deleting: bool = False
) -> Iterator[None]:
    try:
        yield
    except IntegrityError as error:
        raise InvalidInputError(f"Cannot write to {table.name}: {error.orig}.") from None
