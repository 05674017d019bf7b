"""Telling the logged failures that can't be judged again, since the log has masked what they failed for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from remand.checks.masking import PLACEHOLDER


def masked_faults(row: Mapping[str, Any]) -> list[str]:
    """The rules that failed this row for a text that a placeholder now stands for."""
    failed = [each for each in row["findings"] if each["outcome"] == "fail"]
    rules = [each for each in failed if each["judge"] == "rule"]
    placeholders = [match.span() for match in PLACEHOLDER.finditer(row["output"] or "")]

    def is_hidden(finding: Mapping[str, Any]) -> bool:
        spans = finding["spans"] or ()
        return bool(spans) and all(
            any(span["start"] < end and start < span["end"] for start, end in placeholders) for span in spans
        )

    hidden = [each for each in rules if is_hidden(each)]
    if row["fault_masked"] and not hidden:  # a fault in the input or in a call has no span
        hidden = [each for each in rules if not each["spans"]] or failed
    return [each["check"] for each in hidden]
