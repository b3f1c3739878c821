"""The scores of an eval, and how they differ from an earlier one's."""

import os
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError, computed_field

from signoff.encoding import dumps
from signoff.errors import InvalidInputError
from signoff.private_files import replacing
from signoff.results import RunStatus, ToolCall

N = TypeVar("N", int, Decimal)


def total(amounts: Sequence[N | None], zero: N) -> N | None:
    """The sum, or `None` if any of them is unknown."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known, zero) if len(known) == len(amounts) else None


class Attempt(BaseModel):
    """One attempt at a case."""

    failures: list[str]
    """A sentence for each check that failed."""
    status: RunStatus
    answer: str
    calls: list[ToolCall]
    approvals: list[str]
    """The tools that were asked about."""
    tokens: int | None
    cost: Decimal | None
    currency: str | None
    seconds: float

    @property
    def passed(self) -> bool:
        return not self.failures


class CaseResult(BaseModel):
    name: str
    tags: list[str]
    attempts: Annotated[list[Attempt], Field(min_length=1)]

    @property
    def passes(self) -> int:
        return sum(attempt.passed for attempt in self.attempts)


class Score(BaseModel):
    """Sums over some cases. Tokens and cost are `None` unless every attempt's are known."""

    cases: int
    attempts: int
    pass_rate: float
    """The share of attempts that passed."""
    pass_k: float
    """The share of cases that passed every time."""
    model_errors: int
    """Attempts in which the model could not be called."""
    tokens: int | None
    cost: Decimal | None
    currency: str | None
    seconds: float

    @classmethod
    def of(cls, cases: Sequence[CaseResult]) -> "Score":
        attempts = [attempt for case in cases for attempt in case.attempts]
        return cls(
            cases=len(cases),
            attempts=len(attempts),
            pass_rate=sum(case.passes for case in cases) / len(attempts),
            pass_k=sum(case.passes == len(case.attempts) for case in cases) / len(cases),
            model_errors=sum(attempt.status == "failed" for attempt in attempts),
            tokens=total([attempt.tokens for attempt in attempts], 0),
            cost=total([attempt.cost for attempt in attempts], Decimal()),
            currency=next((attempt.currency for attempt in attempts if attempt.currency), None),
            seconds=sum(attempt.seconds for attempt in attempts),
        )


class Comparison(BaseModel):
    """Two reports, over the cases that both have."""

    before: Score
    after: Score
    worse: list[str]
    better: list[str]
    added: list[str]
    missing: list[str]


class Report(BaseModel):
    """Everything that an eval found."""

    version: Literal[1] = 1
    suite: str
    labels: str
    preset: str
    model: str
    k: int
    started_at: datetime
    cases: Annotated[list[CaseResult], Field(min_length=1)]
    comparison: Comparison | None = None
    """The comparison with the `baseline`, if one was given."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score(self) -> Score:
        return Score.of(self.cases)

    def passed(self, min_pass_rate: float | None = None) -> bool:
        """Whether no case is worse than in the baseline, and the pass rate is reached. With neither, all must pass."""
        if self.comparison is None:
            return self.score.pass_rate >= (1 if min_pass_rate is None else min_pass_rate)
        return not self.comparison.worse and self.score.pass_rate >= (min_pass_rate or 0)

    def compare(self, earlier: "Report") -> Comparison:
        """A case is worse when a smaller share of its attempts passed."""
        old, new = ({case.name: case for case in report.cases} for report in (earlier, self))
        shared = earlier.require_any(list(new))
        gain = {
            name: new[name].passes * len(old[name].attempts) - old[name].passes * len(new[name].attempts)
            for name in shared
        }
        return Comparison(
            before=Score.of([old[name] for name in shared]),
            after=Score.of([new[name] for name in shared]),
            worse=[name for name in shared if gain[name] < 0],
            better=[name for name in shared if gain[name] > 0],
            added=[name for name in new if name not in old],
            missing=[name for name in old if name not in new],
        )

    def require_any(self, names: Sequence[str]) -> list[str]:
        """The names that this report also has. Raises if there are none, since an empty comparison always passes."""
        known = {case.name for case in self.cases}
        if shared := [name for name in names if name in known]:
            return shared
        raise InvalidInputError(f"The earlier report, of {self.suite!r}, has none of these cases.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON that only its owner can read, since answers quote the database."""
        with replacing(check_target(path)) as draft:
            draft.write_text(dumps(self.model_dump(mode="json")) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        try:
            with Path(path).expanduser().open("rb") as file:
                start = file.read(1)  # so that a large file of another kind, such as a database, is not read whole
                return cls.model_validate_json(start + file.read() if start == b"{" else b"")
        except OSError as error:
            raise InvalidInputError(f"Cannot read the report {path}: {error.strerror}.") from None
        except ValidationError:
            raise InvalidInputError(f"{path} is not a report that this version of signoff wrote.") from None


def check_target(path: str | os.PathLike[str]) -> Path:
    """Where a report may be saved: a new file, or in place of another report."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise InvalidInputError(
            f"Cannot write a report in {target.parent}.", hint="Name a folder that you may write to."
        )
    if target.exists() and not (target.is_file() and not target.stat().st_size):
        try:
            if not target.is_file():
                raise InvalidInputError(f"{path} is not a file.")
            Report.load(target)
        except InvalidInputError as error:
            raise InvalidInputError(error.message, hint="It was left as it is. Name another file.") from None
    return target
