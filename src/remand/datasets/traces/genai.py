"""One model call, from the attributes and events of OpenTelemetry's GenAI conventions.

Three generations are in use: whole lists of messages (`gen_ai.output.messages`), an event for each message
(`gen_ai.choice`), and numbered attributes (`gen_ai.completion.0.content`).
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from remand.apis.errors import parsing
from remand.case import Case
from remand.datasets.cells import parse_literal
from remand.datasets.traces.answers import with_answers_as_output
from remand.errors import CaseError
from remand.values import as_text, items

NO_CONTENT = (
    "the trace holds no message text; switch content capture on, for instance with "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, and export log records along with the spans"
)

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content")
_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
_SYSTEM, _TOOLS = "gen_ai.system_instructions", "gen_ai.tool.definitions"
_DETAILS = "gen_ai.client.inference.operation.details"
_CHOICE = "gen_ai.choice"
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_REDACTED = "[REDACTED]"  # what Strands writes in place of the messages

Json = dict[str, Any]


def is_genai_event(name: Any) -> bool:
    return name in _MESSAGE_EVENTS or name in (_DETAILS, _CHOICE)


@dataclass
class ModelCall:
    span_id: str
    trace_id: str | None
    parent_id: str | None = None
    time: str | None = None
    failed: bool = False
    attributes: Json = field(default_factory=dict)
    _sent: list[Json] = field(default_factory=list)  # from the events
    _choices: list[Json] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.attributes = _with_structures(self.attributes)

    @property
    def model(self) -> Any:
        return self.attributes.get("gen_ai.request.model")

    @property
    def is_model_call(self) -> bool:
        """An agent's span repeats the messages of its calls, and is not one itself."""
        operation = self.attributes.get("gen_ai.operation.name")
        return self.has_reply if operation is None else operation in _MODEL_OPERATIONS

    @property
    def has_reply(self) -> bool:
        """With content capture off, a reply still has its parts and its tools' names, but no text."""
        try:
            with parsing("span", CaseError):
                return self._unreadable is not None or any(map(_has_content, self._replies))
        except CaseError:
            return True  # `cases` meets the same fault, and makes a bad row of this call alone

    def is_ended_by(self, event: str) -> bool:
        """Whether this log record begins another call under the same span."""
        return event != _CHOICE and bool(self._choices or _OUTPUT in self.attributes)

    def add_event(self, name: str, attributes: Json, body: Any = None) -> None:
        """A log record has its message in the body, and a span's event in the attributes."""
        if name == _DETAILS:
            self.attributes |= _with_structures(attributes)
            return
        payload = _decoded(body) if body is not None else _decoded_blocks(attributes)
        if name == _CHOICE:
            message = payload.get("message")
            payload = dict(message) if isinstance(message, Mapping) else {"content": message}
            self._choices.append(_message("assistant", payload))
        else:
            self._sent.append(_message(_MESSAGE_EVENTS[name], payload))

    def cases(self) -> list[Case]:
        """One for each choice of the reply."""
        if self._unreadable:
            raise CaseError(
                f"its {self._unreadable} is not whole JSON; the SDK may limit an attribute's length"
            )
        if not self.has_reply:
            raise CaseError("the call failed, so it has no reply" if self.failed else NO_CONTENT)
        sent = self._listed(_INPUT) or self._sent or self._numbered("gen_ai.prompt")
        system = self.attributes.get(_SYSTEM)
        tools = self.attributes.get(_TOOLS)
        if any(message["role"] == "system" for message in sent):  # some record it in both places
            system = None
        system = [_block(part) for part in items(system)]
        tools = None if isinstance(tools, str) else tools
        cases = (Case.from_messages([*sent, reply], system, tools) for reply in self._replies)
        return [with_answers_as_output(case, self._answer_tools) for case in cases]

    @property
    def _answer_tools(self) -> list[str]:
        """Pydantic AI records which tools take the structured answer."""
        parameters = _decoded(self.attributes.get("model_request_parameters"))
        tools = parameters.get("output_tools") if isinstance(parameters, dict) else None
        return [tool["name"] for tool in items(tools)]

    @property
    def _replies(self) -> list[Json]:
        replies = self._listed(_OUTPUT) or self._choices or self._numbered("gen_ai.completion")
        return [reply | {"role": "assistant"} for reply in replies]

    @property
    def _unreadable(self) -> str | None:
        """The attribute whose messages were cut short, if there is one."""
        return next((name for name in (_INPUT, _OUTPUT) if isinstance(self.attributes.get(name), str)), None)

    def _listed(self, name: str) -> list[Json]:
        messages = self.attributes.get(name)
        return [_message_of_parts(message) for message in messages] if isinstance(messages, list) else []

    def _numbered(self, prefix: str) -> list[Json]:
        messages = _nested_list(self.attributes, prefix)
        for message in messages:
            message["tool_calls"] = _nested_list(message, "tool_calls")
        return [_message(message.get("role", "user"), message) for message in messages]


