"""The base of the CRM's models, and the kinds of value that their columns hold."""

import copy
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue
from sqlalchemy import JSON, BigInteger, Dialect, Integer, TypeDecorator
from sqlalchemy.orm import registry
from sqlmodel import SQLModel
from sqlmodel._compat import SQLModelConfig, finish_init

from signoff.presets import plain

BIG_INTEGER: Any = BigInteger().with_variant(Integer(), "sqlite")  # only an INTEGER key is numbered by SQLite


class Row(SQLModel, registry=registry()):
    """A row that validates its values, unlike SQLModel's. It has its own metadata, so users' tables never collide."""

    model_config = SQLModelConfig(validate_assignment=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **fields: Any) -> None:
        if finish_init.get():  # `model_validate` makes a blank row first
            state = self.__dict__.copy()
            self.__pydantic_validator__.validate_python(fields, self_instance=self)
            self.__dict__.update(state)

    def __copy__(self) -> Self:
        # Pydantic's copy would share SQLAlchemy's state with the original, and break once that is gone.
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields})

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return type(self)(**{name: copy.deepcopy(getattr(self, name), memo) for name in type(self).model_fields})


def utc_now() -> datetime:
    return datetime.now(UTC)


def _as_utc(time: datetime) -> datetime:
    return time.replace(tzinfo=UTC) if time.utcoffset() is None else time.astimezone(UTC)


class ListJSON(TypeDecorator[Any]):
    """A JSON list. The SDK did not validate, so its rows may hold `null` for an empty list."""

    impl = JSON
    cache_ok = True

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return [] if value is None else value


class SettingsJSON(TypeDecorator[Any]):
    """A JSON column that the SDK did not have. `None` is stored as SQL NULL, and not as JSON's null."""

    impl = JSON(none_as_null=True)
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return plain(value)


Id = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Time = Annotated[datetime, AfterValidator(_as_utc)]
JsonObject = dict[str, JsonValue]
