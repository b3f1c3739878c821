"""Agents of other frameworks, on the bank's gate. Each thread is its own tenant."""

from tests.adapters.hosts import host_of
from tests.guarantee.clients import Client

SLOW_SAVE = 0.01
"""Seconds that a checkpoint takes, so that a write which did not wait for its reply's would commit first."""


class AdapterClient(Client):
    """`mode` is LangGraph's durability, or `nested` for a subgraph. The mode `async` is called from a coroutine."""

    def __init__(self, bank, kind, mode):
        super().__init__(bank)
        options = {"asynchronous": mode == "async"}
        if kind != "toolset":
            options |= {"nested": True} if mode == "nested" else {"durability": mode}
            options["delay"] = SLOW_SAVE if mode in ("async", "nested") else 0
        self._host = host_of(kind, bank.gate, bank._reply, bank.folder, **options)

    def start(self, thread, message):
        return self._host.send(message, thread, tenant=thread)

    def pick_up(self, thread, message):
        return self.resume(thread) if self._host.has(thread) else self.start(thread, message)

    def answer(self, thread, choices):
        return self._host.answer(*choices, thread=thread, tenant=thread)

    def resume(self, thread):
        return self._host.go_on(thread, tenant=thread)

    def cancel(self, thread):
        for approval in self.bank.approvals.history(tenant=thread):
            self.bank.gate.cancel(approval.key, thread)

    def recover(self):
        return [result.key for result in self.bank.gate.recover()]
