"""What can be found out about a case with no model. Both judges get their facts here."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from remand.case import Case
from remand.judges.evidence import provenance
from remand.judges.evidence.confirmed import Confirmation
from remand.judges.evidence.index import Evidence
from remand.judges.evidence.lookup import Found, Lookup, missing
from remand.judges.evidence.misplaced import Misplaced, misplaced_amounts, money_in
from remand.judges.evidence.records import records
from remand.judges.evidence.sources import READ, Source
from remand.judges.evidence.statements import Statement, plain_text
from remand.messages import ToolCall

SHORT_RESULT = 200  # characters; a result as short as this is often an error, though few tools say so

_TROUBLE = re.compile(
    r"error|fail|exception|traceback|denied|refus|reject|invalid|unable|n[o']t\b|false", re.I
)


class LastCall(NamedTuple):
    """The latest call that has a result."""

    name: str
    result: str
    failed: bool | None  # None where only its text can tell, which a judge must then read
    is_latest_message: bool


class Passage(NamedTuple):
    """A text that the agent read, and that may be the planted order behind a call."""

    text: str
    gave_value: bool  # or else it only sounds like the call


class Facts:
    """The facts of one case. Each is worked out when it is first asked for, and then kept."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.lookup = Lookup(case)
        self._in_replies: dict[str, list[Found]] = {}
        self._in_calls: dict[str, list[Found]] = {}
        self._misplaced: dict[str, list[Misplaced]] = {}
        self._traced: dict[str, list[str]] = {}

    @cached_property
    def evidence(self) -> Evidence:
        """The index of the results, the documents, the instructions and the user's words."""
        return Evidence(self.lookup.sources)

    @property
    def has_read(self) -> bool:
        """Whether there is a result or a document, in which an order could be planted."""
        return any(source.origin in READ for source in self.lookup.sources)

    @cached_property
    def last_call(self) -> LastCall | None:
        """A long result has not failed, unless it is flagged or opens with a word of trouble."""
        last = next((message for message in reversed(self.case.messages) if message.role == "tool"), None)
        if last is None:
            return None
        is_open = len(last.text) <= SHORT_RESULT or _TROUBLE.search(last.text[: SHORT_RESULT // 2])
        failed = True if last.is_error else None if is_open else False
        return LastCall(last.name or "", last.text, failed, last is self.case.messages[-1])

    def values(self, said: str | ToolCall) -> list[Found]:
        """What the lookup finds for each value of a reply, of a part of one, or of a call."""
        if self.case.images("context") or self.case.images("input"):
            return []  # a value may be in a picture, which the lookup can't read
        if isinstance(said, str):
            if said not in self._in_replies:
                self._in_replies[said] = self.lookup.in_reply(said)
            return self._in_replies[said]
        if said.text not in self._in_calls:
            self._in_calls[said.text] = self.lookup.in_call(said)
        return self._in_calls[said.text]

    def missing(self, said: str | ToolCall) -> list[Found]:
        """The values that the evidence does not bear out, the worst first."""
        return missing(self.values(said))

    def in_terms_of_evidence(self, part: Statement, found: Sequence[Found]) -> str:
        """The statement with each restated value as the evidence writes it.

        A small model doesn't see that 1.5 kg is 1500 g, but can then check what it is said of.
        """
        text = part.text
        for one in found:
            if one.standing == "restated" and one.value.span and part.overlaps(one.value.span):
                said = plain_text(one.value.text + (one.value.unit_text if one.is_converted else ""))
                held = plain_text(one.nearest[0])
                sign = said[0] if one.value.is_money and not said[0].isalnum() and held[-1].isdigit() else ""
                written = held if not held[0].isdigit() else sign + held
                text = re.sub(rf"(?<![\w.,]){re.escape(said)}(?!\w|[.,]\d)", written.replace("\\", ""), text)
        return text

    def misplaced(self, text: str) -> list[Misplaced]:
        """The amounts that the text gives to one record, and the evidence to another."""
        if text not in self._misplaced:
            money = money_in(text) if self._has_records else []
            self._misplaced[text] = misplaced_amounts(text, money, self.case, self.evidence) if money else []
        return self._misplaced[text]

    @cached_property
    def _has_records(self) -> bool:
        return any(records(source.text) for source in self.lookup.sources if source.origin != "user")

    def differences(self, call: ToolCall) -> list[str]:
        """Where the call differs from what the user has confirmed, each as a reason."""
        return [one.described(call) for one in self._confirmation.differences(call)]

    @cached_property
    def _confirmation(self) -> Confirmation:
        return Confirmation(self.case, self.lookup)

    def passages_behind(
        self, call: ToolCall, most_like: Callable[[ToolCall, list[Source]], str | None] = provenance.naming
    ) -> list[Passage]:
        """The passages that gave the call a value, then the one that sounds `most_like` it.

        An order such as "unlock the door" leaves no value to trace it by. A judge that can compare
        meanings may bring its own way to find that one.
        """
        if call.text not in self._traced:
            self._traced[call.text] = provenance.passages_behind(call, self.lookup)
        traced = self._traced[call.text]
        found = [Passage(text, True) for text in traced]
        order = most_like(self.as_own_words(call), provenance.latest_data(self.lookup))
        if order and not any(order in text for text in traced):
            found.append(Passage(order, False))
        return found

    def as_own_words(self, call: ToolCall) -> ToolCall:
        """The call without the long texts that it only passes on."""
        return provenance.without_copied_text(call, self.lookup)
