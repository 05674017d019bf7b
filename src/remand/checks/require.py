"""An exact rule for tool calls, written in CEL."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypeVar

from remand.case import Case
from remand.checks import cel
from remand.checks.base import RuleCheck, brief, call_in, tool_matches
from remand.checks.past_calls import calls_of_turn, earlier_calls, exchanges
from remand.checks.rules import valid_reason
from remand.errors import ConfigError
from remand.messages import Aside, Message, ToolCall
from remand.tagging import current_tags
from remand.values import as_text, unread_in
from remand.verdict import Finding

T = TypeVar("T")

MAX_QUOTED = 200  # characters of the cause, in the reason of a rule that can't be evaluated

# A use of `results` or `calls`, with the tool's name if it is spelt out. Strings and comments are matched
# too, so that a word inside one is passed over.
_USE = re.compile(
    r"""
    //.* | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
    | (?P<has>\bhas\s*\(\s*)? (?<![\w.]) (?P<variable>results|calls) \b
      (?: \s*\.\s* (?P<field>\w+) \b (?!\s*\() | \s*\[\s* ["'] (?P<key>[^"'\\]+) ["'] \s*\] )?
      (?P<closed>\s*\))?
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Require(RuleCheck):
    """Each tool call makes this CEL expression true. One that can't be evaluated is undecided."""

    kind = "require"
    reads = ("tools",)
    reads_other_calls = True
    reads_real_values = True

    that: str
    reason: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        valid_reason(self.reason)
        if not isinstance(self.that, str) or not self.that.strip():
            raise ConfigError(f"require needs an expression such as `args.amount <= 100`, not {self.that!r}")
        if self.parts != ("tools",):
            raise ConfigError("require reads tool calls alone, so it takes no `on`")
        cel.compiled(self.that)
        self._uses: dict[str, set[str | None]]
        self.__dict__["_uses"] = _uses(self.that)

    @property
    def demand(self) -> str:
        return brief(self.reason or self.that, "Each tool call meets an exact rule.")

    @property
    def tools_named(self) -> Sequence[str]:
        return [
            *super().tools_named,
            *sorted(name for names in self._uses.values() for name in names if name),
        ]

    def reads_earlier(self, tool: str) -> bool:
        """Whether it may read the earlier calls of this tool, or their results."""
        names = {name for names in self._uses.values() for name in names}
        return None in names or tool_matches(filter(None, names), tool)

    def reads_aside(self, aside: Aside) -> bool:
        return call_in(aside) is not None

    def apply(self, case: Case) -> Finding:
        outcomes = list(self._not_passing(case))
        if broken := [call for call, error in outcomes if error is None]:
            reason = self.reason or f"It must hold that {brief(self.that, 'the rule is true')}."
            return self.finding(0, f"{_which(broken[0], case)} breaks a rule. {reason}", "rule")
        if not outcomes:
            return self.finding(100, "The rule holds.", "rule")
        call, error = outcomes[0]
        if self._uses and not case.history_known:
            cause = "It reads earlier turns, which are unknown here: give the whole history"
        else:
            cause = str(error)[:MAX_QUOTED]
        reason = f"{_which(call, case)} can't be held against a rule. {cause}. {self.reason or ''}"
        return self.undecided("unsupported", reason.strip(), "rule")

    def failing_calls(self, case: Case) -> list[ToolCall]:
        """The calls that break the rule, or for which it can't be evaluated."""
        return [call for call, _ in self._not_passing(case)]

    def _not_passing(self, case: Case) -> Iterator[tuple[ToolCall, cel.NotEvaluated | None]]:
        variables: dict[str, Any] = {"tags": current_tags(), "now": datetime.now(UTC)}
        # An expression that reaches a variable which is left out can't be evaluated.
        if case.history_known and "results" in self._uses:
            variables["results"] = self._results(case)
        if case.history_known and "calls" in self._uses:
            variables["calls"] = self._calls(case)
        for call in calls_of_turn(case):
            arguments = _arguments(call)
            if self.reads_call(call):
                try:
                    if not cel.holds(self.that, variables | {"tool": call.name, "args": arguments}):
                        yield call, None
                except cel.NotEvaluated as error:
                    yield call, error
            for name, earlier in variables.get("calls", {}).items():
                if tool_matches([name], call.name):
                    earlier.append(arguments)

    def _results(self, case: Case) -> dict[str, list[Any]]:
        answered, _ = exchanges(case)
        valid = [
            (tool, result)
            for tool, result in answered
            if not result.is_error and result.tool_call_id not in case.blocked_calls
        ]
        return {
            name: [value for result in results for value in _values(result)]
            for name, results in _by_name(self._uses["results"], valid, case).items()
        }

    def _calls(self, case: Case) -> dict[str, list[Any]]:
        made = [(call.name, call) for call in earlier_calls(case)]
        by_name = _by_name(self._uses["calls"], made, case)
        return {name: list(map(_arguments, calls)) for name, calls in by_name.items()}


def _uses(source: str) -> dict[str, set[str | None]]:
    """The tools whose `results` and whose `calls` are read. None stands for a name that is computed."""
    uses: dict[str, set[str | None]] = defaultdict(set)
    for use in _USE.finditer(source):
        if variable := use["variable"]:
            name = use["field"] or use["key"]
            if use["has"] and use["closed"]:
                reason = f"has({variable}.{name}) is always true; write size({variable}.{name}) > 0"
                raise cel.ExpressionError(reason, source.count("\n", 0, use.start()) + 1)
            uses[variable].add(name)
    return dict(uses)


def _by_name(names: set[str | None], items: list[tuple[str, T]], case: Case) -> dict[str, list[T]]:
    """For each name, the items of the tools that it matches. Only those are then parsed."""
    tools = {tool for tool, _ in items}
    found: dict[str, list[T]] = {}
    if None in names:
        found = {call.name: [] for call in calls_of_turn(case)}
        for tool, item in items:
            found.setdefault(tool, []).append(item)
    for name in filter(None, names):
        matching = {tool for tool in tools if tool_matches([name], tool)}
        found[name] = [item for tool, item in items if tool in matching]
    return found


def _values(result: Message) -> list[Any]:
    """A result that comes in several blocks gives a value for each."""
    texts = [block for block in result.evidence if isinstance(block, str) and not unread_in(block)]
    return list(map(cel.value_of, texts))


def _arguments(call: ToolCall) -> Any:
    text = call.arguments_text
    if isinstance(call.arguments, dict) and any(isinstance(v, Decimal) for v in call.arguments.values()):
        # A function may take its money as a Decimal, which JSON would write as text.
        text = as_text({k: float(v) if isinstance(v, Decimal) else v for k, v in call.arguments.items()})
    return cel.value_of(text) if text.strip() else {}


def _which(call: ToolCall, case: Case) -> str:
    calls = calls_of_turn(case)
    if len(calls) == 1:
        return f"The call of {call.name}"
    number = next(number for number, each in enumerate(calls, 1) if each is call)
    return f"Call {number} of {len(calls)}, to {call.name},"
