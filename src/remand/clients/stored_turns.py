"""Keeping a conversation usable where OpenAI stores it, under `conversation` or `previous_response_id`.

OpenAI keeps a call that was blocked, and refuses the next request until the call has a result. It never
hears of a blocked request, so it does not know the id of the reply that was given for one.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from remand.apis.base import Json
from remand.apis.conversation import read_messages
from remand.apis.fields import is_label
from remand.apis.json_tools import omit
from remand.apis.openai_responses import Responses, input_items
from remand.apis.speakers import with_speakers_resolved
from remand.checks.base import Check
from remand.errors import CaseError
from remand.runtime.recent import Recent

_UNSENT_PREFIX = "resp_blocked_"
_NOT_RUN = "The policy blocked this call, and it did not run."
_WITHHELD = "The policy withheld this result."
_ADVICE = "send the whole history in `input`, without previous_response_id or conversation"


@dataclass(frozen=True)
class _Turn:
    """What the next request must know of the last one."""

    owed: Sequence[Json] = ()  # results for the calls that the vendor holds and nobody else will answer
    task: Sequence[Json] = ()  # the user's last message, and the calls whose results come next
    previous_id: str | None = None  # for a request that was never sent, the response that it followed


class StoredTurns:
    """One Responses request's share of a guard's memory."""

    def __init__(self, request: Json, memory: Recent[Any], tenant: str) -> None:
        self._memory = memory
        self._tenant = tenant
        conversation = request.get("conversation")
        self._conversation = conversation.get("id") if isinstance(conversation, dict) else conversation
        self._previous_id = request.get("previous_response_id")
        self._follows = self._conversation or self._previous_id
        self._is_stored = bool(self._conversation) or request.get("store") is not False
        last = memory.get(tenant, str(self._follows)) if self._follows else None
        if str(self._previous_id).startswith(_UNSENT_PREFIX):
            if last is None:
                raise CaseError(
                    "previous_response_id names a blocked request, which the vendor never got; "
                    f"give the id before it, or {_ADVICE}"
                )
            self._previous_id = last.previous_id
        self._last: _Turn = last or _Turn()
        self._owed = self._last.owed

    def reader(self, api: Responses, request: Json, checks: Sequence[Check]) -> Responses:
        """The format to read the request in. It adds the user's stored words, if a check needs them."""
        needy = [check.name for check in checks if getattr(check, "needs_requests", False)]
        if not (self._follows and needy and request.get("tools")) or _question_in(request):
            return api
        if not self._last.task:
            raise CaseError(f"{needy[0]} needs the user's request, which only the vendor has; {_ADVICE}")
        return api.following(self._last.task)

    def completed(self, request: Json) -> Json:
        """The request as the vendor can take it."""
        answered = {item.get("call_id") for item in input_items(request)} if self._owed else ()
        if owed := [result for result in self._owed if result["call_id"] not in answered]:
            request = request | {"input": [*owed, *input_items(request)]}
        if str(request.get("previous_response_id")).startswith(_UNSENT_PREFIX):
            previous = {"previous_response_id": self._previous_id} if self._previous_id else {}
            request = omit(request, "previous_response_id") | previous
        return request

    def note_reply(self, reply: Json) -> None:
        """A conversation takes in every attempt, so its calls are owed a result until they are released."""
        if self._conversation:
            self._owed = _results(reply["output"], "", _NOT_RUN)
        self._keep(reply, _Turn(_results(reply["output"], "", _NOT_RUN), self._last.task))

    def note_released(self, request: Json, reply: Json) -> None:
        """The caller has the reply's calls, and answers them itself."""
        if not self._is_stored:
            return
        calls = [item for item in reply["output"] if item["type"] in _RESULT_FIELDS]
        question = _question_in(request) or self._last.task[:1]
        self._keep(reply, _Turn(task=[*question, *calls] if question and calls else ()))

    def unsent(self, request: Json, reply: Json) -> Json:
        """The reply to a request that was blocked, with an id that the next request can follow."""
        reply = reply | {"id": _UNSENT_PREFIX + os.urandom(12).hex()}
        withheld = _results(input_items(request), "_output", _WITHHELD) if self._follows else []
        owed = {result["call_id"]: result for result in (*self._owed, *withheld) if self._follows}
        # This id will be sent without being screened again, so it must be no more than an id.
        previous_id = self._previous_id if is_label(str(self._previous_id)) else None
        self._keep(reply, _Turn(list(owed.values()), self._last.task, previous_id))
        return reply

    def _keep(self, reply: Json, turn: _Turn) -> None:
        if self._is_stored:
            self._memory.put(self._tenant, str(self._conversation or reply.get("id")), value=turn)


# For each kind of call that the caller runs, the fields of a result that says why there is none.
_RESULT_FIELDS: dict[str, Any] = {
    "function_call": lambda why: {"output": why},
    "custom_tool_call": lambda why: {"output": why},
    "apply_patch_call": lambda why: {"output": why, "status": "failed"},
    "shell_call": lambda why: {
        "output": [{"stdout": "", "stderr": why, "outcome": {"type": "exit", "exit_code": 1}}]
    },
}


def _results(items: Iterable[Json], suffix: str, why: str) -> list[Json]:
    """A result for each call among the items or, with the suffix `_output`, in place of each result."""
    return [
        {"type": f"{kind}_output", "call_id": item["call_id"], **fields(why)}
        for item in items
        for kind, fields in _RESULT_FIELDS.items()
        if item.get("type") == kind + suffix and item.get("call_id")
    ]


def _question_in(request: Json) -> list[Json]:
    """The user's last message in a request, as a list of one item or none."""
    messages = with_speakers_resolved(read_messages(input_items(request)))
    said = [message.text for message in messages if message.role == "user" and message.text]
    return [{"role": "user", "content": text} for text in said[-1:]]
