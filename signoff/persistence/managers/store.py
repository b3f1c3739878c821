"""The statements for one table, over rows as plain dicts."""

import functools
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from pydantic import create_model
from sqlalchemy.orm import class_mapper, make_transient_to_detached

from signoff.persistence.columns import Row, SettingsJSON, plain, utc_now
from signoff.persistence.managers.violations import explained

Values = dict[str, Any]

_NAMESAKES = 50


class Store:
    def __init__(self, model: type[Row]) -> None:
        self.model = model
        self.table: sa.Table = model.metadata.tables[str(model.__tablename__)]
        self.names = self.table.columns.keys()
        [self.key_column] = self.table.primary_key
        self.key = self.key_column.name
        self.generates_keys = not model.model_fields[self.key].is_required()
        self.times = [name for name in ("created_time", "updated_time") if name in self.names]
        self.generated = [self.key, *self.times]
        self.content = [name for name in self.names if name not in self.generated]
        """The columns that say whether two rows are equal."""
        self.settings = [column.name for column in self.table.columns if isinstance(column.type, SettingsJSON)]
        self.json = [column.name for column in self.table.columns if isinstance(column.type, sa.JSON)] + self.settings
        self.natural_key = next((column.name for column in self.table.columns if column.unique), None)
        self.in_key_order = self.table.select().order_by(self.key_column)
        by_key = self.key_column == sa.bindparam("_key")
        self._get = self.table.select().where(by_key)
        self._update = self.table.update().where(by_key)
        self._delete = self.table.delete().where(by_key)
        self._insert = self.table.insert()

    @functools.cached_property
    def _validator(self) -> Any:
        """The model's rules without SQLAlchemy's bookkeeping, which costs more than they do."""
        fields: dict[str, Any] = {name: (field.annotation, field) for name, field in self.model.model_fields.items()}
        return create_model(self.model.__name__, __config__=self.model.model_config, **fields).__pydantic_validator__

    def validate(self, row: Row | Mapping[str, Any]) -> Values:
        """A row's values, checked again: a dict or list in it may have been changed in place."""
        given = {name: getattr(row, name) for name in self.names} if isinstance(row, Row) else row
        values: Values = self._validator.validate_python(given).__dict__
        for name in self.settings:
            values[name] = plain(values[name])
        return values

    def instance(self, values: Values) -> Any:
        """A stored row as a model, unchecked, so that one which another program wrote can be read and put right."""
        row = class_mapper(self.model).class_manager.new_instance()
        row.__dict__.update(values)
        row.__pydantic_fields_set__.update(values)
        make_transient_to_detached(row)
        return row

    def fetch(self, connection: sa.Connection, query: Any, parameters: Values | None = None) -> list[Values]:
        return [dict(zip(self.names, row, strict=False)) for row in connection.execute(query, parameters).all()]

    def get(self, connection: sa.Connection, key: object) -> Values | None:
        if isinstance(key, int) and not -(2**63) <= key < 2**63:
            return None
        return next(iter(self.fetch(connection, self._get, {"_key": key})), None)

    def find_twin(self, connection: sa.Connection, values: Values) -> Values | None:
        """The row that one with no key stands for."""
        columns = self.table.columns
        if self.natural_key and values[self.natural_key] is not None:
            query = self.table.select().where(columns[self.natural_key] == values[self.natural_key])
            return next(iter(self.fetch(connection, query)), None)
        query = self.table.select().where(*(columns[n] == values[n] for n in self.content if n not in self.json))
        found = self.fetch(connection, query.limit(_NAMESAKES))
        return next((old for old in found if not self.changes(old, values)), None)

    def changes(self, old: Values, new: Values) -> Values:
        return {name: new[name] for name in self.content if old[name] != new[name]}

    def insert(self, connection: sa.Connection, values: Values) -> Values:
        given = {name: value for name, value in values.items() if name != self.key or value is not None}
        with explained(connection, self.table, values):
            key = connection.execute(self._insert, given).inserted_primary_key
        assert key is not None
        return {**values, self.key: key[0]}

    def update(self, connection: sa.Connection, old: Values, new: Values) -> Values:
        """Write what differs, if anything does."""
        changes = self.changes(old, new)
        if changes and self.times:
            changes["updated_time"] = utc_now()
        if changes:
            with explained(connection, self.table, changes):
                connection.execute(self._update, {**changes, "_key": old[self.key]})
        return {**old, **changes}

    def delete(self, connection: sa.Connection, key: object) -> None:
        if self.get(connection, key) is not None:
            with explained(connection, self.table, {self.key: key}, deleting=True):
                connection.execute(self._delete, {"_key": key})


store_of = functools.cache(Store)
