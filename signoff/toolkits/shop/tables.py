"""The shop's tables, as its tools query them. The migration makes them, with their constraints and indexes."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal

import sqlalchemy as sa

from signoff.crm.columns import BIG_INTEGER, utc_now

OrderStatus = Literal["unpaid", "paid", "shipped", "refunded", "cancelled"]


class Money(sa.TypeDecorator[Decimal]):
    """An exact amount that reads as `129.00` in the table itself. SQLite has no such number, so there it is text."""

    impl = sa.Numeric(19, 2)
    cache_ok = True

    def load_dialect_impl(self, dialect: sa.Dialect) -> sa.types.TypeEngine[Any]:
        return sa.Text() if dialect.name == "sqlite" else self.impl_instance

    def process_bind_param(self, value: Decimal | None, dialect: sa.Dialect) -> Any:
        if value is None:
            return None
        if isinstance(value, float) or round(value, 2) != value:
            raise ValueError(f"An amount is a Decimal with at most two places, not {value!r}.")
        text = f"{Decimal(value) + 0:.2f}"  # adding 0 drops the sign of -0
        return text if dialect.name == "sqlite" else Decimal(text)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Decimal | None:
        return None if value is None else Decimal(value)


class Time(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite forgets the zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)).replace(microsecond=0)


def _table(name: str, /, *columns: sa.Column[Any], **kinds: Any) -> sa.Table:
    """A table with an `id`. Each keyword is a column, with its type or the column that it refers to."""
    more = (sa.Column(column, sa.ForeignKey(kind) if isinstance(kind, str) else kind) for column, kind in kinds.items())
    return sa.Table(name, metadata, sa.Column("id", BIG_INTEGER, primary_key=True), *more, *columns)


def _created() -> sa.Column[datetime]:
    return sa.Column("created_at", Time, default=utc_now)


_SKU, _ORDER, _QUOTE = "shop_product.sku", "shop_order.id", "shop_quote.id"
_LINE: dict[str, Any] = {"sku": _SKU, "name": sa.Text, "quantity": BIG_INTEGER, "price": Money}
metadata = sa.MetaData()

customer = sa.Table("customer", metadata, sa.Column("cid", BIG_INTEGER, primary_key=True), sa.Column("name", sa.Text))
"""The part of the CRM's table that the shop reads."""

product = _table("shop_product", sku=sa.Text, name=sa.Text, description=sa.Text, price=Money, for_sale=sa.Boolean)
# Stock has its own table, so that a sale and an edit of the catalogue never touch the same row.
stock = sa.Table(
    "shop_stock", metadata, sa.Column("sku", sa.ForeignKey(_SKU), primary_key=True), sa.Column("on_hand", BIG_INTEGER)
)
# A movement has no running balance. Any other sale would change it, and a waiting order would need approval again.
movement = _table("shop_stock_movement", _created(), sku=_SKU, change=BIG_INTEGER, reason=sa.Text, order_id=_ORDER)
quote = _table(
    "shop_quote", _created(), sa.Column("expires_at", Time), cid="customer.cid", accepted=sa.Boolean, total=Money
)
quote_line = _table("shop_quote_line", quote_id=_QUOTE, **_LINE)
order = _table(
    "shop_order",
    _created(),
    sa.Column("shipped_at", Time),
    cid="customer.cid",
    status=sa.Text,
    total=Money,
    paid=Money,
    refunded=Money,
    note=sa.Text,
    tracking=sa.Text,
    quote_id=_QUOTE,
)
order_line = _table("shop_order_line", order_id=_ORDER, **_LINE, returned=BIG_INTEGER)
payment = _table("shop_payment", _created(), order_id=_ORDER, amount=Money, method=sa.Text)
refund = _table("shop_refund", _created(), order_id=_ORDER, amount=Money, reason=sa.Text)
