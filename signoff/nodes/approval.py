"""The `approval` node: open the round's approvals, pause, and take the answer.

It runs once to ask and once more to pause, so that the state says which requests an answer belongs to. It never calls
`interrupt` twice in one run of the node: LangGraph would replay the first answer.
"""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from signoff.errors import AgentPipelineError, ApprovalClosedError, InvalidInputError
from signoff.gate import running
from signoff.gate.approvals.answers import (
    ANSWER_SCHEMA,
    decided_nothing,
    interrupt_payload,
    is_first_question,
    record_answer,
)
from signoff.gate.approvals.expiry import expire_among
from signoff.runs.invocation import Invocation

_RESUME_MAP = "__pregel_resume_map"


def approval(invocation: Invocation, config: RunnableConfig) -> str | None:
    if invocation.error:
        raise invocation.error
    if invocation.in_tool:
        message = f"The agent {invocation.log.run.apid!r} needs an approval, but the tool that called it cannot wait."
        invocation.fail(InvalidInputError(message, hint="Register agent.as_tool() in place of that tool."))
        return None
    log, shown = invocation.log, invocation.shown
    if log.approvals:
        expire_among(invocation.database, log.open_approvals)
        invocation.refresh()
    if shown:
        unchanged = shown == _open(invocation)
        payload = interrupt_payload(log.open_approvals, invocation.note)
        invocation.note = None
        try:
            answer = interrupt(payload, response_schema=ANSWER_SCHEMA)
        except GraphInterrupt:
            if unchanged:
                raise
        else:
            _take(invocation, answer, config)
    invocation.shown = {}
    if invocation.error:
        return "approval"  # raising here would leave the answer in the checkpoint, to be replayed for ever
    if log.unanswered:
        running.ask(invocation, invocation.plan)
        invocation.shown = _open(invocation)
    if not invocation.shown:
        invocation.note = None
    return None


def _open(invocation: Invocation) -> dict[str, str]:
    return {approval.id: approval.digest for approval in invocation.log.open_approvals}


def _take(invocation: Invocation, answer: Any, config: RunnableConfig) -> None:
    """Record an answer, or note why it decides nothing."""
    asked = invocation.log.approvals
    if not invocation.shown.keys() <= asked.keys():
        invocation.note = decided_nothing("It belongs to an earlier run.")
        return
    shown = [asked[identity].approval for identity in invocation.shown]
    must_name = _must_name(invocation, answer, config)
    try:
        record_answer(invocation.config, answer, shown, invocation.shown, must_name=must_name)
    except AgentPipelineError as error:
        invocation.note = decided_nothing(error)
        invocation.refresh()
        if isinstance(error, ApprovalClosedError) and not invocation.log.open_approvals:
            invocation.error = error
    else:
        invocation.refresh()


def _must_name(invocation: Invocation, answer: Any, config: RunnableConfig) -> bool:
    """LangGraph hands a repeated bare answer to the next question, so only the run's first may get one."""
    by_interrupt_id = config["configurable"].get(_RESUME_MAP) or {}
    if invocation.named_checkpoint or any(value is answer for value in by_interrupt_id.values()):
        return False
    return not is_first_question([stored.approval for stored in invocation.log.approvals.values()])
