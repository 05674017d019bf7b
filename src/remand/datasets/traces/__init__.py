"""Traces and invocation logs, as a plain row for each model call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from remand.datasets.columns import Record
from remand.datasets.traces import bedrock, otel
from remand.errors import ConfigError


def with_traces_unpacked(items: Iterable[Any], source_name: str) -> Iterator[Any]:
    """Each record of a trace gives way to the rows of its model calls. All else comes through as it is."""
    spans = otel.SpanReader()
    advice, has_rows = None, False
    for item in items:
        is_readable = isinstance(item, Record) and item.error is None
        if is_readable and otel.is_telemetry(item.fields):
            advice, records = otel.NO_CONTENT, spans.read(item.fields)
        elif is_readable and bedrock.is_invocation(item.fields):
            advice, records = bedrock.NO_CONTENT, bedrock.read(item)
        elif is_readable and (tool := otel.unsupported_format(item.fields)):
            raise ConfigError(
                f"{source_name} is in {tool}'s own format, which is not supported; "
                "export the trace as OTLP JSON, with the Collector's file exporter"
            )
        else:
            records = [item]
        has_rows = has_rows or bool(records)
        yield from records
    last = spans.finish()
    if advice and not has_rows and not last:
        raise ConfigError(f"{source_name} has no model call to judge: {advice}")
    yield from last
