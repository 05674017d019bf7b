"""Rows that came from the verdict log: inputs that were only screened, and faults that the log has masked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from remand.case import EVIDENCE, Case
from remand.checks.base import Check
from remand.datasets.cells import is_blank, to_structure
from remand.datasets.judged import JudgedRow
from remand.datasets.rows import Row
from remand.datasets.turns import Turn
from remand.flow.check_list import narrowed
from remand.verdict import Finding, Verdict

_MASKED = "The log has masked what this check failed for, so it can't be judged again."


@dataclass(frozen=True, slots=True)
class LoggedTurn(Turn):
    tags: Mapping[str, str] | None = None  # as they were when it was logged, since a rule may read them


def turns_of(row: Row, checks: Sequence[Check]) -> list[Turn]:
    if row.case is None or row.conversation or "policy" not in row.fields:
        return row.turns()
    has_reply = not _was_only_screened(row.case, row.fields, checks)
    tags = row.fields.get("tags")
    return [
        LoggedTurn(row.case, None, has_reply, has_reply, tags=tags if isinstance(tags, Mapping) else None)
    ]


def tags_of(turn: Turn) -> Mapping[str, str] | None:
    return turn.tags if isinstance(turn, LoggedTurn) else None


def _was_only_screened(case: Case, fields: Mapping[str, Any], checks: Sequence[Check]) -> bool:
    """Where a check that reads only replies has judged the row, it had an empty reply."""
    if case.text or case.calls or is_blank(fields.get("screened")):
        return False
    logged = {finding["check"] for finding in _listed(fields, "findings")}
    return all(narrowed([check], EVIDENCE) for check in checks if check.name in logged)


def masked_faults(fields: Mapping[str, Any]) -> list[str]:
    """The checks that failed this row for a text that is masked in it."""
    return _listed(fields, "masked_faults")


def counted_findings(row: JudgedRow) -> Sequence[Finding]:
    """A judged row's findings, without those of the checks that could not judge it again."""
    masked = masked_faults(row.fields)
    return [each for each in row.findings if each.check not in masked or each.outcome != "undecided"]


def without_masked_passes(verdict: Verdict, row: Row, checks: Sequence[Check]) -> Verdict:
    """A check that passes a row only because the fault is masked has not judged that row."""
    masked = masked_faults(row.fields)
    if not masked:
        return verdict
    by_name = {check.name: check for check in checks}
    findings = (
        by_name[finding.check].undecided("unsupported", _MASKED, "rule")
        if finding.check in masked and finding.outcome == "pass"
        else finding
        for finding in verdict.findings
    )
    return replace(verdict, findings=tuple(findings))


def _listed(fields: Mapping[str, Any], column: str) -> list[Any]:
    cell = fields.get(column)
    return [] if is_blank(cell) else list(to_structure(cell, column))
