"""The shop's tables. Their constraints hold for every program that writes them, not only for the tools."""

from signoff.errors import DatabaseOpenError
from signoff.persistence.migrations.operations import (
    Column,
    Definition,
    Operations,
    columns_in,
    key,
    optional,
    reference,
    required,
)
from signoff.persistence.migrations.search import add_search

_STATUSES = ("unpaid", "paid", "shipped", "refunded", "cancelled")


def _cents(column: str) -> str:
    return f"CAST(replace(CAST({column} AS TEXT), '.', '') AS BIGINT)"


def _check(name: str, rule: str) -> str:
    return f"CONSTRAINT {name} CHECK ({rule})"


def _money(name: str, *, positive: bool = False) -> tuple[Column, str]:
    # SQLite stores an amount as text, and has no regular expressions to check it with. So the constraint turns the text
    # into cents and formats those again. "12.50" comes back the same, while "12.5" comes back as "1.25" and is refused.
    cents = _cents(name)
    printed = f"CAST({cents} / 100 AS TEXT) || '.' || substr(CAST(100 + {cents} % 100 AS TEXT), 2)"
    rule = f"{cents} >= {int(positive)} AND CAST({name} AS TEXT) = {printed}"
    return Column(name, "MONEY"), _check(f"{name}_is_an_amount_like_12_50", rule)


def _count(name: str, rule: str) -> tuple[Column, str]:
    whole = f"{name} = CAST({name} AS BIGINT)"  # SQLite would store 1.5, or "many"
    return Column(name, "ID"), _check(f"{name}_in_range", f"{whole} AND {rule}")


def _text(*names: str) -> list[Column]:
    return required(*names, default="''")


def _tables(sqlite: bool) -> dict[str, list[Definition]]:
    """Each comes after those that it refers to."""
    yes, no, now = ("1", "0", "CURRENT_TIMESTAMP") if sqlite else ("true", "false", "now()")
    number, created = key("id", "SERIAL"), Column("created_at", "TIME", default=now)
    sku, customer = reference("sku", "TEXT", "shop_product (sku)"), reference("cid", "ID", "customer (cid)")
    order = reference("order_id", "ID", "shop_order (id)")
    line: list[Definition] = [*sku, *required("name"), *_count("quantity", "quantity > 0"), *_money("price")]
    return {
        "shop_product": [
            *number,
            *required("sku", "name"),
            *_text("description"),
            *_money("price"),
            Column("for_sale", "BOOLEAN", default=yes),
            "UNIQUE (sku)",
        ],
        "shop_stock": [*sku, *_count("on_hand", "on_hand >= 0"), "PRIMARY KEY (sku)"],
        "shop_quote": [
            *number,
            *customer,
            Column("accepted", "BOOLEAN", default=no),
            *_money("total"),
            created,
            Column("expires_at", "TIME"),
        ],
        "shop_quote_line": [*number, *reference("quote_id", "ID", "shop_quote (id)"), *line, "UNIQUE (quote_id, sku)"],
        "shop_order": [
            *number,
            *customer,
            *required("status"),
            *_money("total"),
            *_money("paid"),
            *_money("refunded"),
            *_text("note", "tracking"),
            *reference("quote_id", "ID", "shop_quote (id)", nullable=True),
            created,
            *optional("shipped_at", kind="TIME"),
            _check("status_is_known", f"status IN {_STATUSES}"),
            _check("paid_within_total", f"{_cents('paid')} <= {_cents('total')}"),
            _check("refunded_within_paid", f"{_cents('refunded')} <= {_cents('paid')}"),
            "UNIQUE (quote_id)",
        ],
        "shop_order_line": [
            *number,
            *order,
            *line,
            *_count("returned", "returned BETWEEN 0 AND quantity"),
            "UNIQUE (order_id, sku)",
        ],
        "shop_payment": [*number, *order, *_money("amount", positive=True), *_text("method"), created],
        "shop_refund": [*number, *order, *_money("amount", positive=True), *_text("reason"), created],
        "shop_stock_movement": [
            *number,
            *sku,
            *_count("change", "change <> 0"),
            *_text("reason"),
            *reference("order_id", "ID", "shop_order (id)", nullable=True),
            created,
        ],
    }


_INDEXES = {
    "shop_stock": {"on_hand": "on_hand, sku"},
    "shop_quote": {"customer": "cid, id"},
    "shop_quote_line": {"sku": "sku"},
    "shop_order": {"customer": "cid, id", "status": "status, id", "customer_status": "cid, status, id"},
    "shop_order_line": {"sku": "sku"},
    "shop_payment": {"order": "order_id, id"},
    "shop_refund": {"order": "order_id, id"},
    "shop_stock_movement": {"order_id": "order_id", "sku": "sku, id"},
}


def adopt(op: Operations) -> bool:
    """The tables are ours only if all of them are there with our columns, as `uninstall` leaves them."""
    ours = {table: {column.name for column in columns_in(each)} for table, each in _tables(op.sqlite).items()}
    found = {table: present for table in ours if (present := op.columns(table))}
    if found and not all(found.get(table, {}).keys() >= columns for table, columns in ours.items()):
        raise DatabaseOpenError(
            f"The database has tables that the shop did not make: {', '.join(found)}. Nothing was changed.",
            hint="Rename them, or write your own tools for them in place of the shop's.",
        )
    return bool(found)


def create(op: Operations) -> None:
    for table, definitions in _tables(op.sqlite).items():
        if not op.columns(table):
            op.create_table(table, *definitions)
            for name, columns in _INDEXES.get(table, {}).items():
                op.execute(f"CREATE INDEX ix_{table}_{name} ON {table} ({columns})")
    add_search(op, "product", "bigint", {"shop_product": ("id", "sku, name, description")})
    if op.sqlite:
        # REPLACE deletes the old row without firing a trigger, and gives the sku a new id.
        op.execute(
            "CREATE TRIGGER signoff_search_product_replace BEFORE INSERT ON shop_product BEGIN"
            " INSERT INTO signoff_search_product_queue (row_key) SELECT id FROM shop_product WHERE sku = new.sku; END"
        )


STEPS = [create]
