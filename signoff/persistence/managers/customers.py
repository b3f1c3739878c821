"""Customers."""

from signoff.persistence.managers.base import Manager
from signoff.persistence.models import Customer


class CustomerManager(Manager[Customer]):
    model = Customer

    def add_customer(self, customer: Customer) -> Customer:
        return self._add(customer)

    def upsert_customer(self, customer: Customer) -> Customer:
        return self._upsert(customer)

    def edit_customer(self, cid: int, customer: Customer) -> Customer:
        return self._edit(cid, customer)

    def delete_customer(self, cid: int) -> None:
        self._delete(cid)

    def get_customer(self, cid: int) -> Customer | None:
        return self._get(cid)

    def list_customer(self) -> list[Customer]:
        return self._list()
