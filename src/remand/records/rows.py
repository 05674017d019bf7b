"""An entry as a row of the verdict log: masked, and fit for any database."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from remand.case import PARTS, Case
from remand.errors import CaseError
from remand.records.entry import PLAIN_FIELDS, UNJUDGED, Entry
from remand.records.masked import masked
from remand.records.masked_faults import masked_faults
from remand.records.search import terms, wording_id
from remand.verdict import Verdict

Row = dict[str, Any]

USAGE_COLUMNS = ("calls", "input_tokens", "output_tokens", "cached_tokens", "cost_usd")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def row_for(entry: Entry, store_text: bool) -> Row:
    verdict = entry.verdict
    sensitive = {rule.name for rule in (*entry.sensitive, *entry.quoted)}
    failed = {finding.check for finding in verdict.findings if finding.outcome == "fail"}
    is_unchecked_step = entry.step is not None and not verdict.findings and entry.ending is None
    row: Row = {
        **{name: getattr(entry, name) for name in PLAIN_FIELDS},
        **{name: getattr(verdict, name) for name in ("id", "cause", "seconds")},
        "outcome": entry.outcome,
        "score": None if entry.outcome == UNJUDGED else verdict.score,
        "withheld": [each._asdict() for each in entry.withheld] or None,
        **{name: getattr(verdict.usage, name) for name in USAGE_COLUMNS},
        "time": datetime.fromtimestamp(entry.time, UTC),
        "tags": dict(verdict.tags) or None,
        "traffic": entry.shadow_of is None and not is_unchecked_step,
        "checks": _checks_json(
            tuple((f.check, f.outcome, entry.criteria.get(f.check)) for f in verdict.findings)
        ),
        "criteria": dict(entry.criteria) or None,
        "started": entry.started and datetime.fromtimestamp(entry.started, UTC),
        "label": None,
        "images": sum(len(entry.case.images(part)) for part in PARTS),
        "fault_masked": bool(failed & sensitive),
        **(masked(entry) if store_text else _scores_only(entry)),
    }
    row = {name: storable(value) for name, value in row.items()}
    return row | {"fault_masked": bool(masked_faults(row)), "terms": terms(row)}


def verdict_of(row: Mapping[str, Any]) -> Verdict:
    usage = {name: row[name] for name in USAGE_COLUMNS}
    return Verdict.from_dict({**row, "usage": usage})


def evidence_of(row: Mapping[str, Any]) -> Row:
    """The stored evidence, with a `context` like a case's: it includes instructions and tool results."""
    evidence: Row = row["evidence"] or {}
    if evidence.get("history") or evidence.get("instructions"):
        with contextlib.suppress(CaseError):  # masking can take a case past the limit of its size
            case = Case(
                context=evidence["context"],
                history=evidence["history"],
                instructions=evidence.get("instructions"),
            )
            return evidence | {"context": None if case.context is None else list(case.passages)}
    return evidence


def time_of(moment: datetime) -> datetime:
    """SQLite keeps no time zone, and PostgreSQL answers in its own."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


@lru_cache(1024)
def _checks_json(outcomes: tuple[tuple[str, str, str | None], ...]) -> str:
    checks = []
    for check, outcome, words in outcomes:
        wording = {"wording": wording_id(words)} if words else {}
        checks.append({"check": check, "outcome": outcome, **wording})
    return json.dumps(checks)


def _scores_only(entry: Entry) -> Row:
    """Reasons quote the text, so they are left out with it."""
    findings = [replace(f, justification="", spans=()).to_dict() for f in entry.verdict.findings]
    texts = ("output", "input", "evidence", "blame", "delivered", "marks")
    return dict.fromkeys(texts) | {"findings": findings}


def storable(value: Any) -> Any:
    """Databases refuse NUL and half a surrogate pair. One character stands for each, so spans hold."""
    if isinstance(value, str):
        is_plain = value.isascii() and "\0" not in value
        return value if is_plain else _UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    return value
