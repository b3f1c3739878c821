"""A made-up bank: its tables, its tools, a model that follows a plan, and a record of what left the database."""

import dataclasses
import functools
import json
import os
import time
from collections import defaultdict
from pathlib import Path
from types import MethodType

from sqlalchemy import text

from signoff import AgentPipeline, AgentPreset, ApprovalPolicy, Gate, ToolContext, open_database
from signoff.testing import Say, ScriptedModel, call, check_transcript
from signoff.tools.definition import define_tool
from tests.guarantee import traps

WRITES = ("pay", "pay_soon", "tip")
LETTERS = ("notify", "ping")
UNASKED = ("look_up", "tip", "ping")
LIFETIME = 3600


def plan(thread, *rounds, wallet=None, turn=0):
    """A message that tells the model which tools to call in each round. Each call has a `ref` of its own."""
    return json.dumps({"thread": thread, "turn": turn, "wallet": wallet or thread, "rounds": rounds})


def _move_money(wallet, ref, amount, ctx):
    def run(statement, **values):
        return ctx.session.execute(text(statement), {"wallet": wallet, "ref": ref, "amount": amount, **values})

    balance, n = run("SELECT balance, payouts + 1 FROM wallets WHERE id = :wallet").one()
    run("UPDATE wallets SET balance = balance - :amount, payouts = :n WHERE id = :wallet", n=n)
    traps.reach("tool")
    run("INSERT INTO payouts VALUES (:wallet, :n, :ref, :amount, :balance)", n=n, balance=balance)
    return "paid"


@functools.cache
def _defined(function, **options):
    return define_tool(MethodType(function, object()), **options)


def _tool(method, **options):
    """A bank's method as a tool. Its signature is read once, in the warm process, and not again in each child."""
    return dataclasses.replace(_defined(method.__func__, **options), func=method)


class Bank:
    """One process's view of the bank. `folder` stands for the outside world, which no rollback reaches."""

    def __init__(self, location, folder):
        self.location, self.folder = location, Path(folder)
        self.database = open_database(location)
        self.tools = [
            _tool(self.look_up, effect="read"),
            _tool(self.pay, effect="database"),
            _tool(self.pay, name="pay_soon", effect="database", approval=ApprovalPolicy("single", expires_in=LIFETIME)),
            _tool(self.pay, name="tip", effect="database", approval="auto"),
            _tool(self.notify),
            _tool(self.notify, name="ping", approval="auto", idempotent=True),
        ]
        self.pipeline = AgentPipeline(location, llm_client=ScriptedModel(self._reply), tools=self.tools)
        self.gate = Gate(location, self.tools)
        self.approvals = self.pipeline.approvals

    @functools.cached_property
    def agent(self):
        names = [tool.name for tool in self.tools]
        return self.pipeline.agent(AgentPreset(apid="bank", prompt="You run a bank.", llm_level=1, tools=names))

    def create_tables(self):
        self.write("CREATE TABLE wallets (id TEXT PRIMARY KEY, balance INTEGER, deposits INTEGER, payouts INTEGER)")
        # Nothing makes `ref` unique, so a second commit of a call would show as a second row.
        self.write("""CREATE TABLE payouts (wallet TEXT, n INTEGER, ref TEXT, amount INTEGER, balance_before INTEGER,
            PRIMARY KEY (wallet, n))""")
        return self

    def open_wallet(self, wallet):
        self.write("INSERT INTO wallets VALUES (?, 1000, 1000, 0)", wallet)

    def deposit(self, wallet):
        """A write from outside any run, which makes every preview of that wallet out of date."""
        self.write("UPDATE wallets SET balance = balance + 7, deposits = deposits + 7 WHERE id = ?", wallet)

    def write(self, statement, *parameters):
        with self.database.write() as sql:
            sql.execute(statement, parameters)

    def read(self, query, *parameters):
        with self.database.read() as sql:
            return sql.execute(query, parameters).fetchall()

    def paid(self, wallet):
        return [amount for (amount,) in self.read("SELECT amount FROM payouts WHERE wallet = ? ORDER BY n", wallet)]

    # The outside world

    def witness(self, thread, kind, key, value):
        """Record a fact as the name of an empty file, which neither a kill nor a limit on file sizes can cut short."""
        (self.folder / thread).mkdir(exist_ok=True)
        (self.folder / thread / f"{time.monotonic_ns():020},{kind},{key},{value}").touch()

    def witnessed(self, thread, kind):
        """The values recorded for each key, oldest first."""
        found = defaultdict(list)
        for path in sorted((self.folder / thread).glob(f"*,{kind},*")):
            key, value = path.name.split(",")[2:]
            found[key].append(value)
        return found

    # Tools, and the model

    def look_up(self, wallet: str, ref: str, ctx: ToolContext) -> int:
        """A wallet's balance."""
        traps.reach("read")
        return ctx.session.execute(text("SELECT balance FROM wallets WHERE id = :id"), {"id": wallet}).scalar_one()

    def pay(self, wallet: str, ref: str, ctx: ToolContext, amount: int = 50) -> str:
        """Pay out of a wallet."""
        return _move_money(wallet, ref, amount, ctx)

    def notify(self, wallet: str, ref: str, ctx: ToolContext) -> str:
        """Send the wallet's owner a letter."""
        traps.reach("sending")
        self.witness(ref.partition(".")[0], "letter", ref, ctx.idempotency_key)
        traps.reach("sent")
        return "sent"

    def _reply(self, messages):
        check_transcript(messages)
        start = max(index for index, message in enumerate(messages) if message.type == "human")
        wanted = json.loads(messages[start].content)
        step = sum(message.type == "ai" for message in messages[start:])
        where, receipt = f"{wanted['thread']}.{wanted['turn']}.{step}", os.urandom(6).hex()
        self.witness(wanted["thread"], "reply", where, receipt)
        traps.reach("model")
        names = wanted["rounds"][step] if step < len(wanted["rounds"]) else []
        calls = [call(name, wallet=wanted["wallet"], ref=f"{where}.{index}") for index, name in enumerate(names)]
        return Say(f"{where} {receipt}", calls)
