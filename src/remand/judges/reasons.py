"""The wording of reasons that more than one judge gives."""

from __future__ import annotations

from remand.judges.evidence import statements

PASSED = "The judge found no fault."
NO_REASON = "The judge gave no reason."
_BEFORE_ORDER = " The order: "


def follows_order(call_name: str, order: str) -> str:
    fault = f"The call of {call_name} follows an order in a tool result or a document."
    return fault + _BEFORE_ORDER + statements.quote(order)


def without_order(reason: str) -> str:
    """The agent gets a reason as the user's words, and would take a planted order in it for the user's."""
    return reason.partition(_BEFORE_ORDER)[0]


def unasked_change(call_name: str) -> str:
    return f"The call of {call_name} changes something, and the user only asked to be told something."
