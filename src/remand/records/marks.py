"""Where a verdict's faults stand outside the output: in the input, the context or a call."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from remand.case import Case
from remand.checks.base import Check
from remand.checks.masking import Mask
from remand.checks.require import Require
from remand.checks.text_rule import TextRule
from remand.judges.llm.quotes import quoted_spans
from remand.records.entry import Entry
from remand.tagging import tags
from remand.verdict import Finding

MAX_MARKS = 20  # of one finding

Mark = dict[str, Any]  # a `check`, a `part`, and either the masked `text` at fault or the index of a `call`


def marks_of(entry: Entry, mask: Mask) -> list[Mark]:
    """A finding's spans point only into the output, so the other places are looked for again."""
    checks = {check.name: check for check in entry.checks}
    marks: list[Mark] = []
    for finding in entry.verdict.findings:
        if finding.outcome == "fail" and (check := checks.get(finding.check)):
            found = dict.fromkeys(islice(_faulty_texts(check, finding, entry.case, mask), MAX_MARKS))
            marks += [{"check": check.name, "part": part, "text": text} for part, text in found]
            if not (found or finding.spans):
                marks += [
                    {"check": check.name, "part": "tools", "call": at} for at in _faulty_calls(check, entry)
                ]
    return marks


def _faulty_texts(check: Check, finding: Finding, case: Case, mask: Mask) -> Iterator[tuple[str, str]]:
    for part, text in check.texts(case):
        if part == "output" and text == case.text:
            continue
        masked = mask.text(text)
        if isinstance(check, TextRule):
            faults = [mask.text(text[start:end]) for start, end in _rule_spans(check, text)]
        else:
            faults = [
                masked[start:end] for start, end in quoted_spans(mask.text(finding.justification), masked)
            ]
        # A match inside a masked value is left out, since it would show a piece of that value.
        yield from ((part, fault) for fault in faults[:MAX_MARKS] if fault in masked)


def _rule_spans(check: TextRule, text: str) -> list[tuple[int, int]]:
    found = check.but(on=("output",), tools=None).apply(Case(text))
    return list(found.spans) if isinstance(found, Finding) else []


def _faulty_calls(check: Check, entry: Entry) -> list[int]:
    """The places of the calls that break a `Require`, or of the one call that is all that a check read."""
    case = entry.case
    if isinstance(check, Require):
        with tags(entry.verdict.tags):
            calls = check.failing_calls(case)
    else:
        calls = check.calls(case) if "tools" in check.parts else []
        if len(calls) > 1 or ("output" in check.parts and case.text.strip()):
            return []
    return [place for place, call in enumerate(case.own_calls) if call in calls][:MAX_MARKS]
