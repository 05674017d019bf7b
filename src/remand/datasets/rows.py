"""From records to the cases that are judged."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from remand.apis.errors import parsing
from remand.apis.speakers import assistant_turns
from remand.case import Case
from remand.datasets.annotations import Annotations
from remand.datasets.cells import (
    TypedFloat,
    is_absent,
    is_blank,
    parse_literal,
    to_passages,
    to_structure,
    to_text,
    unescape_formula,
)
from remand.datasets.columns import UNREAD, Columns, Record
from remand.datasets.message_cells import Unwrapped, with_input_read, with_output_read, with_request
from remand.datasets.source import Data, Source, case_fields
from remand.datasets.traces import with_traces_unpacked
from remand.datasets.turns import Conversation, Turn
from remand.errors import CaseError, ConfigError
from remand.messages import Aside
from remand.values import items

COLUMNS_WITHIN = 1000  # rows; JSON rows may differ in their keys

Values = dict[str, Any]  # a row's value for each role


@dataclass(slots=True)
class Row(Annotations):
    """One row of the data. It has a `case`, or an `error` that says why not."""

    number: int  # a spreadsheet's row, a line of JSON Lines, or a place in a list; from 1
    fields: Mapping[str, Any]  # every column, as it came
    case: Case | None = None  # of a conversation, the last turn's
    error: str | None = None
    conversation: Conversation | None = field(default=None, repr=False, compare=False)  # from `messages`
    raw: str | None = field(default=None, repr=False)  # the JSON object as it was typed

    @property
    def size(self) -> int:
        """About how many characters it holds."""
        if self.raw or self.case is None:
            return len(self.raw or "")
        cells = sum(len(value) for value in self.fields.values() if isinstance(value, str))
        return cells + self.case.size - len(self.case.text) - len(self.case.question)

    @property
    def cases(self) -> list[Case]:
        """The case of each assistant turn that is judged."""
        return [turn.case for turn in self.turns() if turn.has_reply]

    def turns(self) -> list[Turn]:
        if self.conversation:
            return list(self.conversation.turns())
        return [] if self.case is None else [Turn(self.case)]


def read_rows(data: Data, *, labelled: bool = True) -> Iterator[Row]:
    """Stream the rows of a file, a verdict log, or an iterable of cases, dicts or texts.

    A fault of the whole raises `ConfigError`; a fault of one row is its `error`. Unless `labelled`, the
    row's annotations are left unread.
    """
    source = Source.of(data)
    has_cells = source.has_cells
    columns = Columns(source.columns, labelled=labelled)
    for record, values in read_records(source, columns):
        if isinstance(record, Row):
            yield record
            continue
        row = Row(record.number, record.fields, error=record.error, raw=record.raw)
        if record.error is None:
            given = given_values(values, has_cells)
            if to_text(record.fields.get("screened")).lower() == "true" and not is_conversation(given):
                given.setdefault("output", "")  # the log's screened inputs have no reply
            try:
                if is_conversation(given):
                    row.conversation = _conversation(given, last_only=source.turns == "last")
                    row.case = row.conversation.last_case
                elif (case := _case(given, has_cells)) is not None:
                    row.case = case
                else:
                    row.error = columns.why_no_output(record.fields)
            except CaseError as error:
                row.error = str(error)
            if labelled:
                row.annotate(values)
        yield row


def read_records(source: Source, columns: Columns) -> Iterator[tuple[Record | Row, Values]]:
    """Each record with its value for each role. None is given until the needed columns have been seen."""
    records = _with_values(source, columns)
    first: list[tuple[Record | Row, Values]] = []
    has_needed = False
    for record, values in records:
        first.append((record, values))
        has_needed = has_needed or isinstance(record, Row) or not columns.needed.isdisjoint(values)
        if (has_needed and not columns.unseen) or len(first) == COLUMNS_WITHIN:
            break
    if first and (columns.unseen or not has_needed):
        raise _missing_column(source, columns, [record for record, _ in first])
    yield from chain(first, records)


def _missing_column(source: Source, columns: Columns, records: list[Record | Row]) -> ConfigError:
    if all(record.error for record in records):
        return ConfigError(
            f"no row of {source.name} can be read; row {records[0].number}: {records[0].error}"
        )
    names = dict.fromkeys(name for record in records for name in record.fields)
    return columns.missing(next(iter(columns.unseen), "output"), source.name, names)


def _with_values(source: Source, columns: Columns) -> Iterator[tuple[Record | Row, Values]]:
    has_cells = source.has_cells
    items = source.read(columns)
    reads_envelopes = columns.chosen.get("output") or columns.chosen.get("messages")
    if source.may_hold_traces and not reads_envelopes:
        items = with_traces_unpacked(items, source.name)
    for number, item in enumerate(items, 1):
        if isinstance(item, Record):
            values = columns.values(item.fields)
            written_by_remand = "outcome" in values or "sample_weight" in values
            if has_cells and written_by_remand:
                fields = {name: unescape_formula(cell) for name, cell in item.fields.items()}
                if fields != item.fields:
                    item, values = item._replace(fields=fields), columns.values(fields)
            yield item, values
        elif isinstance(item, Row):
            yield item, {}
        elif isinstance(item, Case):
            yield Row(number, case_fields(item), item), {}
        else:
            yield (
                Record(
                    number, {UNREAD: item}, f"it is a {type(item).__name__}, not a case, a dict or a text"
                ),
                {},
            )


def given_values(values: Values, has_cells: bool) -> Values:
    """In a table of cells an empty text can't be told from a missing one, so it counts as missing."""
    is_missing = is_blank if has_cells else is_absent
    return {role: value for role, value in values.items() if not is_missing(value)}


