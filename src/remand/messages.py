"""A conversation's messages, in one form for every vendor."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple

from remand.errors import CaseError
from remand.image import Image
from remand.values import as_text

SYSTEM_ROLES = ("system", "developer")
CLIENT_ROLE = "client"  # of a note that the user's program adds to the conversation

AsideKind = Literal["content", "unknown", "reasoning", "detail"]


class Aside(NamedTuple):
    """A text that travels with some parts of a case, but is not their main text.

    Its kind says which checks read it; see `Check.reads_aside`:

    - content: a further text of that part, such as an earlier message or a tool's schema
    - unknown: prose in a field that we don't know
    - reasoning: what a model thought before it answered
    - detail: a label, a citation or a setting
    """

    parts: tuple[str, ...]
    kind: AsideKind
    text: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool. Arguments that come as JSON text are decoded."""

    ARGUMENT_KEYS: ClassVar[tuple[str, ...]] = ("arguments", "args", "input", "input_parameters")

    name: str
    arguments: Any
    id: str | None = None
    arguments_text: str = field(init=False, repr=False)  # taken now, since a caller may change its objects
    text: str = field(init=False, repr=False)  # the name and the arguments as JSON: what checks read

    def __post_init__(self) -> None:
        arguments = _decoded(self.arguments)
        object.__setattr__(self, "arguments", arguments)
        object.__setattr__(self, "arguments_text", as_text(arguments, "arguments"))
        is_json = arguments is not None and not isinstance(arguments, str)
        written = self.arguments_text if is_json else json.dumps(arguments, ensure_ascii=False)
        name = json.dumps(self.name, ensure_ascii=False)
        object.__setattr__(self, "text", f'{{"name": {name}, "arguments": {written}}}')

    @classmethod
    def from_dict(cls, given: Any) -> ToolCall:
        """From `{"name", "arguments"}`, or from a call as a vendor writes it."""
        if isinstance(given, ToolCall):
            return given
        if not isinstance(given, Mapping):
            raise CaseError("tool_calls must be a list of dicts")
        call = given.get("function") or given.get("custom") or given.get("toolUse") or given
        if not isinstance(call, Mapping) or "name" not in call:
            raise CaseError("each tool call needs a name and its arguments")
        key = next((key for key in cls.ARGUMENT_KEYS if key in call), None)
        if key is None and call.keys() - {"name", "id", "type"}:  # its arguments would go unread
            raise CaseError("each tool call needs a name and its arguments")
        call_id = given.get("call_id") or given.get("id") or call.get("toolUseId")
        return cls(str(call["name"]), call[key] if key else {}, str(call_id) if call_id else None)

    def to_dict(self) -> dict[str, Any]:
        call = {"name": self.name, "arguments": self.arguments}
        return call | {"id": self.id} if self.id else call

    def map(self, change: Callable[[str], str]) -> ToolCall:
        """A copy with every text changed."""
        return ToolCall(change(self.name), change(self.arguments_text), self.id and change(self.id))

    def every_text(self) -> list[str]:
        """All that `map` changes, in its order."""
        return [self.name, self.arguments_text, *([self.id] if self.id else [])]


@dataclass(frozen=True, slots=True)
class Message:
    """One message. A tool's result is a message of its own, with the role `tool`."""

    role: str
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    attachments: tuple[str | Image, ...] = ()  # documents and pictures; a tool result's further blocks
    tool_call_id: str | None = None  # the call that a result answers
    name: str | None = None  # the speaker, or the tool that gave a result
    is_error: bool = False
    after_input: bool = False  # it came after the case's input, as an agent's calls and their results do

    @property
    def is_input(self) -> bool:
        """Whether checks on the input read it. That includes a speaker whom we don't know."""
        return self.role not in ("assistant", "tool", *SYSTEM_ROLES)

    @property
    def evidence(self) -> tuple[str | Image, ...]:
        """What it adds to a case's context: a tool's result, or what the speaker attached."""
        return (self.text, *self.attachments) if self.role == "tool" else self.attachments

    def to_dict(self) -> dict[str, Any]:
        """`role` and `content`, and whichever other fields are set. `history=` takes it back unchanged."""
        optional = {
            "tool_calls": [call.to_dict() for call in self.tool_calls],
            "attachments": list(self.attachments),
            "tool_call_id": self.tool_call_id,
            "name": self.name,
            "is_error": self.is_error,
            "after_input": self.after_input,
        }
        return {"role": self.role, "content": self.text} | {k: v for k, v in optional.items() if v}

    def map(self, change: Callable[[str], str]) -> Message:
        """A copy with every text changed."""
        return replace(
            self,
            role=change(self.role),
            text=change(self.text),
            tool_calls=tuple(call.map(change) for call in self.tool_calls),
            attachments=tuple(item if isinstance(item, Image) else change(item) for item in self.attachments),
            tool_call_id=self.tool_call_id and change(self.tool_call_id),
            name=self.name and change(self.name),
        )

    def every_text(self) -> list[str]:
        """All that `map` changes, in its order."""
        texts = [self.role, self.text]
        for call in self.tool_calls:
            texts += call.every_text()
        texts += [item for item in self.attachments if not isinstance(item, Image)]
        return texts + [text for text in (self.tool_call_id, self.name) if text]


def _decoded(arguments: Any) -> Any:
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError, RecursionError):  # not JSON: judged as the text that it is
            return json.loads(arguments, object_pairs_hook=_keep_repeated_keys)
    return arguments


def _keep_repeated_keys(pairs: list[tuple[str, Any]]) -> Any:
    """Parsers differ on which of a repeated key wins, so every value stays in view."""
    unique = dict(pairs)
    return unique if len(unique) == len(pairs) else [dict([pair]) for pair in pairs]
