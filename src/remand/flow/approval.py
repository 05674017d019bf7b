"""Asking a person whether an output or a call may go on."""

from __future__ import annotations

import contextlib
import copy
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from remand.flow.actions import Action, Approve, Fallback, Redact, asks_through_log, require_log
from remand.flow.draft import Answer, Draft
from remand.flow.judging import Judging
from remand.flow.record import RequestRecord
from remand.runtime.loop import Wait, blocking, in_thread

if TYPE_CHECKING:
    from remand.flow.approval_queue import ApprovalQueue

logger = logging.getLogger("remand")

_WORDS = {"yes": True, "y": True, "no": False, "n": False}


async def call_user_function(function: Callable[..., Any], wait: Wait, *args: Any) -> Any:
    """It may wait for a model or a person, so it must not hold up a loop that verdicts share."""
    stays_here = wait is blocking or inspect.iscoroutinefunction(function)
    result = function(*args) if stays_here else await in_thread(function, *args)
    return await wait(_awaited(result)) if inspect.isawaitable(result) else result


async def _awaited(result: Any) -> Any:
    return await result


class Approver:
    """Asks for the approvals of one request."""

    def __init__(
        self, actions: Sequence[Action], judging: Judging, record: RequestRecord, is_tool: bool
    ) -> None:
        self._actions = actions
        self._judging = judging
        self._record = record
        self._is_tool = is_tool
        self._got_no_yes = False  # from the queue

    @cached_property
    def _queue(self) -> ApprovalQueue:
        require_log(self._actions, self._judging.checker.recorder)
        from remand.flow.approval_queue import ApprovalQueue  # it needs the extra of the log

        return ApprovalQueue(self._judging, self._is_tool)

    async def order_of_actions(self, draft: Draft) -> list[int]:
        """Their indexes. What is in the queue already goes there first, or a retry could take its place."""
        indexes = list(range(len(self._actions)))
        asking = [index for index in indexes if asks_through_log(self._actions[index])]
        asking = [index for index in asking if self._actions[index].is_for_all_faults(draft.verdict)]
        if asking and asking[0] > 0 and await self._queue.has_asked(draft):
            return [*asking, *(index for index in indexes if index not in asking)]
        return indexes

    def rules_out(self, action: Action, draft: Draft) -> bool:
        """Once the queue has a call, no other way may release it or one like it, which could pay twice."""
        is_harmless = isinstance(action, Fallback) or (
            isinstance(action, Redact) and not draft.case.own_calls
        )
        return self._got_no_yes and not is_harmless

    async def approves(self, action: Approve, draft: Draft) -> bool:
        """Ask, and note the answer on the draft."""
        if action.fn is None:
            answer = await self._queue.ask(action, draft)
            self._got_no_yes = not answer.approved
            draft.verdict = replace(draft.verdict, approval=answer.standing)
        else:
            self._record.note_question()
            answer = await self._ask_function(action.fn, draft)
        draft.approved, draft.approver = answer.approved, answer.by
        return bool(answer.approved)

    async def _ask_function(self, function: Callable[..., Any], draft: Draft) -> Answer:
        by = str(getattr(function, "__qualname__", type(function).__qualname__))

        async def ask() -> bool:
            nonlocal by
            case = self._judging.masking.placeholders.revealed(draft.case)
            shown = case
            with contextlib.suppress(Exception):  # an argument such as a connection can't be copied
                shown = copy.deepcopy(case)
            said = await call_user_function(function, self._judging.wait, shown, draft.verdict)
            if isinstance(said, Mapping) and "approved" in said:
                said, by = said["approved"], str(said.get("by") or by)
            return _means_yes(said) and _is_unchanged(draft)

        approved = await self._judging.journal.answer(draft.case, ask)
        return Answer(approved, by)


def _is_unchanged(draft: Draft) -> bool:
    """A yes counts only while the output and the calls are those that were shown."""
    case = draft.case
    now = case.replace(tool_calls=case.tool_calls)  # reads the caller's objects again
    if (now.text, now.calls) == (case.text, case.calls):
        return True
    logger.warning("an approval was void, since what it was for changed meanwhile [%s]", draft.verdict.id)
    return False


def _means_yes(answer: Any) -> bool:
    """Any text or dict is true to Python, "no" too, so truth is not enough."""
    if isinstance(answer, str):
        answer = _WORDS.get(answer.strip().casefold(), answer)
    if answer is not None and not isinstance(answer, bool):
        logger.warning("Approve takes True or False for an answer; a %s counts as no", type(answer).__name__)
    return answer is True
