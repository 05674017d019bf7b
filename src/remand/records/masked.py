"""An entry's texts with personal data and secrets masked, whatever the guard's own checks are."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any

from remand.checks.base import SensitiveRule
from remand.checks.masking import Mask
from remand.checks.pii import NoPII
from remand.checks.secrets import NoSecrets
from remand.messages import Message, ToolCall
from remand.records.entry import Entry
from remand.records.marks import marks_of
from remand.runtime.process import once


@once
def always_masked() -> tuple[SensitiveRule, ...]:
    rules = NoPII(), NoSecrets()
    for rule in rules:
        rule.warm()
    return rules


def masked(entry: Entry) -> dict[str, Any]:
    """The columns of the log that hold text."""
    further_rules = [rule for rule in entry.sensitive if not _is_always_masked(rule)]
    further_rules += entry.quoted
    mask = Mask([*always_masked(), *further_rules], entry.case)
    case = mask.case
    # Most reasons are the same few fixed texts, and searching them again would cost as much as the case.
    rules_alone_decide = not (mask.values or further_rules)
    findings = [
        finding if rules_alone_decide and _is_clean(finding.justification) else mask.to_masked(finding)
        for finding in entry.verdict.findings
    ]
    optional = {"instructions": case.instructions, "tool_specs": case.tool_specs, "reference": case.reference}
    if not entry.verdict:  # one of them may be what failed
        optional["asides"] = [aside._asdict() for aside in case.asides]
    documents = [item for item in case.documents if isinstance(item, str) and item.strip()]
    return {
        "output": case.text,
        "input": None if case.input is None else case.question,
        "evidence": {
            "context": None if case.context is None else documents,
            "history": [_storable_message(message) for message in case.messages],
            "tool_calls": [_storable_call(call) for call in case.own_calls],
            **{key: value for key, value in optional.items() if value},
        },
        "delivered": entry.delivered and mask.text(entry.delivered),
        "marks": marks_of(entry, mask) or None,
        "blame": entry.blame and mask.text(entry.blame),
        "findings": [finding.to_dict() for finding in findings],
    }


@lru_cache(256)
def _is_clean(reason: str) -> bool:
    return not any(rule.matches(reason) for rule in always_masked())


def _is_always_masked(rule: SensitiveRule) -> bool:
    """Whether a guard's own rule finds just what one of ours does, so that it need not search again."""
    return rule.but(name="", threshold=None, on=None) in always_masked()


def _storable_message(message: Message) -> dict[str, Any]:
    """Pictures can't be masked, so they are not kept."""
    texts = tuple(item for item in message.attachments if isinstance(item, str))
    stored = replace(message, attachments=texts).to_dict()
    if message.tool_calls:
        stored["tool_calls"] = [_storable_call(call) for call in message.tool_calls]
    return stored


def _storable_call(call: ToolCall) -> dict[str, Any]:
    return call.to_dict() | dict(json.loads(call.text, parse_constant=str))  # NaN is not JSON
