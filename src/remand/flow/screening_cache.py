"""Remembering what a judge said of inputs and passages, so that a conversation's are each sent once."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

from remand.case import EVIDENCE, Case, Part
from remand.checks.base import Check, Service
from remand.image import Image
from remand.runtime.recent import Recent
from remand.verdict import Finding

MAX_ENTRIES = 50_000

Piece = tuple[Part, str | Image]  # the input, a tool result or a document
Key = tuple[str | bytes, ...]


@dataclass
class Plan:
    """What is left to ask of a case."""

    case: Case
    checks: list[Check]
    remembered: dict[str, Finding]
    new_keys: dict[str, list[Key]]  # by check: what its answer will hold for


class ScreeningCache:
    """A check that reads passages one by one is remembered for each; any other, for all of them together.

    Findings are kept by the check's name, so one cache serves one guard.
    """

    def __init__(self) -> None:
        self._findings: Recent[Finding] = Recent(MAX_ENTRIES)
        self._recalls = True
        self._tenant = ""

    def of_tenant(self, tenant: str) -> ScreeningCache:
        """The part of the cache that holds for one tenant."""
        own = copy.copy(self)
        own._tenant = tenant
        return own

    def afresh(self) -> ScreeningCache:
        """The same cache for a case that is judged whole, and then remembered."""
        fresh = copy.copy(self)
        fresh._recalls = False
        return fresh

    def plan(self, case: Case, checks: Sequence[Check]) -> Plan:
        plan = Plan(case, [], {}, {})
        new_pieces: set[Piece] = set()
        for check in checks:
            new_pieces |= self._plan_check(plan, check)
        if plan.remembered and plan.checks and not any(map(_needs_the_whole_case, plan.checks)):
            plan.case = _with_only(case, new_pieces, plan.checks)
        return plan

    def _plan_check(self, plan: Plan, check: Check) -> set[Piece]:
        """Add the check to the plan, narrowed to the parts with something new. Returns what is new."""
        new_keys: list[Key] = []
        new_pieces: set[Piece] = set()
        known: list[Finding] = []
        for key, pieces in _groups(check, plan.case).items():
            finding = self._findings.get(self._tenant, *key) if self._recalls else None
            if finding is None:
                new_keys.append(key)
                new_pieces.update(pieces)
            else:
                known.append(finding)
        if known:
            plan.remembered[check.name] = min(known, key=lambda finding: finding.score or 0)
            if plan.remembered[check.name].outcome == "fail":
                return set()
            new_parts = {part for part, _ in new_pieces}
            check = check.but(on=tuple(p for p in check.parts if p in new_parts or p not in EVIDENCE))
        if check.applies(plan.case):
            plan.checks.append(check)
            plan.new_keys[check.name] = new_keys
        return new_pieces

    def remember(self, plan: Plan, findings: Sequence[Finding]) -> None:
        """A pass holds for all that was read. A failure is kept only where one thing alone was read."""
        by_name = {finding.check: finding for finding in findings}
        for check in plan.checks:
            finding, keys = by_name[check.name], plan.new_keys[check.name]
            read_one_thing = len(keys) == 1 and set(check.parts) <= set(EVIDENCE)
            if finding.outcome == "pass" or (finding.outcome == "fail" and read_one_thing):
                for key in keys:
                    self._findings.put(self._tenant, *key, value=replace(finding, spans=()))


def pieces_of(check: Check, case: Case) -> list[Piece]:
    """What the check reads of the input and the context."""
    pieces: list[Piece] = []
    for part in check.parts:
        if part in EVIDENCE:
            pieces += [(part, text) for text in check.texts_of(case, part)]
            pieces += [(part, image) for image in case.images(part)]
    return pieces


def _groups(check: Check, case: Case) -> dict[Key, list[Piece]]:
    pieces = pieces_of(check, case)
    if check.reads_separately:
        # What one system prompt invites as an input, another may forbid.
        invited_by = {"input": case.instructions or ""}
        return {(check.name, invited_by.get(piece[0], ""), *_key(piece)): [piece] for piece in pieces}
    if not pieces or not set(check.parts) <= set(EVIDENCE):  # it may hold the output against them
        return {}
    # The meaning of an input, and of the passages found for it, may depend on what was said before.
    said = [message.text for message in case.messages if not message.after_input]
    whole = [part for piece in pieces for part in _key(piece)]
    return {(check.name, case.instructions or "", *said, case.question, *whole): pieces}


def _needs_the_whole_case(check: Check) -> bool:
    """A service may hold an output against all of the context."""
    return not check.reads_separately or (isinstance(check, Service) and "output" in check.parts)


def _key(piece: Piece) -> Key:
    part, content = piece
    return part, content.data if isinstance(content, Image) else content


def _with_only(case: Case, pieces: set[Piece], checks: Sequence[Check]) -> Case:
    """The case without its conversation, and without the passages that have been read."""
    reads_output = any(part not in EVIDENCE for check in checks for part in check.parts)
    keeps_input = reads_output or any(part == "input" for part, _ in pieces)
    context = [item for item in (*case.passages, *case.images("context")) if ("context", item) in pieces]
    specs = zip(case.tool_specs, case.texts("tool_specs"), strict=True)
    shown = case.replace(
        input=case.input if keeps_input else None,
        context=context or None,
        history=(),
        instructions=None,
        tool_specs=[spec for spec, text in specs if ("tool_specs", text) in pieces],
    )
    new_texts = {content for _, content in pieces}
    return shown.with_asides(
        aside for aside in case.asides if aside.text in new_texts or not set(aside.parts) <= set(EVIDENCE)
    )
