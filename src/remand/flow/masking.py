"""What one guarded call keeps from the judge, from the log and from the model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from remand.case import Case, SensitiveValue
from remand.checks.base import Check, RuleCheck, SensitiveRule, Service
from remand.checks.criteria import Criterion
from remand.checks.masking import Mask
from remand.flow.offload import off_the_loop
from remand.flow.placeholders import Placeholders
from remand.flow.redaction import Redactions
from remand.messages import Message, ToolCall
from remand.runtime.loop import Wait
from remand.values import as_text
from remand.verdict import Finding, Span, Verdict

MASK_CHECK = "mask"  # the name of the finding on a call that holds a mask


@dataclass(frozen=True, kw_only=True)
class Quoted(SensitiveRule):
    """Finds what a judge or a service pointed at for `Redact`, which no rule would find."""

    kind = "quoted"

    phrases: tuple[str, ...]

    def matches(self, text: str) -> Iterable[tuple[Span, str, str]]:
        for phrase in self.phrases:
            for found in re.finditer(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.IGNORECASE):
                yield Span(*found.span()), "redacted", phrase.casefold()


class MaskedHistory(NamedTuple):
    real: tuple[Message, ...]
    sent: tuple[Message, ...]


@dataclass
class Masking:
    """The rules and the values to mask. The calls and the steps inside one call share all it has found."""

    rules: tuple[SensitiveRule, ...] = ()
    values: dict[SensitiveValue, None] = field(default_factory=dict)  # in order, each once
    quoted: list[Quoted] = field(default_factory=list)  # kept from the log, though a judge may read them
    masks_sent: set[str] = field(default_factory=set)  # those that the model was shown in place of a text
    redactions: Redactions = field(default_factory=Redactions)  # of this call's own request
    placeholders: Placeholders = field(default_factory=Placeholders)
    history: MaskedHistory | None = None  # if the model was sent another one than the real one
    request: object = field(default_factory=object)  # stands for the request, as for a circuit breaker

    def for_inner_call(self, rules: Sequence[SensitiveRule]) -> Masking:
        """The masking of a call within this one, which has further rules and a request of its own."""
        return replace(self, rules=tuple(dict.fromkeys([*rules, *self.rules])), redactions=Redactions())

    def with_known_values(self, case: Case) -> Case:
        """The case with the sensitive values that have been found so far."""
        if self.values.keys() <= set(case.known_values):
            return case
        return case.replace(known_values=tuple(dict.fromkeys([*case.known_values, *self.values])))

    def add_values(self, values: Iterable[SensitiveValue]) -> None:
        self.values.update(dict.fromkeys(values))

    async def values_in(self, case: Case, wait: Wait) -> tuple[SensitiveValue, ...]:
        """The personal data and secrets in a case, with those that it came with."""
        if not self.rules:
            return case.known_values
        return (await off_the_loop(case, wait, Mask, self.rules, case)).values

    async def learn(self, case: Case, wait: Wait) -> None:
        """Add a case's values. What is about to be replaced may hold the only sign that one is private."""
        self.add_values(await self.values_in(case, wait))

    def note_quotes(self, text: str, verdict: Verdict, checks: Sequence[Check]) -> None:
        """Keep from the log what a criterion or a service found in a text that is now being redacted."""
        names = {check.name for check in checks if isinstance(check, Criterion | Service)}
        for finding in verdict.findings:
            if finding.check in names and finding.outcome == "fail":
                phrases = tuple(filter(None, (text[start:end].strip() for start, end in finding.spans)))
                self.quoted.append(Quoted(name=finding.check, phrases=phrases))

    def redact_request(
        self, case: Case, spans: dict[str, list[Span]], values: Sequence[SensitiveValue], mask: str
    ) -> None:
        """Add spans in some texts of the case, and every copy of some values, to what the model won't get."""
        self.redactions = self.redactions.plus(case, spans, values, mask)
        if mask.strip():
            self.masks_sent.add(mask)

    def case_for_rule(self, rule: RuleCheck, case: Case) -> Case:
        """The case with the real values that this rule is to see. Judges never get it."""
        if isinstance(rule, SensitiveRule) or not (case.text or case.own_calls):
            return case
        real = self.placeholders.revealed(case)
        if rule.reads_real_values and self.history and self.history.sent == case.messages:
            return real.replace(history=self.history.real)
        return real

    def finding_on_masks(self, calls: Sequence[ToolCall]) -> Finding | None:
        """A failure if a call holds a mask. It would write the mask over the real value."""
        for call in calls:
            if secret := self.placeholders.left_in(call):
                reason = f"The call of {call.name} holds {secret}, a secret that this tool may not be given."
                return Finding(MASK_CHECK, 0, 100, reason, "rule")
            for mask in self.masks_sent:
                if as_text([mask])[2:-2] in call.text:
                    reason = f"The call of {call.name} holds {mask}, which stands for text that was hidden."
                    return Finding(MASK_CHECK, 0, 100, reason, "rule")
        return None
