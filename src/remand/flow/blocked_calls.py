"""Remembering the calls that a guarded tool refused. The agent's history shows them as if they had run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable

from remand.case import Case
from remand.checks.past_calls import calls_to_run
from remand.flow.memory import Memory
from remand.flow.run import Run
from remand.messages import ToolCall
from remand.tagging import current_tags
from remand.verdict import Rejected


async def settle_call(settle: Callable[[Case], Awaitable[Run]], case: Case, memory: Memory) -> Run:
    """Settle a tool's call, on a case that says which earlier ones were blocked, and note if this one is."""
    owner, blocked = memory.of(case, current_tags()).owner, memory.blocked
    places = {id(call): n for n, message in enumerate(case.messages) for call in message.tool_calls}

    def key(call: ToolCall) -> tuple[str, ...]:
        return (*owner, str(places[id(call)]), call.id or "", call.text)

    calls = [call for message in case.messages for call in message.tool_calls]
    uses = Counter(call.id for call in calls)  # an id that two calls share can't mark one of them
    known = frozenset(call.id for call in calls if call.id and uses[call.id] == 1 and blocked.get(*key(call)))
    if known:
        case = case.replace(blocked_calls=case.blocked_calls | known)
    this_call = calls_to_run(case)[:1]
    is_blocked = False
    try:
        run = await settle(case)
        is_blocked = run.ending == "fallback"
        return run
    except Rejected:
        is_blocked = True
        raise
    finally:
        for call in this_call:
            blocked.put(*key(call), value=is_blocked)
