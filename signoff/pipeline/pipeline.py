"""`AgentPipeline`: one database, with its agents, runs and approvals."""

from collections.abc import AsyncGenerator, Collection, Generator, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from signoff.errors import AgentPresetResolutionError, InvalidInputError, NotFoundError, ThreadBusyError
from signoff.events import Event
from signoff.gate import claims
from signoff.gate.approvals.expiry import expire
from signoff.gate.approvals.rules import Rules
from signoff.gate.gate import Gate
from signoff.gate.toolbox import Toolbox
from signoff.imports import without_collections
from signoff.limits import check_page
from signoff.logs import get_logger
from signoff.persistence.database import Location, open_database
from signoff.pipeline.agent import Agent
from signoff.pipeline.reports import report
from signoff.results import AgentPipelineResult, RunStatus, Spending
from signoff.runs.journal import runs, spending, views
from signoff.runs.requester import Requester
from signoff.threads import off_loop

if TYPE_CHECKING:
    from collections.abc import Callable

    from langchain_core.language_models import BaseChatModel

    from signoff.crm.managers.settings import AgentPresetManager
    from signoff.llm.levels import LLMConfig
    from signoff.pipeline.memory import Memory
    from signoff.pipeline.runner import Runner
    from signoff.presets import AgentPreset
    from signoff.tools.context import ToolContext

_log = get_logger("signoff")


@dataclass(frozen=True)
class AgentPipelineInput:
    """The SDK's spelling of one turn. It names a stored preset by `apid`, or brings an `agent_preset`."""

    user_input: str
    apid: str | None = None
    agent_preset: "AgentPreset | None" = None
    thread_id: str | None = None


