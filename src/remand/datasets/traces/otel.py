"""OpenTelemetry, from the Collector's file exporter or from Tempo: finding the model calls in it."""

from __future__ import annotations

import base64
import datetime as dt
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from remand.apis.errors import parsing
from remand.case import Case
from remand.datasets.columns import UNREAD, Record, column_key
from remand.datasets.source import case_fields
from remand.datasets.traces.genai import ADK_SCOPE, NO_CONTENT, ModelCall, is_genai_event
from remand.datasets.traces.tree import SpanTree
from remand.errors import CaseError
from remand.values import items

__all__ = ["NO_CONTENT", "SpanReader", "is_telemetry", "unsupported_format"]

_EXPORT_KEYS = (
    "resourceSpans",
    "resourceLogs",
    "resourceMetrics",
    "scopeSpans",
    "scopeLogs",
    "instrumentationLibrarySpans",
)
_MODEL_CALL = "a model call"  # a mark in the tree of spans
_STATUS_ERROR = (2, "STATUS_CODE_ERROR")


def is_telemetry(fields: Mapping[str, Any]) -> bool:
    """Whether this is an export or one of its resources. Tempo wraps them in `trace`, or lists `batches`."""
    holders = [fields, fields.get("trace"), *items(fields.get("batches"))[:1]]
    return any(isinstance(each, Mapping) and not each.keys().isdisjoint(_EXPORT_KEYS) for each in holders)


def unsupported_format(fields: Mapping[str, Any]) -> str | None:
    """The name of a tracing tool whose own download this is."""
    match fields:
        case {"traceID": _, "spans": _} | {"data": [{"traceID": _, "spans": _}, *_]}:
            return "Jaeger"
        case {"traceId": _, "localEndpoint": _}:
            return "Zipkin"
    return None


