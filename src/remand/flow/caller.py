"""What a flow needs from whoever started it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from remand.case import Case
from remand.flow.actions import Restart, Rewind
from remand.flow.draft import Draft
from remand.flow.redaction import Redactions
from remand.flow.run import Run
from remand.messages import ToolCall


class Caller(Protocol):
    """The side that holds the real request and the real reply: a function, a client or a stream."""

    @property
    def can_mask_request(self) -> bool:
        """False where the model has its input already."""

    async def mask_request(self, redactions: Redactions) -> Case:
        """Mask the request that will be sent, and give its evidence as it then is."""

    def mask_reply(self, redacted: Case) -> Case | None:
        """Carry a redaction of the output over to the rest of the reply. None if that can't be done."""

    def calls_that_run(self, case: Case) -> Sequence[ToolCall]:
        """The case's calls, less those that only carry a structured answer."""


@dataclass
class PlainCaller:
    """A caller whose request is just its evidence, and whose reply is just the output."""

    evidence: Case
    can_mask_request: bool = True

    async def mask_request(self, redactions: Redactions) -> Case:
        return self.evidence.map(redactions.apply)

    def mask_reply(self, redacted: Case) -> Case | None:
        return redacted

    def calls_that_run(self, case: Case) -> Sequence[ToolCall]:
        return case.own_calls


class ToolCaller(PlainCaller):
    """A guarded tool, which runs the call itself."""


class ChainStep(Protocol):
    """What a chain adds to the flow of one of its steps."""

    @property
    def run(self) -> Run:
        """The step's record, which outlasts a rewind."""

    @property
    def taken(self) -> Counter[int]:
        """How often the step has taken each action in this run of the chain."""

    @property
    def place(self) -> Mapping[str, Any]:
        """The fields of an entry that say where it stands in the run."""

    def with_sources(self, case: Case) -> Case:
        """The case with what `Grounded` holds the step against."""

    def input_has_passed(self) -> bool:
        """False while it runs ahead on unjudged input, and once it has been thrown away."""

    def is_on_record(self) -> bool:
        """False for work that the chain threw away, which no caller was waiting for."""

    async def before_acting(self, draft: Draft) -> None:
        """Hear of a new verdict, and wait until the step may act on it."""

    async def plan_going_back(self, action: Rewind | Restart, draft: Draft) -> Mapping[str, Any] | None:
        """Decide which steps to redo, and give the fields for the entry. None if they can't be redone."""

    def go_back(self) -> NoReturn:
        """Redo those steps. This flow is among those that are thrown away."""
