"""Events as a readable conversation, whether they are live or replayed."""

from datetime import datetime

from rich.console import Console
from rich.status import Status
from rich.text import Text

from signoff import events
from signoff.display.terminal import approval_panel, call_text, cell, line, spent, text
from signoff.encoding import dumps
from signoff.results import AgentPipelineResult

_VERBS = {"approve": ("approved", "green"), "edit": ("edited", "yellow"), "reject": ("rejected", "red")}
_BRIEF = 160


def status_text(result: AgentPipelineResult) -> Text:
    if result.ready:
        return Text("ready", "cyan")
    colours = {"completed": "green", "failed": "red", "cancelled": "dim", "running": "cyan", "queued": "cyan"}
    return Text(result.status, colours.get(result.status, "yellow"))


def summary(result: AgentPipelineResult) -> Text:
    """The line that ends a turn."""
    return Text.assemble(status_text(result), line(f" · {spent(result)}", "dim"))


class Transcript:
    """Shows a run as it happens: text as it arrives, and each tool call as it finishes."""

    def __init__(self, console: Console, *, with_text: bool = True) -> None:
        self.console = console
        self.said = ""
        """What has been shown of the model's latest reply."""
        self._with_text = with_text
        self._calls: dict[str, Text] = {}
        self._open: str | None = None
        self._spinner: Status | None = None
        self._limit: int | None = _BRIEF

    def show(self, event: events.Event) -> None:
        match event:
            case events.Text() | events.Reasoning() if self._with_text:
                self._piece(event)
            case events.StepStart():
                self.said = ""
                self._spin(Text("thinking", "dim"))
            case events.ToolStart():
                self._calls[event.call_id] = call_text(event.name, event.args, self._limit)
                self._spin_for_calls()
            case events.ToolEnd():
                self._tool_end(event)
                self._spin_for_calls()
            case events.Compaction():
                self.print(Text(f"{event.turns} earlier turn(s) left the model's window.", "dim"))

    def print(self, what: Text) -> None:
        self.end_line()
        self.console.print(what, soft_wrap=True)

    def end_line(self) -> None:
        """Stop the spinner and finish the line, so that something else can be printed."""
        if self._spinner:
            self._spinner.stop()
            self._spinner = None
        if self._open:
            self.console.print()
            self._open = None

    def _piece(self, event: events.Text | events.Reasoning) -> None:
        if self._open != event.type:
            self.end_line()
            self.console.print(Text("agent › ", "bold magenta") if event.type == "text" else Text("… ", "dim"), end="")
            self._open = event.type
        self.said += event.text if event.type == "text" else ""
        self.console.print(text(event.text, "" if event.type == "text" else "dim italic"), end="", soft_wrap=True)

    def _tool_end(self, event: events.ToolEnd) -> None:
        result, call = event.result, self._calls.pop(event.call_id, line(event.name))
        mark = Text("  ✓ ", "green") if result.ok else Text("  ✗ ", "red")
        self.print(Text.assemble(mark, call, (f" {_duration(event.seconds)}", "dim")))
        value = result.error if not result.ok else result.content
        whole = value if isinstance(value, str) else dumps(value)
        shown = line(f"    {whole}", "dim" if result.ok else "red", self._limit and 3 * self._limit)
        if self._limit and result.ok:
            shown.truncate(self.console.width, overflow="ellipsis")
        self.print(shown)

    def _spin_for_calls(self) -> None:
        if self._calls:
            self._spin(Text(", ").join(self._calls.values()))

    def _spin(self, label: Text) -> None:
        self.end_line()
        if self.console.is_interactive:
            self._spinner = self.console.status(label)
            self._spinner.start()


class Replay(Transcript):
    """Shows a finished run, with what a live reader sees elsewhere: the request, approvals, timings and the ending."""

    def __init__(self, console: Console, *, full: bool = False) -> None:
        super().__init__(console)
        self._limit = None if full else _BRIEF
        self._asked: dict[str, datetime] = {}

    def show(self, event: events.Event) -> None:
        match event:
            case events.RunStart(resumed=False):
                self.print(
                    line(f"run {event.run_id} · thread {event.thread_id} · {event.apid} · {cell(event.at)}", "dim")
                )
                self.print(Text.assemble(("you › ", "bold cyan"), text(event.user_input)))
            case events.RunStart():
                self.print(Text(f"resumed {cell(event.at)}", "dim"))
            case events.StepEnd():
                tokens = f" · {event.usage.total_tokens:,} tokens" if event.usage else ""
                self.print(line(f"  step {event.step} · {event.model} · {_duration(event.seconds)}{tokens}", "dim"))
            case events.ApprovalRequested():
                self.end_line()
                self._asked[event.approval.id] = event.at
                self.console.print(approval_panel(event.approval))
            case events.ApprovalDecided():
                self._decided(event)
            case events.RunEnd():
                self.print(summary(event.result))
                if event.result.error:
                    self.print(text(event.result.error, "yellow"))
            case events.RunError():
                self.print(text(f"failed · {event.error_type}: {event.error}", "red"))
            case _:
                super().show(event)

    def _decided(self, event: events.ApprovalDecided) -> None:
        decision, asked = event.decision, self._asked.get(event.approval.id)
        verb, colour = _VERBS[decision.verdict] if decision else (event.approval.state, "yellow")
        who = f" by {decision.by}" if decision else ""
        wait = f" after {_duration(event.at.timestamp() - asked.timestamp())}" if asked else ""
        why = f": {decision.reason}" if decision and decision.reason else ""
        edit = f" to {dumps(decision.args)}" if decision and decision.args else ""
        self.print(line(f"  {event.approval.tool} {verb}{edit}{who}{wait}{why}", colour))

    def _spin(self, label: Text) -> None:
        self.end_line()


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
