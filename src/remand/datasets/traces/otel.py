"""OpenTelemetry, as the Collector's file exporter writes it: finding the model calls among spans and logs."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator, Mapping
from typing import Any

from remand.apis.errors import parsing
from remand.datasets.columns import UNREAD, Record, column_key
from remand.datasets.source import case_fields
from remand.datasets.traces.genai import NO_CONTENT, ModelCall, is_genai_event
from remand.errors import CaseError

__all__ = ["NO_CONTENT", "SpanReader", "is_telemetry"]

_EXPORT_KEYS = ("resourceSpans", "resourceLogs", "resourceMetrics", "scopeSpans", "scopeLogs")
_STATUS_ERROR = (2, "STATUS_CODE_ERROR")


def is_telemetry(fields: Mapping[str, Any]) -> bool:
    return not fields.keys().isdisjoint(_EXPORT_KEYS)


class SpanReader:
    """A call's messages are on its span, or in log records that may come before or after the span."""

    def __init__(self) -> None:
        self._count = 0
        self._ready: list[Record] = []
        self._logged: dict[str, ModelCall] = {}  # by span id: calls whose records are still coming
        self._without_reply: dict[str, ModelCall] = {}  # spans that log records may yet fill in
        self._read_from_spans: set[str] = set()
        self._read_from_logs: set[str] = set()
        self._outer_spans: set[str] = set()  # a framework's span around an SDK's span of the same call

    def read(self, export: Mapping[str, Any]) -> list[Record]:
        """The calls that are complete after this line of the file."""
        try:
            with parsing("export", CaseError):
                self._read_spans(list(_members(export, "Spans", "spans")))
                self._read_logs(list(_members(export, "Logs", "logRecords")))
        except CaseError as error:
            self._add({UNREAD: export}, str(error))
        return self._take_ready()

    def finish(self) -> list[Record]:
        """The rest. A call whose text never came is a bad row."""
        for call in self._logged.values():
            if call.has_reply or call.span_id not in self._without_reply:
                self._emit_logged(call)
        for span_id, call in self._without_reply.items():
            is_known = span_id in self._read_from_logs or span_id in self._outer_spans
            if not is_known and call.parent_id not in self._read_from_spans:
                self._emit(call)
        return self._take_ready()

    def _read_spans(self, spans: list[Mapping[str, Any]]) -> None:
        calls = [call for call in map(_call_of_span, spans) if call.is_model_call]
        self._outer_spans.update(call.parent_id for call in calls if call.parent_id and call.has_reply)
        for call in calls:
            if call.span_id in self._outer_spans or call.span_id in self._read_from_logs:
                continue
            if call.has_reply:
                self._read_from_spans.add(call.span_id)
                self._emit(call)
            else:
                self._without_reply[call.span_id or str(len(self._without_reply))] = call

    def _read_logs(self, records: list[Mapping[str, Any]]) -> None:
        if not records:
            return
        untouched = dict.fromkeys(self._logged)
        for record in records:
            attributes = _attributes(record)
            name = str(record.get("eventName") or attributes.get("event.name"))
            if not is_genai_event(name):
                continue
            span_id = record.get("spanId", "")
            untouched.pop(span_id, None)
            if span_id in self._logged and self._logged[span_id].is_ended_by(name):
                self._emit_logged(self._logged.pop(span_id))
            if span_id not in self._logged:
                time = record.get("timeUnixNano") or record.get("observedTimeUnixNano")
                self._logged[span_id] = ModelCall(span_id, record.get("traceId"), time=_iso_time(time))
            self._logged[span_id].add_event(name, attributes, _value(record.get("body")))
        # A call's last choices may be in the next export, so it is complete once an export leaves it alone.
        for span_id in untouched:
            if self._logged[span_id].has_reply:
                self._emit_logged(self._logged.pop(span_id))

    def _emit_logged(self, call: ModelCall) -> None:
        if call.span_id and call.span_id in self._read_from_spans:
            return
        if span := self._without_reply.pop(call.span_id, None):
            call.attributes = span.attributes | call.attributes
        if call.span_id:
            self._read_from_logs.add(call.span_id)
        self._emit(call)

    def _emit(self, call: ModelCall) -> None:
        labels = {key: value for key, value in call.attributes.items() if _is_label(key)}
        fields = {"id": call.span_id, "trace_id": call.trace_id, "time": call.time, "model": call.model}
        try:
            with parsing("span", CaseError):
                cases = call.cases()
        except CaseError as error:
            self._add(fields | labels, str(error))
            return
        for case in cases:
            self._add(fields | labels | case_fields(case))

    def _add(self, fields: Mapping[str, Any], error: str | None = None) -> None:
        self._count += 1
        self._ready.append(Record(self._count, fields, error))

    def _take_ready(self) -> list[Record]:
        ready, self._ready = self._ready, []
        return ready


def _is_label(key: str) -> bool:
    return key[:5].lower() == "label" and column_key(key).partition(".")[0] == "label"


def _members(export: Mapping[str, Any], signal: str, key: str) -> Iterator[Mapping[str, Any]]:
    """The spans or log records of an export, or of one resource in it."""
    for resource in export.get(f"resource{signal}", [export]):
        for scope in resource.get(f"scope{signal}", ()):
            yield from scope.get(key, ())


def _call_of_span(span: Mapping[str, Any]) -> ModelCall:
    call = ModelCall(
        span.get("spanId", ""),
        span.get("traceId"),
        parent_id=span.get("parentSpanId") or None,
        time=_iso_time(span.get("startTimeUnixNano")),
        failed=(span.get("status") or {}).get("code") in _STATUS_ERROR,
        attributes=_attributes(span),
    )
    for event in span.get("events", ()):
        if is_genai_event(event.get("name")):
            call.add_event(event["name"], _attributes(event))
    return call


def _attributes(holder: Mapping[str, Any], key: str = "attributes") -> dict[str, Any]:
    return {str(pair["key"]): _value(pair.get("value")) for pair in holder.get(key, ())}


def _value(typed: Mapping[str, Any] | None) -> Any:
    """OTLP's JSON wraps each value in an object that names its type."""
    if not typed:
        return None
    [(kind, value)] = typed.items()
    if kind == "kvlistValue":
        return _attributes(value, "values")
    if kind == "arrayValue":
        return [_value(item) for item in value.get("values", ())]
    return int(str(value)) if kind == "intValue" else value


def _iso_time(nanoseconds: Any) -> str | None:
    if not nanoseconds:
        return None
    moment = dt.datetime.fromtimestamp(0, dt.UTC) + dt.timedelta(
        microseconds=int(str(nanoseconds)) % 2**64 // 1000
    )
    return moment.isoformat(timespec="milliseconds")
