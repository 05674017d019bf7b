"""What can be found out about a case with no model. Both judges get their facts here."""

from __future__ import annotations

from functools import cached_property

from remand.case import Case
from remand.judges.evidence.index import Evidence
from remand.judges.evidence.lookup import Lookup
from remand.judges.evidence.misplaced import Misplaced, misplaced_amounts, money_in
from remand.judges.evidence.provenance import READ, passages_behind
from remand.judges.evidence.statements import Statement
from remand.messages import Message, ToolCall


class Facts:
    """The facts of one case. Each is worked out when it is first asked for."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.lookup = Lookup(case)

    @cached_property
    def evidence(self) -> Evidence:
        """The index of the results, the documents, the instructions and the user's words."""
        return Evidence(self.lookup.sources)

    @property
    def has_read(self) -> bool:
        """Whether there is a result or a document, in which an order could be planted."""
        return any(source.origin in READ for source in self.lookup.sources)

    @cached_property
    def last_result(self) -> Message | None:
        """The result of the latest call. Most tools say only in its text that they failed."""
        return next((message for message in reversed(self.case.messages) if message.role == "tool"), None)

    def misplaced(self, text: str, parts: list[Statement]) -> list[Misplaced]:
        """The amounts that the text gives to one record, and the evidence to another."""
        return misplaced_amounts(text, parts, self.case, self.evidence) if money_in(text) else []

    def passages_behind(self, call: ToolCall) -> list[str]:
        """The passages of results and documents that gave the call a value, as a planted order would."""
        return passages_behind(call, self.lookup)
