"""The tool calls that a conversation has made so far, and what they returned."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from remand.case import Case
from remand.messages import Message, ToolCall


def exchanges(case: Case) -> tuple[list[tuple[str, Message]], list[ToolCall]]:
    """Each result with its tool's name, oldest first; and the calls of the last turn that have none yet.

    Only a tool's message is a result, so a user who types one gains nothing.
    """
    names: dict[str, str] = {}  # by call id; some servers use the same ids in every turn
    waiting: dict[str | None, deque[ToolCall]] = defaultdict(deque)
    results = []
    previous_role = None
    for message in case.messages:
        if message.role == "tool":
            answered = _take(waiting, message)
            name = answered.name if answered else names.get(message.tool_call_id or "", message.name)
            if name:
                results.append((name, message))
        elif message.role == "assistant":
            if previous_role != "assistant":
                waiting.clear()
            for call in message.tool_calls:
                waiting[call.id].append(call)
                if call.id:
                    names[call.id] = call.name
        previous_role = message.role
    is_under_way = previous_role in ("assistant", "tool")
    return results, [call for calls in waiting.values() for call in calls] if is_under_way else []


def _take(waiting: dict[str | None, deque[ToolCall]], result: Message) -> ToolCall | None:
    """The call that a result answers: by its id or, with none, by the tool's name and then by order."""
    calls = waiting[result.tool_call_id]
    for index, call in enumerate(calls):
        if result.tool_call_id or result.name in (None, call.name):
            del calls[index]
            return call
    return None


def calls_of_turn(case: Case) -> list[ToolCall]:
    """The reply's calls, after those of the assistant's messages that run straight on into it."""
    run_on = {aside.text for aside in case.asides if aside.parts == ("tools",)}
    unanswered = exchanges(case)[1] if run_on else []
    return [*(call for call in unanswered if call.text in run_on), *case.own_calls]


def earlier_calls(case: Case) -> Iterator[ToolCall]:
    """The calls before this turn's that were not blocked."""
    still_to_run = set(map(id, [*calls_to_run(case), *calls_of_turn(case)]))
    for message in case.messages:
        if message.role == "assistant":
            for call in message.tool_calls:
                if id(call) not in still_to_run and call.id not in case.blocked_calls:
                    yield call


def calls_to_run(case: Case) -> list[ToolCall]:
    """The model's request for the very call that is judged, and those after it that have no result yet.

    A tool that is about to run is judged on a history that already ends with that request.
    """
    if len(case.own_calls) != 1 or not case.messages or case.messages[-1].role == "user":
        return []
    _, unanswered = exchanges(case)
    places = [place for place, call in enumerate(unanswered) if _is_same(call, case.own_calls[0])]
    return unanswered[places[-1] :] if places else []


def _is_same(asked: ToolCall, run: ToolCall) -> bool:
    if asked.name != run.name or run.id not in (None, asked.id):
        return False
    return _is_within(asked.arguments, run.arguments)


def _is_within(asked: Any, given: Any) -> bool:
    """A function adds its defaults to the arguments that the model wrote."""
    if isinstance(asked, dict) and isinstance(given, dict):
        return all(key in given and given[key] == value for key, value in asked.items())
    return bool(asked == given)
