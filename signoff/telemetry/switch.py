"""Switching spans on and off."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

from signoff import events
from signoff.errors import AgentPipelineError, install_hint

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider as SdkProvider
    from opentelemetry.trace import TracerProvider

_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_undo: list[ExitStack] = []


def instrument(tracer_provider: "TracerProvider | None" = None, *, content: bool | None = None) -> None:
    """Make spans for every run from now on. A second call replaces the first.

    Args:
        tracer_provider: The default is the application's global one if it has set one, else one that exports over
            OTLP/HTTP as the standard `OTEL_*` variables say.
        content: Whether spans hold messages, arguments, results and the text of errors. The default is no, unless
            `$OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT` says so.
    """
    if content is None:
        content = os.environ.get(_CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")
    with ExitStack() as undo:
        try:
            from opentelemetry import trace

            from signoff.telemetry.spans import Spans

            provider = tracer_provider or trace.get_tracer_provider()
            if isinstance(provider, trace.ProxyTracerProvider):
                provider = exporting = _exporting_provider()
                undo.callback(exporting.shutdown)
        except ImportError as error:
            hint = install_hint("otel")
            raise AgentPipelineError(f"Spans need the `otel` extra ({error}).", hint=hint) from None
        uninstrument()
        spans = Spans(provider.get_tracer("signoff"), content=content)
        undo.callback(spans.close)
        events.observers.append(spans)
        undo.callback(events.observers.remove, spans)
        _undo.append(undo.pop_all())


def uninstrument() -> None:
    """Stop making spans. If `instrument` made the exporter, send what it still holds, as happens at exit anyway."""
    while _undo:
        _undo.pop().close()


def is_instrumented() -> bool:
    return bool(_undo)


def _exporting_provider() -> "SdkProvider":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol == "grpc":
        hint = "Use http/protobuf and the collector's HTTP port, or pass `instrument` a provider of your own."
        raise AgentPipelineError("signoff's own exporter does not speak gRPC.", hint=hint)
    resource = Resource.create({"service.name": "signoff", **OTELResourceDetector().detect().attributes})
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
