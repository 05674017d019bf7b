"""A policy as it applies between an MCP client and its server."""

from __future__ import annotations

from remand.case import Case, Part
from remand.checks.base import Check, Question
from remand.checks.criteria import NoInjection
from remand.errors import ConfigError
from remand.guard import Guard
from remand.messages import ToolCall

_SEEN: tuple[Part, ...] = ("tools", "context", "tool_specs")
_USE_GATEWAY = "put that check in the policy of the gateway, `remand serve`"


def for_mcp(guard: Guard) -> Guard:
    """The guard, with `NoInjection` reading definitions too. Raises for a check that can't work here."""
    for check in guard.checks:
        _refuse_if_blind(check)
    adapted = guard.recording_to(guard.checker.recorder)
    adapted.checker.checks = tuple(map(_reading_definitions, guard.checks))
    return adapted


def _reading_definitions(check: Check) -> Check:
    if isinstance(check, NoInjection) and check.on is None and check.tools is None:
        return check.but(on=(*check.parts, "tool_specs"))
    return check


def _refuse_if_blind(check: Check) -> None:
    lone_call = Case(tool_calls=[ToolCall(check.tools[0] if check.tools else "tool", {})])
    is_unanswerable = (
        isinstance(check, Question) and not check.needs_reference and check.unanswerable(lone_call)
    )
    if is_unanswerable or check.parts == ("input",):
        raise ConfigError(
            f"{check.name} needs the user's request, which an MCP proxy can't see; {_USE_GATEWAY}"
        )
    if not set(check.parts) & set(_SEEN):
        raise ConfigError(
            f"{check.name} reads the model's reply, which an MCP proxy can't see; give it `on: [tools]` for "
            f"calls or `on: [context]` for results, or {_USE_GATEWAY}"
        )
