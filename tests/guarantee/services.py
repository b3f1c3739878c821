"""The bank's payout as an app would already have it, on its own engine or on Django, with a letter on commit."""

import asyncpg  # noqa: F401  (once in the warm process, and not in each of its children)
import psycopg2  # noqa: F401
from sqlalchemy import create_engine, event, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from signoff import Gate
from signoff.tools.definition import define_tool
from tests.guarantee import traps
from tests.guarantee.clients import GateClient
from tests.sqlalchemy_app import url_of

READ = "SELECT balance, payouts + 1 FROM wallets WHERE id = :wallet"
TAKE = "UPDATE wallets SET balance = balance - :amount, payouts = :n WHERE id = :wallet"
RECORD = "INSERT INTO payouts VALUES (:wallet, :n, :ref, :amount, :balance)"


class JoinedClient(GateClient):
    """A gate whose `pay` never touches `ctx.session`."""

    def __init__(self, bank, library):
        super().__init__(bank, asynchronous=False)
        pay = (on_django if library == "django" else on_sqlalchemy)(bank, library)
        others = [tool for tool in bank.tools if tool.name != "pay"]
        self._gate = Gate(bank.location, [define_tool(pay, name="pay", description="Pay.", effect="database"), *others])


def _mail(bank, ref):
    traps.reach("sending")
    bank.witness(ref.partition(".")[0], "hook", ref, "sent")


def on_sqlalchemy(bank, library):
    drivers = ("pysqlite", "aiosqlite") if bank.database.path else ("psycopg2", "asyncpg")
    url, sessions = url_of(bank.location, drivers[library == "async"]), sessionmaker()
    event.listen(sessions, "after_commit", lambda session: [_mail(bank, ref) for ref in session.info.pop("mail", [])])

    def move(session, **values):
        values["balance"], values["n"] = session.execute(text(READ), values).one()
        session.execute(text(TAKE), values)
        session.commit()  # the app commits half way, which must make no difference
        traps.reach("tool")
        session.execute(text(RECORD), values)
        session.info["mail"] = [values["ref"]]
        session.commit()
        return "paid"

    def pay(wallet: str, ref: str, amount: int = 50):
        with sessions(bind=engine) as session:
            return move(session, wallet=wallet, ref=ref, amount=amount)

    async def pay_async(wallet: str, ref: str, amount: int = 50):
        async with async_sessionmaker(engine, sync_session_class=sessions)() as session:
            return await session.run_sync(move, wallet=wallet, ref=ref, amount=amount)

    engine = (create_async_engine if library == "async" else create_engine)(url)
    return pay_async if library == "async" else pay


def on_django(bank, _):
    from django.db import transaction

    from tests.django_app import models_on

    models = models_on(bank.location)

    def pay(wallet: str, ref: str, amount: int = 50):
        row = models.Wallet.objects.get(id=wallet)
        before, row.balance, row.payouts = row.balance, row.balance - amount, row.payouts + 1
        row.save(update_fields=["balance", "payouts"])
        traps.reach("tool")
        with transaction.atomic():
            models.Payout.objects.create(wallet=wallet, n=row.payouts, ref=ref, amount=amount, balance_before=before)
            transaction.on_commit(lambda: _mail(bank, ref))
        return "paid"

    return pay
