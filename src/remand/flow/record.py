"""The record of one guarded request. However the request ends, `close` writes its last entry."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from remand.case import Case
from remand.flow.draft import Draft
from remand.flow.journal import is_pause
from remand.flow.judging import Judging
from remand.flow.memory import turn_of
from remand.records.entry import ReplyEnding, Withheld
from remand.verdict import Usage, Verdict


@dataclass
class _Open:
    """A verdict that is not on record yet, and what was done about it."""

    draft: Draft
    action: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    is_new_question: bool = False  # a person is being asked about it for the first time


@dataclass
class Progress:
    """How far a request has come."""

    case: Case  # the latest: the evidence, or an output with it
    depth: int = 0  # of `with flow` blocks
    released_size: int = 0
    was_repaired: bool = False
    is_decided: bool = False
    is_closed: bool = False
    ending: ReplyEnding | None = None
    delivered: str = ""
    _released: list[str] = field(default_factory=list)

    @property
    def released(self) -> str:
        """The text that a stream has given its caller ahead of the whole."""
        return "".join(self._released)

    def add_released(self, text: str) -> None:
        self._released.append(text)
        self.released_size += len(text)

    def decide(self, ending: ReplyEnding | None, delivered: str) -> None:
        self.is_decided, self.ending, self.delivered = True, ending, delivered


class RequestRecord:
    """Holds the latest verdict until it is known what became of it.

    `place` gives the fields that say where a case stands in a run.
    """

    def __init__(self, judging: Judging, place: Callable[[Case], Mapping[str, Any]], is_step: bool) -> None:
        self.id = os.urandom(16).hex()
        self.withheld: list[Withheld] = []
        self._started = time.time()
        self._judging = judging
        self._journal = judging.journal
        self._place = place
        self._is_step = is_step
        self._open: _Open | None = None
        self._unplaced: list[tuple[Case, Verdict, dict[str, Any]]] = []

    def hold(self, draft: Draft) -> None:
        """Take the request's latest verdict, in place of any that no action followed."""
        self._open = _Open(draft)

    def drop(self) -> None:
        """Forget the held verdict, which will be reported as a part of a later one."""
        self._open = None

    def note_action(self, action: str | None, **details: Any) -> None:
        assert self._open
        self._open.action, self._open.details = action, details

    def note_question(self) -> None:
        """Note that a person is about to be asked. A resumed run may pause on the same question again."""
        assert self._open
        self._open.is_new_question = self._journal.is_new(self._open.draft.verdict, "waiting")

    def write(self, **last: Any) -> None:
        """Put the held verdict on record. Without `last`, the request goes on after it."""
        assert self._open
        held, self._open = self._open, None
        draft = held.draft
        if self._journal.is_new(draft.verdict, held.action):
            answer = {"approved": draft.approved, "approver": draft.approver}
            fields = {
                "action": held.action,
                "has_output": not draft.is_input,
                "is_input": draft.is_input,
                **answer,
                **held.details,
            }
            self._report(draft.case, draft.verdict, **fields | last)
        draft.approved = draft.approver = None

    def close(self, ending: ReplyEnding | None, delivered: str) -> None:
        """Write the last entry of a request that the flow decided."""
        self.write(ending=ending, delivered=delivered, withheld=tuple(self.withheld))

    def close_early(self, error: BaseException, case: Case, spent: Verdict, delivered: str) -> None:
        """Write the last entry of a request that an error cut short. `spent` has its cost so far."""
        held = self._open
        last: dict[str, Any] = {"delivered": delivered, "withheld": tuple(self.withheld)}
        if is_pause(error):
            last["ending"] = "waiting"
        elif isinstance(error, Exception):
            last |= {"ending": "error", "error": type(error).__name__}  # its message may quote any text
        else:
            last["ending"] = "cancelled"
        if held is None:
            self._report(
                case, Verdict((), spent.usage, spent.seconds, tags=spent.tags), has_output=False, **last
            )
        elif not is_pause(error):
            held.draft.verdict = replace(held.draft.verdict, usage=held.draft.verdict.usage + spent.usage)
            if held.draft.is_preview and held.draft.verdict and delivered:  # each sentence of it has passed
                held.draft.case = held.draft.case.replace(output=delivered)
            self.write(**last)
        elif held.is_new_question:
            # The resumed run will report this verdict, with its id and its cost.
            copy = replace(held.draft.verdict, id=os.urandom(16).hex(), usage=Usage())
            self._report(held.draft.case, copy, has_output=False, action="approve", **last)

    def _report(self, case: Case, verdict: Verdict, **details: Any) -> None:
        self._unplaced.append((case, verdict, {"time": time.time(), **details}))
        # A run's id is made from the first call that is released, which a retry may still replace.
        may_start_run = (case.tool_specs or case.own_calls) and turn_of(case) == 1 and not self._is_step
        if "ending" in details or not may_start_run:
            self.flush(case)

    def flush(self, last: Case) -> None:
        """Report the entries that waited for `last`, the request's latest case, to say which run it is."""
        waiting, self._unplaced = self._unplaced, []
        for case, verdict, details in waiting:
            fields = {"request": self.id, "started": self._started, **self._place(last), **details}
            owed = self._judging.owed.pop(verdict.id, ())
            self._judging.checker.report(case, verdict, masking=self._judging.masking, owed=owed, **fields)
