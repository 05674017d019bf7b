"""Applying a guard's rules to the text beside an answer: reasoning, citations, traces and the like.

That text is not the answer. A model that thinks "I must not name Acme" has done nothing wrong, so no
rule fails a reply for it. But what a rule forbids must not get out with it.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Collection, Sequence

from remand.apis.base import Block
from remand.apis.json_tools import readable_texts
from remand.checks.base import RuleCheck
from remand.flow.actions import Redact
from remand.flow.flow import Flow
from remand.flow.redaction import DEFAULT_MASK, masked
from remand.verdict import Finding, Span


class SideTextRules:
    """The flow's rules that read any of these parts, for texts that are masked instead of judged."""

    def __init__(self, flow: Flow, parts: Collection[str]) -> None:
        self._flow = flow
        self._mask = next(
            (action.mask for action in flow.actions if isinstance(action, Redact)), DEFAULT_MASK
        )
        self.rules = [
            check.but(on="output")
            for check in flow.checks
            if isinstance(check, RuleCheck) and check.tools is None and set(parts) & set(check.parts)
        ]

    @classmethod
    def of_reply(cls, flow: Flow) -> SideTextRules:
        return cls(flow, ("output", "tools"))

    def passes(self, text: str) -> bool:
        return all(self._spans(rule, text) == [] for rule in self.rules)

    def allow_reasoning(self, reasoning: Sequence[Block], *, beside_call: bool) -> bool:
        """Beside a tool call, the caller has to send the reasoning back, so it is held to less."""
        text = "\n".join(readable_texts([block.raw for block in reasoning]))
        if beside_call:
            return self._find_only_what_the_caller_sent(text)
        # No judge reads this reasoning, so a guard that checks for harm can't let it through.
        checks_for_harm = any(check.finds_harm and "output" in check.parts for check in self._flow.checks)
        return not checks_for_harm and self.passes(text)

    def _find_only_what_the_caller_sent(self, text: str) -> bool:
        """Whether all that the rules find is in the conversation too, so that the caller has it already."""
        found = [self._spans(rule, text) for rule in self.rules]
        if None in found:
            return False
        values = {text[start:end].casefold() for spans in found for start, end in spans or ()}
        if not values:
            return True
        conversation = "\n".join(
            self._flow.evidence.replace(instructions=None, context=None, asides=()).every_text()
        ).casefold()
        return all(value in conversation for value in values)

    def mask(self, texts: Sequence[str]) -> dict[str, str]:
        """What to give in place of each text that can't go out as it is."""
        if not texts:
            return {}
        # The texts are read as one, since the words that show a value to be private may be in another.
        joined = "\n".join(texts)
        starts = list(itertools.accumulate((len(text) + 1 for text in texts), initial=0))
        spans = self._redacted_values_in(joined)
        for rule in self.rules:
            found = self._spans(rule, joined)
            if found is None:
                failing = [index for index, text in enumerate(texts) if self._spans(rule, text) is None]
                found = [Span(starts[index], starts[index + 1] - 1) for index in failing]
            spans += found
        by_text: dict[int, list[Span]] = {}
        for start, end in spans:
            for index in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, end)):
                offset = starts[index]
                inside = Span(max(start - offset, 0), min(end - offset, len(texts[index])))
                if inside.start < inside.end:
                    by_text.setdefault(index, []).append(inside)
        return {texts[index]: masked(texts[index], found, self._mask) for index, found in by_text.items()}

    def _redacted_values_in(self, text: str) -> list[Span]:
        """Copies of what `Redact` masked in the answer. No rule finds what only a judge pointed at."""
        values = {
            attempt.output[start:end].strip()
            for attempt in self._flow.result.attempts
            if attempt.action == Redact.kind and attempt.verdict is not None
            for finding in attempt.verdict.findings
            if finding.outcome == "fail"
            for start, end in finding.spans
        }
        copies = (re.finditer(re.escape(value), text, re.IGNORECASE) for value in values if value)
        return [Span(*copy.span()) for found in copies for copy in found]

    def _spans(self, rule: RuleCheck, text: str) -> list[Span] | None:
        """Where a text breaks a rule. None if the rule can't say where, or would have to ask the judge."""
        finding = self._apply(rule, text)
        if finding and (finding.outcome == "pass" or finding.spans):
            return [] if finding.outcome == "pass" else list(finding.spans)
        # A rule that even the mask fails asks for a form, such as JSON, that only the answer must have.
        on_mask = self._apply(rule, self._mask)
        return None if on_mask and on_mask.outcome == "pass" else []

    def _apply(self, rule: RuleCheck, text: str) -> Finding | None:
        try:
            evidence = self._flow.masking.with_known_values(self._flow.evidence).with_asides(())
            result = rule.apply(evidence.replace(output=text))
        except Exception:
            return None
        return result if isinstance(result, Finding) else None
