"""A span processor that attributes each new span to a turn. Requires the OpenTelemetry SDK."""

import threading
import weakref
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from .attribution import TurnRecorder, UnattributedSpan, get_candidate_recorders, get_context_recorders

_providers_lock = threading.RLock()
_captured_providers: weakref.WeakSet[TracerProvider] = weakref.WeakSet()
sampler_descriptions: set[str] = set()
"""The description of each captured provider's sampler."""


def capture_spans(provider: TracerProvider) -> None:
    """Read tool calls from a tracer provider other than the global one. Its exporters are unaffected."""
    with _providers_lock:
        if provider in _captured_providers:
            return
        _captured_providers.add(provider)
        sampler_type = type(provider.sampler)
        if sampler_type.__module__.startswith("opentelemetry.sdk.trace."):
            sampler_descriptions.add(provider.sampler.get_description())
        else:  # a subclass inherits a description that may not match its behaviour
            sampler_descriptions.add(sampler_type.__name__)
        provider.add_span_processor(_TurnSpanProcessor())


def capture_global_provider_spans() -> None:
    """Capture the spans of the global tracer provider, or install a fallback provider if none is set."""
    with _providers_lock:
        provider = trace.get_tracer_provider()
        if isinstance(provider, TracerProvider):
            capture_spans(provider)
        elif type(provider) is trace.ProxyTracerProvider:
            # `set_tracer_provider` works once per process, so leave that call to the user.
            trace._TRACER_PROVIDER = _FallbackTracerProvider()


class _TurnSpanProcessor(SpanProcessor):
    def on_start(self, span: Any, parent_context: Any = None) -> None:
        recorders = get_context_recorders()
        if recorders is None:
            # A thread may have OpenTelemetry's context without the recorder's context variable.
            candidates = get_candidate_recorders()
            parent_id = span.parent.span_id if span.parent else None
            recorders = [recorder for recorder in candidates if parent_id in recorder.span_ids]
            if not recorders:
                _record_unattributed_span(span, candidates)
                return
        if len(recorders) != 1:
            _record_unattributed_span(span, recorders)
            return
        recorders[0].spans.append(span)
        recorders[0].span_ids.add(span.context.span_id)


def _record_unattributed_span(span: Any, recorders: list[TurnRecorder]) -> None:
    for recorder in recorders:
        recorder.unattributed_spans.append(UnattributedSpan(span, is_unambiguous=len(recorders) == 1))


class _FallbackTracerProvider(trace.ProxyTracerProvider):
    """Records spans during turns until the user sets a global provider, then delegates to that one."""

    def __init__(self) -> None:
        # Some semantic conventions use several attributes per message.
        limits = SpanLimits(max_span_attributes=SpanLimits.UNSET, max_events=SpanLimits.UNSET)
        self.sdk_provider = TracerProvider(sampler=ALWAYS_ON, span_limits=limits, shutdown_on_exit=False)
        capture_spans(self.sdk_provider)

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        return _FallbackTracer(self, args, kwargs)


class _FallbackTracer(trace.ProxyTracer):
    def __init__(
        self, provider: _FallbackTracerProvider, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._provider = provider
        self._args = args
        self._kwargs = kwargs
        self._sdk_tracer = provider.sdk_provider.get_tracer(*args, **kwargs)

    @property
    def _tracer(self) -> trace.Tracer:
        global_provider = trace.get_tracer_provider()
        if global_provider is not self._provider:
            return global_provider.get_tracer(*self._args, **self._kwargs)
        if get_context_recorders() or get_candidate_recorders():
            return self._sdk_tracer
        return trace.NoOpTracer()
