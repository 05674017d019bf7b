"""A policy as it applies between an MCP client and its server."""

from __future__ import annotations

from remand.case import Case
from remand.checks.base import Check, Question
from remand.checks.criteria import NoInjection
from remand.errors import ConfigError
from remand.guard import Guard
from remand.messages import ToolCall


def for_mcp(guard: Guard) -> Guard:
    """The guard with its checks reading what a proxy sees. Raises for a check that needs more than that."""
    for check in guard.checks:
        if _needs_the_request(check):
            raise ConfigError(
                f"{check.name} needs the user's request, which an MCP proxy can't see; "
                "put that check in the policy of the gateway, `remand serve`"
            )
    adapted = guard.recording_to(guard.checker.recorder)
    adapted.checker.checks = tuple(map(_adapted, guard.checks))
    return adapted


def _adapted(check: Check) -> Check:
    """A call is all that a proxy sees of the model's output, as it is for `@guard.tool`."""
    parts = ["tools" if part == "output" else part for part in check.parts if part != "input"]
    if isinstance(check, NoInjection) and check.on is None and check.tools is None:
        parts.append("tool_specs")
    return check.but(on=tuple(dict.fromkeys(parts)))


def _needs_the_request(check: Check) -> bool:
    lone_call = Case(tool_calls=[ToolCall(check.tools[0] if check.tools else "tool", {})])
    return check.parts == ("input",) or (isinstance(check, Question) and bool(check.unanswerable(lone_call)))