def _decoded(value: Any) -> Any:
    """A span's attribute can't hold a structure, so it holds its JSON."""
    return parse_literal(value) if isinstance(value, str) and value.startswith(("[", "{")) else value


def _with_structures(attributes: Json) -> Json:
    recorded = {name: value for name, value in attributes.items() if value != _REDACTED}
    structured = recorded.keys() & {_INPUT, _OUTPUT, _SYSTEM, _TOOLS}
    return recorded | {name: _decoded(recorded[name]) for name in structured}


def _decoded_blocks(attributes: Json) -> Json:
    """Strands writes a message's content blocks as JSON."""
    payload = dict(attributes)
    for key in ("content", "message"):
        blocks = _decoded(payload.get(key))
        is_message = key == "message" and isinstance(blocks, dict) and "role" in blocks
        if is_message or (isinstance(blocks, list) and all(isinstance(block, dict) for block in blocks)):
            payload[key] = blocks
        elif blocks == _REDACTED:
            payload[key] = None
    return payload | {"tool_calls": _decoded(payload.get("tool_calls"))}


def _message(role: str, payload: Mapping[str, Any]) -> Json:
    """An event's message, in OpenAI's chat shape."""
    content = payload.get("content")
    wraps_results = any(isinstance(block, dict) and "toolResult" in block for block in items(content))
    return {
        "role": "user" if wraps_results else role,
        "content": content,
        "tool_calls": payload.get("tool_calls"),
        "tool_call_id": payload.get("tool_call_id") or payload.get("id"),
    }


def _message_of_parts(message: Mapping[str, Any]) -> Json:
    """A listed message, in Anthropic's shape, where a tool's result is a block of the user's message."""
    if "parts" not in message:
        return dict(message)
    blocks = [_block(part) for part in message["parts"]]
    only_results = all(block["type"] == "tool_result" for block in blocks)
    role = "user" if only_results and message.get("role") == "tool" else message.get("role", "user")
    return {"role": role, "content": blocks}


def _block(part: Any) -> Any:
    if not isinstance(part, Mapping):
        return part
    kind = part.get("type")
    if kind == "text":
        return {"type": "text", "text": part.get("content", part.get("text"))}
    if kind in ("tool_call", "server_tool_call"):
        arguments = part.get("arguments", part.get(kind))
        call = {"type": "tool_use", "id": part.get("id"), "name": part.get("name", kind)}
        return call if arguments is None else call | {"input": arguments}
    if kind in ("tool_call_response", "server_tool_call_response"):
        result = part.get("response", part.get("result", part.get(kind)))
        content = result if _is_blocks(result) else as_text(result)
        return {"type": "tool_result", "tool_use_id": part.get("id"), "content": content}
    if kind in ("blob", "uri", "file") and part.get("modality") == "image":
        return {"type": "image", "source": {"data": part.get("content") if kind == "blob" else ""}}
    return {"type": "file"} if kind in ("blob", "uri") else part


def _is_blocks(value: Any) -> bool:
    """Strands records a result as content blocks. Any other list is the tool's own data."""
    blocks = value if isinstance(value, list) else [None]
    return all(isinstance(block, dict) and block.keys() in ({"text"}, {"json"}) for block in blocks)


def _has_content(reply: Mapping[str, Any]) -> bool:
    calls = (call.get("function", call) for call in items(reply.get("tool_calls")))
    has_arguments = any(call.get("arguments") is not None for call in calls)
    return has_arguments or any(map(_is_filled, items(reply.get("content"))))


def _is_filled(block: Any) -> bool:
    match block:
        case {"type": "text"}:
            return block.get("text") is not None
        case {"type": "tool_use"}:
            return "input" in block
        case {"type": "reasoning" | "thinking"}:
            return False
    return True


def _nested_list(flat: Mapping[str, Any], prefix: str) -> list[Json]:
    """`prefix.0.role` and its like, as a list of objects."""
    found: dict[int, Json] = {}
    for key, value in flat.items():
        if key.startswith(f"{prefix}."):
            number, _, rest = key.removeprefix(f"{prefix}.").partition(".")
            if number.isdecimal():
                found.setdefault(int(number), {})[rest] = value
    return [found[number] for number in sorted(found)]