class AgentPipeline:
    """Runs agents on one database, which holds their conversations and approvals beside the business tables.

    Args:
        database: A path, a URL, an `Engine`, or a `Gate` to share. The default is the manager's database, else
            `$SIGNOFF_DATABASE`, else `data/crm.sqlite`.
        llm_client: A LangChain chat model in place of each level's own, or an `LLMConfig` in place of the level.
        manager: Where stored presets come from, if not from `database`.
        max_tool_rounds: A limit that goes before the preset's and the level's.
        tools: Tools that only this pipeline has. They go before registered ones of the same name.
        durability: `"exit"` checkpoints at pauses and ends, and `"async"` or `"sync"` at every step.
        keep_checkpoints: Whether to keep the checkpoints of a thread's earlier runs.
        rules: As for `Gate`.
        ignore: As for `Gate`.
        secrets: As for `Gate`.
        on_begin: As for `Gate`.
    """

    def __init__(
        self,
        database: "Location | Gate" = None,
        *,
        llm_client: "BaseChatModel | LLMConfig | None" = None,
        manager: "AgentPresetManager | None" = None,
        max_tool_rounds: int | None = None,
        tools: Iterable[Any] = (),
        durability: Literal["exit", "async", "sync"] = "exit",
        keep_checkpoints: bool = False,
        rules: Rules = (),
        ignore: Iterable[str] = (),
        secrets: Iterable[str] = (),
        on_begin: "Callable[[ToolContext], object] | None" = None,
    ) -> None:
        if max_tool_rounds is not None and (type(max_tool_rounds) is not int or max_tool_rounds < 0):
            raise InvalidInputError(f"max_tool_rounds must be a whole number from 0 up, not {max_tool_rounds!r}.")
        if durability not in ("exit", "async", "sync"):
            raise InvalidInputError(f"durability must be 'exit', 'async' or 'sync', not {durability!r}.")
        if isinstance(database, Gate):
            if tools or rules or ignore or secrets or on_begin:
                message = "A pipeline that is given a gate has that gate's tools and options."
                raise InvalidInputError(message, hint="Give them to the gate.")
            database.database.install("runs")
            self.gate = database
        else:
            opened = open_database(manager.database if database is None and manager else database)
            opened.install("runs")  # with the gate's tables, so that both are made or neither
            self.gate = Gate(
                opened, Toolbox(opened, tools), rules=rules, ignore=ignore, secrets=secrets, on_begin=on_begin
            )
        self.database, self.approvals, self.receipts = self.gate.database, self.gate.approvals, self.gate.receipts
        self._llm_client, self._manager, self._max_tool_rounds = llm_client, manager, max_tool_rounds
        self._durability, self._keep_checkpoints = durability, keep_checkpoints

    @cached_property
    def runner(self) -> "Runner":
        """The part that needs LangGraph, which listing and deciding do without."""
        with without_collections():
            from signoff.pipeline.runner import Runner
            from signoff.runs.resolution import Resolver

        resolver = Resolver(self.gate.config, self._llm_client, self._max_tool_rounds, self._manager)
        return Runner(resolver, self._durability, self._keep_checkpoints)

    # Starting runs

    def agent(self, preset: "AgentPreset | str") -> Agent:
        """Resolve a preset, or a stored preset's apid, or raise `AgentPresetResolutionError`."""
        return Agent(self.runner, self.runner.resolver.resolve(preset))

    def run(self, request: AgentPipelineInput) -> AgentPipelineResult:
        """The SDK's spelling of `agent.run`."""
        return self._agent_of(request).run(request.user_input, request.thread_id)

    async def arun(self, request: AgentPipelineInput) -> AgentPipelineResult:
        return await (await off_loop(self._agent_of, request)).arun(request.user_input, request.thread_id)

    def call(
        self,
        preset: "AgentPreset | str",
        tool: str,
        args: dict[str, Any],
        thread_id: str | None = None,
        *,
        user: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> AgentPipelineResult:
        """Make one call of a preset's tool with no model, under the same approvals and promises."""
        resolved = self.runner.resolver.resolve(preset, with_model=False)
        return self.runner.call(resolved, tool, args, thread_id, Requester.checked(user, tenant, context)).run()

    def submit(
        self,
        apid: "str | AgentPreset",
        text: str,
        thread_id: str | None = None,
        *,
        user: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
        streamed: bool = False,
    ) -> AgentPipelineResult:
        """Queue a turn for `signoff worker`, behind the thread's earlier ones, and return it as `queued`.

        This process needs neither the tools nor a key. `streamed` sends the text to `signoff serve` as it is written.
        """
        from signoff.pipeline.submitting import submit

        options: dict[str, Any] = {"manager": self._manager, "max_tool_rounds": self._max_tool_rounds}
        requester = Requester.checked(user, tenant, context)
        return submit(self.database, apid, text, thread_id, requester, streamed=streamed, **options)

    # Going on with them

    def resume(self, thread_id: str) -> AgentPipelineResult:
        """Go on with the thread's unfinished or failed run. With none, return its last result."""
        return self.runner.resume(thread_id).run()

    async def aresume(self, thread_id: str) -> AgentPipelineResult:
        return await self.runner.resume(thread_id).arun()

    def resume_stream(self, thread_id: str) -> Generator[Event]:
        return self.runner.resume(thread_id).stream()

    def aresume_stream(self, thread_id: str, *, cancel_on_close: bool = True) -> AsyncGenerator[Event]:
        return self.runner.resume(thread_id).astream(cancel_on_close=cancel_on_close)

    def recoverable(self) -> list[str]:
        """The threads whose run has lost its process, or is paused with every question closed. Not the workers'."""
        expire(self.database)
        with self.database.read() as sql:
            found = runs.recoverable(sql)
        return list(dict.fromkeys(run.thread_id for run in found if not claims.is_live(self.database, run.owner)))

    def recover(self) -> list[AgentPipelineResult]:
        """Resume each `recoverable` thread. One that raises is logged, and its result has the `error`.

        The gate's own calls are recovered too. Having no run, they are not in the list.
        """
        self.gate.recover()
        results = []
        for thread_id in self.recoverable():
            try:
                results.append(self.resume(thread_id))
            except ThreadBusyError:
                continue  # another process got there first
            except Exception as error:
                _log.warning("Thread %r could not be recovered: %s", thread_id, error)
                with suppress(NotFoundError):
                    results.append(self.status(thread_id).model_copy(update={"error": str(error)}))
        return results

    def cancel(self, thread_id: str, *, roles: Collection[str] | None = None) -> AgentPipelineResult:
        """End the thread's unfinished run as `cancelled`, and close its approvals. What has committed stays.

        With `roles`, it raises `NotAllowedError` unless they include every role that those approvals name.
        """
        with self.database.read() as sql:
            found = [*runs.select(sql, "WHERE thread_id = ? AND status = 'queued'", (thread_id,))]
            found += runs.unfinished(sql, thread_id)
        if found:
            self.runner.cancel(*(run.id for run in found), roles=[roles] if isinstance(roles, str) else roles)
        return self.status(thread_id)

    def memory(self, thread_id: str) -> "Memory":
        """A live view of a thread's conversation. What is added to it reaches the model on the next turn."""
        from signoff.pipeline.memory import Memory

        return Memory.of_thread(self.database, thread_id)

    def delete_thread(self, thread_id: str) -> None:
        """Erase a conversation and its checkpoints. Its approvals stay, as the record of who decided what and when."""
        self.database.checkpointer.delete_thread(thread_id)

    # Looking, without running anything

    def status(self, thread_id: str) -> AgentPipelineResult:
        """The thread's unfinished run, or else its next queued one, or else its last."""
        with self.database.read() as sql:
            run = runs.require_latest(sql, thread_id)
        return self.result(run.id)

    def result(self, run_id: str) -> AgentPipelineResult:
        """One run, by its id."""
        return report(self.database, runs.current_log(self.database, run_id))

    def runs(
        self,
        status: str | None = None,
        *,
        thread_id: str | None = None,
        apid: str | None = None,
        tenant: str | None = None,
        user: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        search: str | None = None,
        limit: int = 50,
        after: str | None = None,
    ) -> list[AgentPipelineResult]:
        """Runs, newest first. `after` is the last `run_id` of the page before. The status `ready` means decided."""
        if status not in (None, "ready", *RunStatus):
            raise InvalidInputError(f"Unknown status {status!r}.", hint=f"Use ready, {', '.join(RunStatus)}.")
        expire(self.database)
        filters: dict[str, Any] = {"status": status and str(status), "thread_id": thread_id, "apid": apid}
        filters |= {"user": user, "since": since, "until": until, "search": search}
        logs = []
        with self.database.read() as sql:
            for run in runs.page(sql, limit=check_page(limit), after=after, tenant=tenant, **filters):
                with suppress(NotFoundError):  # deleted just now
                    logs.append(runs.load(sql, run.id))
        return [report(self.database, log) for log in logs]

    def run_events(self, run_id: str) -> list[Event]:
        """A run's events, rebuilt from the journal."""
        with self.database.read() as sql:
            return list(views.replay(runs.load(sql, run_id)))

    def thread_events(self, thread_id: str, after: int = 0) -> list[Event]:
        """A thread's events, rebuilt from the journal, from the one whose `seq` is `after` on."""
        with self.database.read() as sql:
            return views.thread_events(sql, thread_id, after)

    def usage(
        self,
        by: Literal["thread", "preset", "day"] = "preset",
        *,
        thread_id: str | None = None,
        apid: str | None = None,
        tenant: str | None = None,
        since: datetime | None = None,
    ) -> list[Spending]:
        """Tokens and cost, summed by thread, preset or UTC day, and within each by currency."""
        if by not in ("thread", "preset", "day"):
            raise InvalidInputError(f"by must be 'thread', 'preset' or 'day', not {by!r}.")
        with self.database.read() as sql:
            return spending.summed(sql, by, thread_id=thread_id, apid=apid, since=since, tenant=tenant)

    def _agent_of(self, request: AgentPipelineInput) -> Agent:
        preset = request.agent_preset or request.apid
        if preset is None:
            raise AgentPresetResolutionError("The input names no preset.", hint="Give it an apid or an agent_preset.")
        return self.agent(preset)
