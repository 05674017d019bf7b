"""What a row says about its case: its id, group and weight, a person's labels, an earlier verdict."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, get_args

from remand.datasets.cells import is_blank, to_identifier, to_number, to_structure
from remand.datasets.columns import CHECK_LABEL, column_key
from remand.verdict import Finding, Outcome

Label = Literal["pass", "fail"]

_LABELS: dict[str, Label] = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "y", "1", "1.0", "1,0"), "pass"),
    **dict.fromkeys(("fail", "failed", "false", "no", "n", "0", "0.0", "0,0"), "fail"),
}
_OUTCOMES: dict[str, Outcome] = {outcome: outcome for outcome in get_args(Outcome)}


@dataclass(slots=True, kw_only=True)
class Annotations:
    id: str | None = None
    group: str | None = None  # rows of one group are not independent
    weight: float | None = None  # from `sample_weight`: how many rows of the traffic this one stands for
    label: Label | None = None
    labels: dict[str, Label] = field(default_factory=dict)  # from `label.CHECK`; see `label_for`
    label_error: str | None = None  # it quotes the cell, so mask it before it is shown
    outcome: Outcome | None = None  # of an earlier run, if the row was judged before
    findings: tuple[Finding, ...] = ()
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the criteria that the findings answer
    turn_of: dict[str, int] = field(default_factory=dict)  # the message of a conversation that a check failed

    def label_for(self, check: str) -> Label | None:
        """The label of the check's own column."""
        return self.labels.get(column_key(check)) if self.labels else None

    def annotate(self, values: Mapping[str, Any]) -> None:
        """Fill these fields from a row's value for each role."""
        self.id = to_identifier(values.get("id"))
        self.group = to_identifier(values.get("group"))
        self.outcome = _OUTCOMES.get(_word(str(values.get("outcome"))))
        if not is_blank(values.get("findings")):
            self._read_findings(values["findings"])
        for role, value in values.items():
            if role.startswith("label") and not is_blank(value):
                self._read_label(role, value)
        if not is_blank(values.get("sample_weight")):
            self._read_weight(values["sample_weight"])

    def _read_findings(self, cell: Any) -> None:
        # The column may be somebody else's, and hold anything.
        with contextlib.suppress(TypeError, LookupError, ValueError, AttributeError):
            stored = to_structure(cell, "findings")
            self.findings = tuple(map(_finding, stored))
            self.fingerprints = {each["check"]: each["wording"] for each in stored if each.get("wording")}
            self.turn_of = {each["check"]: each["turn"] for each in stored if each.get("turn") is not None}

    def _read_label(self, role: str, cell: Any) -> None:
        label = _LABELS.get(_word(str(cell)))
        if label is None:
            self.label_error = f"its {role} {str(cell)!r} is not pass/fail, true/false, yes/no or 1/0"
        elif role == "label":
            self.label = label
        else:
            self.labels[role.removeprefix(CHECK_LABEL)] = label

    def _read_weight(self, cell: Any) -> None:
        weight = to_number(cell)
        if weight is not None and 0 < weight < math.inf:
            self.weight = weight
        else:
            self.label_error = f"its sample_weight {str(cell)!r} is not a number above 0"


def _finding(stored: Mapping[str, Any]) -> Finding:
    """Most findings are passes that repeat from row to row, so those are built once and shared."""
    fields = {**stored, "spans": stored["spans"] or ()}
    fields.pop("wording", None)
    fields.pop("turn", None)
    return Finding.from_dict(fields) if fields["spans"] else _shared_finding(*fields.items())


@lru_cache(maxsize=4096)
def _shared_finding(*fields: tuple[str, Any]) -> Finding:
    return Finding.from_dict(dict(fields))


@lru_cache(maxsize=100)
def _word(cell: str) -> str:
    return column_key(cell).removesuffix(".")
