"""How much of a case a judge must be shown to answer the checks that it is asked."""

from __future__ import annotations

from collections.abc import Sequence

from remand.case import Case
from remand.checks.base import Question
from remand.messages import SYSTEM_ROLES, Message, ToolCall


def calls_read(case: Case, checks: Sequence[Question]) -> list[ToolCall]:
    """The calls that are not left out by every check's `tools`."""
    if not checks or any(check.tools is None for check in checks):
        return list(case.own_calls)
    return [call for call in case.own_calls if any(check.reads_call(call) for check in checks)]


def needed_part(case: Case, checks: Sequence[Question]) -> Case:
    """The case without its tool results and documents, where no check needs them.

    An agent's prompts then keep one size however long it runs, and no planted order can sway the judge.
    """
    if any(check.needs_results or "context" in check.parts for check in checks):
        return case
    needs_requests = any(check.needs_requests for check in checks)
    reads_output = any("output" in check.parts for check in checks)
    return case.replace(
        output=case.output if reads_output else "",
        context=None,
        history=_requests(case) if needs_requests else (),
    )


def _requests(case: Case) -> list[Message]:
    """What the user and the owner said, with each message that the user answered: "Yes" alone is no use."""
    earlier = [message for message in case.messages if not message.after_input and message.text]
    next_roles = [message.role for message in earlier[1:]] + ["user" if case.question else ""]
    return [
        Message(message.role, message.text)
        for message, next_role in zip(earlier, next_roles, strict=False)
        if message.role in ("user", *SYSTEM_ROLES) or (message.role != "tool" and next_role == "user")
    ]