class SpanReader:
    """A call's messages are on its span, or in log records that may come before or after the span."""

    def __init__(self) -> None:
        self._count = 0
        self._ready: list[Record] = []
        self._logged: dict[str, ModelCall] = {}  # by span id: calls whose records are still coming
        self._without_reply: dict[str, ModelCall] = {}  # spans that log records may yet fill in
        self._agents: list[ModelCall] = []  # the calls under them may yet come
        self._read_from_spans: dict[str, Any] = {}  # with each one's model
        self._read_from_logs: set[str] = set()
        self._tree = SpanTree()

    def read(self, export: Mapping[str, Any]) -> list[Record]:
        """The calls that are complete after this line of the file."""
        try:
            with parsing("export", CaseError):
                self._read_spans([_call_of_span(*found) for found in _members(export, "Spans", "spans")])
                logs = _members(export, "Logs", "logRecords")
                self._read_logs(
                    [record for record, scope in logs if scope != ADK_SCOPE or not record.get("body")]
                )
        except CaseError as error:
            self._add({UNREAD: export}, str(error))
        return self._take_ready()

    def finish(self) -> list[Record]:
        """The rest. A call whose text never came is a bad row."""
        for call in self._logged.values():
            if call.has_reply or call.span_id not in self._without_reply:
                self._emit_logged(call)
        for span_id, call in self._without_reply.items():
            if span_id not in self._read_from_logs and not self._is_traced_twice(call):
                self._emit(call)
        for agent in self._agents:
            if not self._only_repeats(agent):
                self._emit(agent)
        return self._take_ready()

    def _read_spans(self, spans: list[ModelCall]) -> None:
        for span in spans:
            self._tree.link(span.span_id, span.parent_id)
        kinds = [span.kind for span in spans]
        for call, kind in zip(spans, kinds, strict=True):
            if kind != "model" or call.span_id in self._read_from_logs:
                continue
            self._tree.mark(call.span_id, _MODEL_CALL)
            if call.has_reply:
                self._read_from_spans[call.span_id] = call.model
                self._emit(call)
            else:
                self._without_reply[call.span_id or str(len(self._without_reply))] = call
        agents = (span for span, kind in zip(spans, kinds, strict=True) if kind == "agent")
        self._agents += [agent for agent in agents if not self._only_repeats(agent)]

    def _only_repeats(self, agent: ModelCall) -> bool:
        """Whether an agent's span adds nothing to the calls that are known under it."""
        if not agent.has_reply:
            return self._tree.is_below(agent.span_id, _MODEL_CALL)
        try:
            with parsing("span", CaseError):
                return all(self._tree.is_below(agent.span_id, _digest(case)) for case in agent.cases())
        except CaseError:
            return False

    def _is_traced_twice(self, call: ModelCall) -> bool:
        """Whether a span with no text is a framework's around an SDK's, or an SDK's inside a framework's."""
        if self._tree.is_below(call.span_id, _MODEL_CALL):
            return True
        if call.parent_id not in self._read_from_spans:
            return False
        inner, outer = str(call.model or ""), str(self._read_from_spans[call.parent_id] or "")
        return inner in outer or outer in inner  # a framework may put the vendor's name in front

    def _read_logs(self, records: list[Mapping[str, Any]]) -> None:
        if not records:
            return
        untouched = dict.fromkeys(self._logged)
        for record in records:
            attributes = _attributes(record)
            name = str(record.get("eventName") or attributes.get("event.name"))
            if not is_genai_event(name):
                continue
            span_id = _hex(record.get("spanId"))
            untouched.pop(span_id, None)
            if span_id in self._logged and self._logged[span_id].is_ended_by(name):
                self._emit_logged(self._logged.pop(span_id))
            if span_id not in self._logged:
                time = record.get("timeUnixNano") or record.get("observedTimeUnixNano")
                self._logged[span_id] = ModelCall(
                    span_id, _hex(record.get("traceId")) or None, time=_iso_time(time)
                )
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
            reply = _digest(case)
            if self._tree.is_below(call.span_id, reply) or self._tree.is_above(call.span_id, reply):
                continue
            self._tree.mark(call.span_id, reply)
            self._add(fields | labels | case_fields(case))

    def _add(self, fields: Mapping[str, Any], error: str | None = None) -> None:
        self._count += 1
        self._ready.append(Record(self._count, fields, error))

    def _take_ready(self) -> list[Record]:
        ready, self._ready = self._ready, []
        return ready


def _is_label(key: str) -> bool:
    return key[:5].lower() == "label" and column_key(key).partition(".")[0] == "label"


def _digest(case: Case) -> bytes:
    """Equal for two records of one call, which may differ in their spacing and in the history they keep."""
    texts = ["".join(text.split()) for text in (case.question, case.text, *case.calls)]
    return hashlib.sha256(ascii(texts).encode()).digest()


def _members(export: Mapping[str, Any], signal: str, key: str) -> Iterator[tuple[Mapping[str, Any], Any]]:
    """The spans or log records of an export, or of one resource in it, each with its library's name."""
    export = export.get("trace", export)
    for resource in export.get(f"resource{signal}") or export.get("batches") or [export]:
        for scope in [
            *resource.get(f"scope{signal}", ()),
            *resource.get(f"instrumentationLibrary{signal}", ()),
        ]:
            library = scope.get("scope") or scope.get("instrumentationLibrary") or {}
            yield from ((member, library.get("name")) for member in scope.get(key, ()))


def _hex(given: Any) -> str:
    """An id as the tracing tools show it. Tempo's API gives it in base64, which always ends in "=" here."""
    text = str(given or "")
    return base64.b64decode(text).hex() if text.endswith("=") else text


def _call_of_span(span: Mapping[str, Any], scope: str | None) -> ModelCall:
    call = ModelCall(
        _hex(span.get("spanId")),
        _hex(span.get("traceId")) or None,
        parent_id=_hex(span.get("parentSpanId")) or None,
        scope=scope,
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
