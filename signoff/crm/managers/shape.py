"""What the managers know about a model, and the conversions between its rows and plain dicts."""

import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, ValidationError, create_model
from sqlalchemy.orm import class_mapper, make_transient_to_detached

from signoff.crm.columns import ListJSON, Row, SettingsJSON
from signoff.errors import InvalidInputError
from signoff.presets import AgentPreset, plain

Values = dict[str, Any]


class Shape:
    def __init__(self, model: type[Row], table_name: str | None = None) -> None:
        self.model = model
        self.accepted: type[BaseModel] = AgentPreset if issubclass(model, AgentPreset) else model
        """The class of the rows that may be stored."""
        self.table: sa.Table = model.metadata.tables[str(model.__tablename__)]
        if table_name not in (None, self.table.name):
            self.table = self.table.to_metadata(sa.MetaData(), name=table_name)
        columns = self.table.columns
        self.names = columns.keys()
        [self.key] = self.table.primary_key.columns.keys()
        self.key_is_number = isinstance(columns[self.key].type, sa.Integer)
        self.required = {name for name, field in model.model_fields.items() if field.is_required()}
        self.generates_keys = model.model_fields[self.key].default is None
        self.natural_key = next((column.name for column in columns if column.unique), None)
        self.times = [name for name in ("created_time", "updated_time") if name in self.names]
        self.content = [name for name in self.names if name != self.key and name not in self.times]
        """The columns that say whether two rows are equal."""
        self._settings = [column.name for column in columns if isinstance(column.type, SettingsJSON)]
        self.json = [column.name for column in columns if isinstance(column.type, sa.JSON | ListJSON | SettingsJSON)]

    @functools.cached_property
    def _plain(self) -> Any:
        """A plain Pydantic copy of the model. It validates without SQLAlchemy's tracking, which costs more."""
        fields: dict[str, Any] = {name: (field.annotation, field) for name, field in self.model.model_fields.items()}
        return create_model(self.model.__name__, __config__=self.model.model_config, **fields)

    def validate(self, row: BaseModel | Mapping[str, Any]) -> Values:
        """A row's values. A model is checked again, since a dict or list in it may have been changed in place."""
        given: Any = row
        if type(row) is not dict:
            given = self._fields_of(row)
        try:
            values: Values = self._plain.__pydantic_validator__.validate_python(given).__dict__
        except ValidationError as error:
            raise self._invalid(error) from None
        for name in self._settings:
            values[name] = plain(values[name])
        return values

    def validate_one(self, name: str, value: object) -> object:
        """Validate and convert one value as its column would, for use in a filter."""
        if value is None:
            return None
        row = self._plain.model_construct()
        try:
            setattr(row, name, value)
        except ValidationError as error:
            raise self._invalid(error) from None
        return getattr(row, name)

    def instance(self, values: Iterable[tuple[str, Any]]) -> Any:
        """A stored row as a model. It is not validated, so that another program's bad row can be read and fixed."""
        row = class_mapper(self.model).class_manager.new_instance()
        row.__dict__.update(values)
        row.__pydantic_fields_set__.update(self.names)
        make_transient_to_detached(row)
        return row

    def changes(self, old: Values, new: Values, names: Iterable[str]) -> Values:
        """The values of `new` that differ from those of `old`."""
        return {
            name: new[name]
            for name in names
            if not (same_json(old[name], new[name]) if name in self.json else old[name] == new[name])
        }

    def _invalid(self, error: ValidationError) -> InvalidInputError:
        faults = "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors()[:3])
        return InvalidInputError(f"Not a valid {self.model.__name__} ({faults}).")

    def _fields_of(self, row: object) -> Values:
        if isinstance(row, self.accepted):
            loaded = row.__dict__
            return {name: loaded[name] if name in loaded else getattr(row, name) for name in self.names}
        if isinstance(row, Mapping):
            return dict(row)
        raise InvalidInputError(f"Expected a {self.model.__name__}, not a {type(row).__name__}.")


def same_json(one: object, other: object) -> bool:
    # Equality is not enough, since in Python True == 1.
    return one == other and (one is None or json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True))


shape_of = functools.cache(Shape)
