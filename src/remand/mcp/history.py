"""A connection's earlier calls and results, as far as some check reads them."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from remand.checks.base import Check
from remand.checks.require import Require
from remand.messages import Message, ToolCall

MAX_KEPT = 5_000_000  # characters for `Require`; past that, a rule that reads earlier calls is undecided
RECENT_MESSAGES = 20  # what a criterion or a function is shown
RECENT_SIZE = 20_000


class History:
    """A connection may last for thousands of calls, so a call is judged with only what its checks read."""

    def __init__(self, checks: Sequence[Check]) -> None:
        self.is_whole = True
        self._rules = [check for check in checks if isinstance(check, Require)]
        self._others = [each for each in checks if not (each.reads_separately or isinstance(each, Require))]
        self._count = 0
        self._kept: dict[str, dict[int, Message]] = {}  # by tool, and then by place in the connection
        self._kept_size = 0
        self._recent: deque[tuple[int, Message]] = deque(maxlen=RECENT_MESSAGES if self._others else 0)

    def is_read_by_rules(self, tool: str) -> bool:
        return any(rule.reads_earlier(tool) for rule in self._rules)

    def before(self, call: ToolCall) -> list[Message]:
        """The messages that the checks on this call may read, in order."""
        rules = [rule for rule in self._rules if rule.reads_call(call)]
        shown: dict[int, Message] = {}
        for tool, messages in self._kept.items():
            if any(rule.reads_earlier(tool) for rule in rules):
                shown |= messages
        if any(check.reads_call(call) for check in self._others):
            room = RECENT_SIZE
            for place, message in reversed(self._recent):
                if _size(message) <= room:
                    shown[place] = message
                    room -= _size(message)
        return [shown[place] for place in sorted(shown)]

    def add_call(self, call: ToolCall) -> None:
        self._add(call.name, Message("assistant", tool_calls=(call,)))

    def add_result(self, call: ToolCall, text: str, is_error: bool) -> None:
        self._add(call.name, Message("tool", text, tool_call_id=call.id, name=call.name, is_error=is_error))

    def remove_call(self, call: ToolCall) -> None:
        """Take back a call that the server did not run, and that the client will make again."""
        messages = self._kept.get(call.name, {})
        for place in [place for place, message in messages.items() if message.tool_calls == (call,)]:
            self._kept_size -= _size(messages.pop(place))

    def _add(self, tool: str, message: Message) -> None:
        self._count += 1
        self._recent.append((self._count, message))
        if not self.is_whole or not self.is_read_by_rules(tool):
            return
        self._kept.setdefault(tool, {})[self._count] = message
        self._kept_size += _size(message)
        if self._kept_size > MAX_KEPT:
            self.is_whole = False
            self._kept.clear()


def _size(message: Message) -> int:
    return len(message.text) + sum(len(call.text) for call in message.tool_calls)
