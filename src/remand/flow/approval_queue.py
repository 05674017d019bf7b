"""Asking a person through the verdict log, so that the answer may come later and to another process."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar, cast

from remand.flow.actions import Approve
from remand.flow.draft import Answer, Draft
from remand.flow.judging import Judging
from remand.flow.subjects import Subject, at_fault, subjects_of
from remand.records.approvals import Approvals, QueueFull, Standing
from remand.records.database import LogUnavailable
from remand.records.log import VerdictLog
from remand.records.masked import masked
from remand.runtime.loop import blocking, in_thread, start_thread

T = TypeVar("T")

POLL_SECONDS = 0.25
# Of the conversation that the approver is shown. The call itself is never cut.
MAX_MESSAGES = 40
MAX_MESSAGE_SIZE = 4_000

logger = logging.getLogger("remand")


class ApprovalQueue:
    """The queue, as one request sees it."""

    def __init__(self, judging: Judging, is_tool: bool) -> None:
        self._judging = judging
        self._is_tool = is_tool
        self._log = cast(
            VerdictLog, judging.checker.recorder
        )  # or the gateway's recorder, which stands for it
        self._approvals = Approvals(self._log.database)

    async def has_asked(self, draft: Draft) -> bool:
        """Whether a person was asked about any part of this draft before. True if that can't be told."""
        keys = [subject.key for subject in subjects_of(draft, self._judging)]
        try:
            return bool(await self._call(self._approvals.find, keys))
        except LogUnavailable:
            return True

    async def ask(self, action: Approve, draft: Draft) -> Answer:
        """A yes uses the approvals up, so the draft must then be released."""
        deadline = time.monotonic() + action.wait
        subjects = await at_fault(subjects_of(draft, self._judging), draft, self._judging)
        conversation, calls = self._judging.conversation, [each.same_call for each in subjects if each.call]
        # The same guard may have released this call to the agent just now, and used its approval up.
        if self._is_tool and calls and (approver := conversation.take_released(calls[0])) is not None:
            return Answer(True, approver or None)
        try:
            while True:
                standings = await self._call(self._find_or_add, action, draft, subjects)
                if declined := [each for each in standings.values() if each.state == "declined"]:
                    return Answer(False, _names(declined), "declined")
                approved = [each for each in standings.values() if each.state == "approved"]
                if len(approved) == len(subjects):
                    if await self._use(standings):
                        if not self._is_tool:
                            conversation.note_released(calls, _names(approved) or "")
                        return Answer(True, _names(approved))
                elif (left := deadline - time.monotonic()) > 0:
                    await self._judging.wait(asyncio.sleep(min(left, POLL_SECONDS)))
                else:
                    return Answer(None, None, "pending")
        except (LogUnavailable, QueueFull) as error:
            logger.error("nobody could be asked for approval: %s [%s]", error, draft.verdict.id)
            return Answer(None, None)

    def _find_or_add(self, action: Approve, draft: Draft, subjects: Sequence[Subject]) -> dict[str, Standing]:
        """Nothing is added to a turn of which a part was declined, since it could not go on anyway."""
        standings = self._approvals.find([subject.key for subject in subjects])
        new = [subject for subject in subjects if subject.key not in standings]
        if new and not any(each.state == "declined" for each in standings.values()):
            around = self._around(draft)
            shown = {subject.key: _described(subject) | around for subject in new}
            self._approvals.add(shown, self._judging.checker.policy_name, self._judging.tags, action.expires)
        return standings

    def _around(self, draft: Draft) -> dict[str, Any]:
        """The reason, the turn and the conversation, masked as in the log."""
        checker, verdict = self._judging.checker, draft.verdict
        row = masked(checker.entry(draft.case, verdict, self._judging.masking))
        findings = [finding for finding in row["findings"] if finding["outcome"] != "pass"]
        around = {
            "checks": [finding["check"] for finding in findings],
            "reason": " ".join(dict.fromkeys(finding["justification"] for finding in findings)),
        }
        if not (checker.store_text and self._log.store_text):
            return around | {"turn": [], "conversation": []}
        history = row["evidence"]["history"]
        asked = [{"role": "user", "content": row["input"]}] if row["input"] else []
        before = [message for message in history if not message.get("after_input")]
        conversation = [*before, *asked, *history[len(before) :]]
        return around | {
            "turn": row["evidence"]["tool_calls"],
            "conversation": [_shortened(message) for message in conversation[-MAX_MESSAGES:]],
        }

    async def _use(self, standings: dict[str, Standing]) -> bool:
        ids = {key: standing.id for key, standing in standings.items()}
        if self._judging.wait is blocking:
            return self._approvals.use(list(ids.values()))

        def give_back(using: Future[bool]) -> None:
            if not using.exception() and using.result():
                start_thread(self._approvals.give_back, ids)

        using = start_thread(self._approvals.use, list(ids.values()))
        try:
            return await asyncio.shield(asyncio.wrap_future(using))
        except asyncio.CancelledError:  # the thread goes on, but nothing will be released
            using.add_done_callback(give_back)
            raise

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args) if self._judging.wait is blocking else await in_thread(function, *args)


def _described(subject: Subject) -> dict[str, Any]:
    """`text` spells the arguments out, since a browser's JSON would round a long number."""
    if subject.call is None:
        return {"kind": subject.kind, "text": subject.text}
    arguments = json.loads(subject.call.text, parse_constant=str)["arguments"]  # NaN is not JSON
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, indent=2, ensure_ascii=False)
    call = {"tool": subject.call.name, "arguments": arguments, "position": subject.position}
    return {"kind": subject.kind, "text": text, **call}


def _shortened(message: dict[str, Any]) -> dict[str, Any]:
    text = "\n".join([message["content"], *message.get("attachments", ())])
    if len(text) > MAX_MESSAGE_SIZE:
        text = f"{text[:MAX_MESSAGE_SIZE]}… ({len(text) - MAX_MESSAGE_SIZE:,} more characters)"
    return message | {"content": text, "attachments": []}


def _names(standings: Sequence[Standing]) -> str | None:
    return ", ".join(dict.fromkeys(each.approver for each in standings if each.approver)) or None