def is_conversation(given: Values) -> bool:
    return "messages" in given and "output" not in given


def _conversation(given: Values, *, last_only: bool) -> Conversation:
    system = given.get("system", given.get("instructions"))
    blocks = parse_literal(system) if isinstance(system, str) and system.startswith("[{") else None
    tools_role = "tools" if "tools" in given else "tool_specs"
    return Conversation(
        to_structure(given["messages"], "messages"),
        system=blocks or system,
        tools=to_structure(given.get(tools_role), tools_role),
        context=to_passages(given.get("context")),
        reference=_as_typed(given.get("reference")),
        last_only=last_only,
    )


def _case(given: Values, has_cells: bool) -> Case | None:
    """None if there is no output and no tool call."""
    calls = to_structure(given["tool_calls"], "tool_calls") if "tool_calls" in given else ()
    if "output" not in given and not calls:
        return None
    output = given.get("output", "")
    history = to_structure(given.get("history", ()), "history")
    case = Case(
        output=str(output) if has_cells else _as_typed(output),
        input=given.get("input"),
        context=to_passages(given.get("context")),
        history=history,
        tool_calls=calls,
        instructions=given.get("instructions"),
        tool_specs=to_structure(given.get("tool_specs", ()), "tool_specs"),
        reference=_as_typed(given.get("reference")),
        asides=_asides(given.get("asides", ())),
    )
    if "input" in given:
        case = with_input_read(case, given["input"], items(history)) or case
    elif request := _request_in_messages(given):
        case = with_request(case, request, items(history))
    return with_output_read(case)


def _request_in_messages(given: Values) -> Unwrapped | None:
    """Beside an output, `messages` is what led to it. The output takes the place of their last reply."""
    messages = given.get("messages")
    messages = parse_literal(messages) if isinstance(messages, str) else to_passages(messages)
    if not isinstance(messages, list | tuple) or not all(isinstance(each, Mapping) for each in messages):
        return None
    turns = assistant_turns(messages)
    end = turns[-1].start if turns and turns[-1].stop == len(messages) else len(messages)
    settings = {"system": given.get("system"), "tools": to_structure(given.get("tools"), "tools")}
    return Unwrapped(list(messages[:end]), [settings])


def _asides(cell: Any) -> tuple[Aside, ...]:
    with parsing("asides column", CaseError):
        listed = to_structure(cell, "asides")
        return tuple(Aside(tuple(each["parts"]), each["kind"], str(each["text"])) for each in listed)


def _as_typed(value: Any) -> Any:
    return value.text if isinstance(value, TypedFloat) else value
