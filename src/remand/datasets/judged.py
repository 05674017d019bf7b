"""A row with its verdict: the columns that `batch` adds, and reading them back."""

from __future__ import annotations

import contextlib
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from remand.apis.conversation import read_messages
from remand.case import Case
from remand.checks.base import Check, Question
from remand.checks.fingerprints import fingerprint
from remand.datasets.annotations import Annotations
from remand.datasets.cells import is_blank, to_identifier, to_number, to_structure, to_text
from remand.datasets.columns import Columns, column_key
from remand.datasets.formats.base import ColumnType, OutputRow
from remand.datasets.rows import Row, Values, read_records
from remand.datasets.source import Data, Source
from remand.errors import CaseError, ConfigError
from remand.messages import Message
from remand.verdict import Finding, Usage, Verdict

_PER_CHECK: dict[str, ColumnType] = {"outcome": "text", "score": "integer", "justification": "text"}
_TEXT_ROLES = ("input", "output", "tool_calls", "messages")


@dataclass(frozen=True, slots=True)
class Judged:
    """What judging a row gives. It unpacks as `row, verdict, reused`."""

    row: Row
    verdict: Verdict  # of a conversation, the first turn's that did not pass; undecided for a bad row
    reused: bool = False  # the scores are from an identical case or an earlier run, so nothing was paid
    turn: int | None = None  # the index of the message that did not pass
    case: Case | None = None  # the case of that turn, or else of the last
    findings: tuple[Finding, ...] = ()  # each check's worst finding in any turn
    usage: Usage = field(default_factory=Usage)  # what the scores cost when they were paid for
    faults: tuple[Finding, ...] = ()  # the undecided findings of any turn that another run may decide
    turn_of: Mapping[str, int | None] = field(default_factory=dict)  # for each of `findings` that is no pass

    def __iter__(self) -> Iterator[Any]:
        return iter((self.row, self.verdict, self.reused))


class VerdictColumns:
    """The columns that are added to each row."""

    def __init__(self, checks: Sequence[Check], prefix: str = "", *, per_check: bool = False) -> None:
        self._prefix = prefix
        self._wordings = {check.name: fingerprint(check) for check in checks if isinstance(check, Question)}
        self._own_columns = [check.name for check in checks] if per_check else []

    def types(self, *, has_conversations: bool) -> dict[str, ColumnType]:
        types: dict[str, ColumnType] = {**_PER_CHECK, "findings": "findings"}
        if has_conversations:
            types["turn"] = "integer"
        for check in self._own_columns:
            types |= {f"{column}.{check}": kind for column, kind in _PER_CHECK.items()}
        return {self._prefix + name: kind for name, kind in types.items()}

    def output_row(self, judged: Judged) -> OutputRow:
        row, verdict = judged.row, judged.verdict
        added = {
            "outcome": verdict.outcome,
            "score": verdict.score,
            "justification": verdict.justification,
            "findings": [self._stored(finding, judged) for finding in judged.findings],
        }
        if row.conversation:
            added["turn"] = judged.turn
        for check in self._own_columns:
            finding = next((finding for finding in judged.findings if finding.check == check), None)
            added |= {f"{column}.{check}": getattr(finding, column, None) for column in _PER_CHECK}
        if self._prefix:
            added = {self._prefix + name: value for name, value in added.items()}
        return OutputRow(row.fields, added, row.raw)

    def _stored(self, finding: Finding, judged: Judged) -> dict[str, Any]:
        turn = {"turn": judged.turn_of.get(finding.check)} if judged.row.conversation else {}
        return finding.to_dict() | {"wording": self._wordings.get(finding.check)} | turn


@dataclass(slots=True)
class JudgedRow(Annotations):
    """A row of a judged file. It has no case, which takes far longer to build than the row to read."""

    number: int
    fields: Mapping[str, Any]  # the user's own columns, without those that `batch` added
    score: int | None = None
    justification: str = ""
    turn: int | None = None
    _values: Values = field(default_factory=dict, repr=False, compare=False)

    @property
    def input(self) -> str:
        """The input, or what the user said in the conversation."""
        if not is_blank(self._values.get("input")):
            return to_text(self._values["input"])
        return "\n".join(
            message.text for message in self._messages() if message.role == "user" and message.text
        )

    @property
    def input_key(self) -> str | None:
        """The input, without what a spreadsheet may change in it. It matches rows that have no id."""
        text = to_identifier(self._values.get("input")) or self.input
        return " ".join(unicodedata.normalize("NFC", text).split()) or None

    @property
    def output(self) -> str:
        """The output and its tool calls. Of a conversation, those of the turn that decided."""
        parts = [to_text(self._values.get(role)) for role in ("output", "tool_calls")]
        if is_blank(self._values.get("output")):
            replies = [message for message in self._messages(self.turn or 0) if message.role == "assistant"]
            if replies:
                reply = replies[-1] if self.turn is None else replies[0]
                parts = [reply.text, *(call.text for call in reply.tool_calls)]
        return "\n".join(part for part in parts if part and part != "[]")

    def _messages(self, start: int = 0) -> list[Message]:
        with contextlib.suppress(CaseError):  # the row's verdict already says what is wrong with them
            messages = to_structure(self._values.get("messages"), "messages")
            if isinstance(messages, list | tuple):
                return read_messages(messages[start:])
        return []


def read_judged(data: Data) -> Iterator[JudgedRow]:
    """Stream the rows of a file that `batch` wrote, or of a verdict log, however a spreadsheet saved them."""
    source = Source.of(data)
    columns = Columns(source.columns, labelled=True, judged=True)
    own_columns: dict[tuple[str, ...], list[str]] = {}
    for record, values in read_records(source, columns):
        names = tuple(record.fields)
        if names not in own_columns:
            own_columns = {names: _own_columns(names, columns.roles(names))}
        row = JudgedRow(record.number, {name: record.fields[name] for name in own_columns[names]})
        row.annotate(values)
        if row.outcome is None:
            reason = record.error or "its outcome is not pass, fail or undecided"
            raise ConfigError(f"{source.name}, row {record.number}: {reason}")
        row.score, row.turn = _whole(values.get("score")), _whole(values.get("turn"))
        row.justification = to_text(values.get("justification"))
        row._values = {role: values[role] for role in _TEXT_ROLES if role in values}
        yield row


def _own_columns(names: Sequence[str], roles: Mapping[str, str]) -> list[str]:
    added = {roles.get(role) for role in (*_PER_CHECK, "findings", "turn")}
    prefix = column_key(roles.get("outcome", "")).removesuffix("outcome")
    per_check = tuple(f"{prefix}{column}." for column in _PER_CHECK)
    return [name for name in names if name not in added and not column_key(name).startswith(per_check)]


def _whole(cell: Any) -> int | None:
    number = to_number(cell)
    return int(number) if number is not None and number.is_integer() else None
