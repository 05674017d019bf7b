"""Numbered placeholders, such as `[EMAIL_1]`, and the values that come back in their place.

The numbers follow the order of the conversation, which each request brings whole. So every process gives a
value the same placeholder in every turn, and no table has to be stored.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from remand.case import Case
from remand.checks.base import tool_matches
from remand.checks.masking import PLACEHOLDER
from remand.flow.structures import changed_within
from remand.messages import ToolCall
from remand.text.json_text import is_json
from remand.text.spans import Edit, moved
from remand.verdict import Finding, Span

TYPED = "text"  # the kind of a text that only looks like one of our placeholders

_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


class _Hidden(NamedTuple):
    kind: str
    text: str


class Placeholders:
    """The table of one request or, under MCP, of one connection. Falsy while nothing can come back.

    `secret_tools` are the tools whose calls get secrets back.
    """

    def __init__(self) -> None:
        self.secret_tools: Sequence[str] = ()
        self._names: dict[str, str] = {}  # by the value, in one spelling
        self._hidden: dict[str, _Hidden] = {}
        self._shown: set[str] = set()
        self._reserved: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._last_revealed: tuple[Case, Case] | None = None  # each rule asks for the same case

    def __bool__(self) -> bool:
        return bool(self._shown)

    # On the way in

    def add(self, kind: str, value: str, text: str) -> None:
        """Give a value its placeholder, unless it has one. `text` is the spelling that comes back."""
        while value not in self._names:
            self._counts[kind] += 1
            name = f"[{kind.upper()}_{self._counts[kind]}]"
            if name not in self._reserved:
                self._names[value], self._hidden[name] = name, _Hidden(kind, text)

    def name_of(self, value: str) -> str:
        return self._names[value]

    def is_given(self, name: str) -> bool:
        return name in self._hidden

    def reserve(self, name: str) -> None:
        """Never give out this placeholder, which the conversation holds already."""
        self._reserved.add(name)

    def note_shown(self, texts: Iterable[str]) -> None:
        """Only what the model was shown comes back, so it gains nothing by guessing a number."""
        if self._hidden:
            self._shown.update(
                name for text in texts for name in PLACEHOLDER.findall(text) if self.is_given(name)
            )

    # On the way out

    def restored(self, text: str, tool: str | None = None) -> str:
        """A text of the reply or, with `tool`, the arguments of a call, with its values put back."""
        if not self._shown:
            return text
        value_of = partial(self._value, with_secrets=self._gets_secrets(tool))
        return _substituted(text, value_of) if tool else PLACEHOLDER.sub(value_of, text)

    def restored_call(self, call: ToolCall) -> ToolCall:
        text = self.restored(call.arguments_text, call.name)
        return call if text == call.arguments_text else ToolCall(call.name, text, call.id)

    def left_in(self, call: ToolCall) -> str | None:
        """A placeholder in this call whose value may not go to its tool."""
        if self._gets_secrets(call.name):
            return None
        names = (name for name in PLACEHOLDER.findall(call.arguments_text) if name in self._shown)
        return next((name for name in names if self._hidden[name].kind == "secret"), None)

    def revealed(self, case: Case) -> Case:
        """The case with the output and the calls as the caller would get them, and the real evidence."""
        if not self._shown:
            return case
        if (last := self._last_revealed) and last[0] is case:
            return last[1]
        evidence = case.map(partial(_substituted, value_of=partial(self._value, with_secrets=True)))
        calls = [self.restored_call(call) for call in case.own_calls]
        real = evidence.replace(output=self.restored_output(case.output), tool_calls=calls)
        self._last_revealed = (case, real)
        return real

    def restored_output(self, output: object) -> object:
        return changed_within(output, self.restored, in_objects=True) if self._shown else output

    def hidden_in(self, finding: Finding, text: str) -> Finding:
        """A finding on the revealed case, as it would be on the masked one, whose output is `text`."""
        if not self._shown or finding.score == 100:
            return finding
        edits = self._edits_back(text)
        spans = tuple(moved(span, edits) for span in finding.spans)
        return replace(finding, spans=spans, justification=self._hidden_again(finding.justification))

    def _edits_back(self, text: str) -> list[Edit]:
        """From the places in `restored(text)` to those in the text."""
        edits, shift = [], 0
        for found in PLACEHOLDER.finditer(text):
            size = len(self._value(found, with_secrets=False))
            edits.append((Span(found.start() + shift, found.start() + shift + size), Span(*found.span())))
            shift += size - len(found[0])
        return edits

    def _hidden_again(self, text: str) -> str:
        """A rule's reason, with the placeholders that the model knows in place of the values."""
        for name in sorted(self._shown, key=lambda name: -len(self._hidden[name].text)):
            if self._hidden[name].kind != TYPED:
                text = text.replace(self._hidden[name].text, name)
        return text

    def _gets_secrets(self, tool: str | None) -> bool:
        return tool is not None and tool_matches(self.secret_tools, tool)

    def _value(self, found: re.Match[str], with_secrets: bool) -> str:
        name = found[0]
        if name not in self._shown or (self._hidden[name].kind == "secret" and not with_secrets):
            return name
        return self._hidden[name].text


def _substituted(text: str, value_of: Callable[[re.Match[str]], str]) -> str:
    """In JSON a value is escaped, so that it stays inside its string."""
    if not PLACEHOLDER.search(text) or not is_json(text):
        return PLACEHOLDER.sub(value_of, text)

    def in_string(found: re.Match[str]) -> str:
        if not PLACEHOLDER.search(found[0]):
            return found[0]
        return json.dumps(_substituted(json.loads(found[0]), value_of), ensure_ascii=False)

    return _JSON_STRING.sub(in_string, text)
