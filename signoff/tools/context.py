"""What a tool can know about the call that it serves."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from signoff.approvals import FollowUp
from signoff.encoding import dumps, loads
from signoff.errors import InvalidInputError
from signoff.secrets import USUAL, Secrets
from signoff.tools.arguments import parse_arguments, show

if TYPE_CHECKING:
    from sqlmodel import Session

    from signoff.persistence.database import Database
    from signoff.tools.tool import Tool


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Give a tool a parameter of this type to receive it. The model never sees that parameter."""

    database: "Database" = field(repr=False)
    """The gate's database."""
    idempotency_key: str
    """The same for every attempt at this call, in any process. Pass it to services that take one."""
    secrets: Secrets = field(default=USUAL, repr=False)
    """What is masked in this call's preview, result and error."""
    thread_id: str | None = None
    """With `run_id`, the run that made the call. Both are `None` in a direct request."""
    run_id: str | None = None
    user: str | None = None
    tenant: str | None = None
    context_json: str = field(default="{}", repr=False)
    on_begin: "Callable[[ToolContext], object] | None" = field(default=None, repr=False)
    """The gate's function that is run at the start of this call's transaction."""
    find_tool: "Callable[[str], Tool] | None" = field(default=None, repr=False, compare=False)
    queue: Callable[[FollowUp], None] | None = field(default=None, repr=False, compare=False)
    """Takes the follow-ups of one run of a database tool."""

    @property
    def context(self) -> dict[str, Any]:
        """What the request was given as `context`. It is a new copy each time, so a trial cannot change it."""
        context: dict[str, Any] = loads(self.context_json)
        return context

    def after_commit(self, tool: "str | Callable[..., Any]", /, **args: Any) -> None:
        """Queue a call of an external tool, to be made once this write has committed, and never otherwise.

        The approver sees it beside the rows. `tool` is one of the gate's or a registered one, or its name.
        """
        if self.queue is None or self.find_tool is None:
            raise InvalidInputError("ctx.after_commit works only in a tool with effect='database'.")
        named = getattr(tool, "_signoff_tool", tool)
        found = self.find_tool(getattr(named, "name", None) or getattr(named, "__name__", None) or str(named))
        if found.effect != "external":
            message = f"ctx.after_commit takes an external tool, and {found.name} has the effect {found.effect!r}."
            raise InvalidInputError(message, hint="Do that work in this tool itself.")
        try:
            arguments = found.validate(parse_arguments(dumps(show(args))))
        except InvalidInputError as error:  # unwrapped, it would read as a fault in this tool's own arguments
            raise InvalidInputError(f"The follow-up {found.name} cannot take its arguments. {error}") from None
        self.queue(FollowUp(tool=found.name, args=arguments.shown))

    @property
    def session(self) -> "Session":
        """The call's transaction in a database tool, and a session that only reads in any other."""
        from signoff.persistence.tool_session import current_tool_session

        running = current_tool_session.get()
        if running is None:
            raise InvalidInputError(
                "ctx.session exists only while its tool is running.",
                hint="To use it on another thread, start that thread's work with contextvars.copy_context().run.",
                thread_id=self.thread_id,
                run_id=self.run_id,
            )
        return running.session()
