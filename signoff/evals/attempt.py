"""One attempt at one case, on a database of its own."""

import dataclasses
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from signoff.errors import InvalidInputError, LLMInvocationError
from signoff.evals import checks
from signoff.evals.approver import Approver
from signoff.evals.cases import Case
from signoff.evals.loading import check_names
from signoff.evals.report import Attempt, total
from signoff.evals.scratch import connected, run_setup, scratch
from signoff.evals.stubs import StubbedToolbox
from signoff.gate.gate import Gate
from signoff.persistence.database import Database
from signoff.pipeline.pipeline import AgentPipeline
from signoff.presets import AgentPreset
from signoff.results import AgentPipelineResult
from signoff.tools.tool import Tool

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from signoff.llm.levels import LLMConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttemptRunner:
    """Runs attempts, and holds what they all share."""

    start: Database
    preset: AgentPreset
    tools: Mapping[str, Tool]
    """Those that a case may name."""
    given_tools: Sequence[Tool]
    gate_options: Mapping[str, Any]
    stubs: Mapping[str, Any]
    live: Collection[str]
    llm_client: "BaseChatModel | LLMConfig | None"

    def check_case(self, case: Case) -> None:
        """Raise if the case names something that does not exist, or its setup fails. It calls no model."""
        check_names(case, self.tools)
        if case.setup:
            with self._database(case) as database, connected(database) as sql:
                checks.check_columns(case, sql)
        else:
            with connected(self.start) as sql:
                checks.check_columns(case, sql)

    def attempt(self, case: Case) -> Attempt:
        with self._database(case) as database:
            tools = StubbedToolbox(database, self.given_tools, {**self.stubs, **case.stubs}, self.live)
            pipeline = AgentPipeline(Gate(database, tools, **self.gate_options), llm_client=self.llm_client)
            approver, began = Approver(pipeline.approvals, case.approver), time.perf_counter()
            turns, failures = self._converse(pipeline, case, approver)
            seconds = time.perf_counter() - began
            events = (event for turn in turns for event in pipeline.run_events(turn.run_id))
            calls = [call for event in events if event.type == "step_end" for call in event.tool_calls]
            if not failures:
                failures += checks.check_answer(case.expect, turns[-1])
            if calls or not failures or turns[-1].status != "failed":  # skipped if the model never replied
                failures += checks.check_calls(case.expect, calls)
                failures += checks.check_approvals(case.expect, approver.asked)
                with connected(database) as sql:
                    failures += checks.check_rows(case, sql)
        paid = [turn for turn in turns if turn.iterations]  # a turn with no reply has no usage to report
        return Attempt(
            failures=failures,
            status=turns[-1].status,
            answer=turns[-1].output_text,
            calls=calls,
            approvals=[approval.tool for approval in approver.asked],
            tokens=total([turn.total_tokens for turn in paid], 0),
            cost=total([turn.cost for turn in paid], Decimal()),
            currency=turns[0].currency,
            seconds=seconds,
        )

    @contextmanager
    def _database(self, case: Case) -> Iterator[Database]:
        with scratch(self.start.path) as database:
            run_setup(database, case.setup, f"Case {case.name!r}")
            yield database

    def _converse(
        self, pipeline: AgentPipeline, case: Case, approver: Approver
    ) -> tuple[list[AgentPipelineResult], list[str]]:
        """Each turn's result, and why the conversation broke off, if it did."""
        agent, thread_id = pipeline.agent(self.preset), f"eval-{uuid.uuid4()}"
        turns: list[AgentPipelineResult] = []
        for number, text in enumerate(case.input, 1):
            last = number == len(case.input)
            try:
                result = agent.run(text, thread_id)
                while result.status == "awaiting_approval" and not (last and case.expect.status == result.status):
                    for approval in result.approvals:
                        approver.decide(approval)
                    result = pipeline.resume(thread_id)
                approver.asked += result.approvals
            except LLMInvocationError:
                result = pipeline.status(thread_id)
            except InvalidInputError as error:
                return [*turns, pipeline.cancel(thread_id)], [f"approver: {error}"]
            turns.append(result)
            if result.status != (wanted := case.expect.status if last else "completed"):
                which = "" if last else f" in turn {number}"
                return turns, [f"status: {result.status}{which}, not {wanted}. {result.error or ''}".strip()]
        return turns, []
