"""Making PostgreSQL number new rows differently in a second trial. It does nothing without a right on the sequence."""

from collections.abc import Sequence

from signoff.gate.sandbox.interface import Draw
from signoff.persistence.database import Sql


def move_apart(sql: Sql, draws: Sequence[Draw]) -> None:
    """Skip numbers in sequences that ran in step, so that each moves by another amount before the second trial."""
    taken: list[tuple[Draw, int]] = []
    for draw in draws:
        moves = drawn = draw.highest - draw.lowest + 1
        overlapping = {by for other, by in taken if other.lowest <= draw.highest and draw.lowest <= other.highest}
        while moves in overlapping:
            moves += 1
        if moves > drawn:
            sql.execute(
                f"SELECT nextval({draw.sequence}) FROM generate_series(1, {moves - drawn}) "
                f"WHERE has_sequence_privilege({draw.sequence}, 'USAGE, UPDATE')"
            )
        taken.append((draw, moves))
