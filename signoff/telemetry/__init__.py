"""OpenTelemetry spans for every run in this process, in the GenAI semantic conventions. Needs the `otel` extra."""

from signoff.telemetry.switch import instrument, is_instrumented, uninstrument

__all__ = ["instrument", "is_instrumented", "uninstrument"]
