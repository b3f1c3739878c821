"""Where a command's log lines and OpenTelemetry spans go."""

import logging
import os
import sys

from signoff.cli import output
from signoff.display.terminal import safe
from signoff.errors import AgentPipelineError


class _SafeFormatter(logging.Formatter):
    """Escapes control characters, since a log line may quote a model or a tool."""

    def format(self, record: logging.LogRecord) -> str:
        return safe(super().format(record))


class _BriefFormatter(_SafeFormatter):
    """Leaves out the traceback, unless $SIGNOFF_DEBUG is set."""

    def format(self, record: logging.LogRecord) -> str:
        return super().format(record) if os.environ.get("SIGNOFF_DEBUG") else safe(record.getMessage())


def log_to_standard_error(name: str) -> None:
    """Print this logger's lines from INFO up, with their times."""
    log = logging.getLogger(name)
    if not log.hasHandlers():  # otherwise --app has set logging up its own way
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(_SafeFormatter("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)


def start_monitoring() -> None:
    """Make warnings safe to print, and export spans if the standard variables name a collector."""
    if logging.lastResort:
        logging.lastResort.setFormatter(_BriefFormatter())
    named = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if not named or "otlp" not in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"):
        return
    from signoff import telemetry

    try:
        if not telemetry.is_instrumented():  # the --app module may have made its own choices
            telemetry.instrument()
    except AgentPipelineError as error:
        output.note(f"No spans are exported. {error}", "yellow")
