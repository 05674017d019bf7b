"""Verdicts as OpenTelemetry spans and events, for a program that has set up an SDK."""

from __future__ import annotations

import os
import sys
from typing import Any

from opentelemetry import trace

from remand.records.entry import CAPTURE, CONVERSATION_TAG, PLAIN_FIELDS, UNJUDGED, Entry
from remand.verdict import Finding

EVENT = "gen_ai.evaluation.result"

_tracer = trace.get_tracer("remand")


def emit(entry: Entry) -> None:
    """One span under the caller's current one, with an event for each finding."""
    verdict = entry.verdict
    end = int(entry.time * 1e9)
    span = _tracer.start_span("remand.verdict", start_time=end - int(verdict.seconds * 1e9))
    events = _event_logger()
    if not (span.is_recording() or events):
        return
    capture = os.environ.get(CAPTURE, "").lower()
    on_span = capture in ("true", "span_only", "span_and_event")
    on_events = capture in ("true", "event_only", "span_and_event")
    texts = _masked(entry) if on_span or on_events else {}
    output = texts["output"] if on_span else None
    span.set_attributes(_without_none(_attributes(entry) | {"remand.output": output}))
    if verdict.cause:
        span.set_status(trace.StatusCode.ERROR, verdict.cause)
    for index, finding in enumerate(verdict.findings):
        attributes = _evaluation(finding, texts["findings"][index]["justification"] if on_events else None)
        if events:
            context = trace.set_span_in_context(span)
            events.emit(event_name=EVENT, timestamp=end, context=context, attributes=attributes)
        else:
            span.add_event(EVENT, attributes, end)
    span.end(end)


def _event_logger() -> Any:
    """The conventions send events through the logs API. Without an SDK for that, they go on the span."""
    if "opentelemetry.sdk._logs" not in sys.modules:
        return None
    from opentelemetry import _logs

    provider = _logs.get_logger_provider()
    return provider.get_logger("remand") if hasattr(provider, "force_flush") else None


def _masked(entry: Entry) -> dict[str, Any]:
    from remand.records.masked import masked

    return masked(entry)


def _attributes(entry: Entry) -> dict[str, Any]:
    verdict = entry.verdict
    return {
        "remand.verdict.id": verdict.id,
        "remand.outcome": entry.outcome,
        "remand.score": None if entry.outcome == UNJUDGED else verdict.score,
        "error.type": verdict.cause,
        "gen_ai.conversation.id": verdict.tags.get(CONVERSATION_TAG),
        **{f"remand.{name}": getattr(entry, name) for name in PLAIN_FIELDS},
        **{f"remand.tags.{key}": value for key, value in verdict.tags.items()},
        **{f"remand.usage.{name}": value for name, value in verdict.usage.to_dict().items()},
    }


def _evaluation(finding: Finding, explanation: str | None) -> dict[str, Any]:
    return _without_none(
        {
            "gen_ai.evaluation.name": finding.check,
            "gen_ai.evaluation.score.value": None if finding.score is None else float(finding.score),
            "gen_ai.evaluation.score.label": finding.outcome,
            "gen_ai.evaluation.explanation": explanation,
            "error.type": finding.cause,
            "remand.threshold": float(finding.threshold),
            "remand.judge": finding.judge,
        }
    )


def _without_none(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
