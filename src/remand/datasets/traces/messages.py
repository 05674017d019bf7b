"""Each tracing convention's messages, in a shape that the shared reader knows.

Only the fields that have other names there are moved. All others are kept, so that the reader sees them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from remand.apis.json_tools import Json, omit
from remand.values import as_text, items

MAX_KEY_DEPTH = 20


def from_event(role: str, payload: Mapping[str, Any]) -> Json:
    """The message of an event, or of numbered attributes. Both follow OpenAI's chat shape."""
    blocks = items(payload.get("content"))
    wraps_results = any(isinstance(block, dict) and "toolResult" in block for block in blocks)
    message = {"content": None, **payload, "role": "user" if wraps_results else role}
    if role == "tool" and "id" in payload:
        message.setdefault("tool_call_id", payload["id"])
    return message


def from_parts(message: Mapping[str, Any]) -> Json:
    """A listed message, in Anthropic's shape, where a tool's result is a block of the user's message."""
    if "parts" not in message or message.get("content") is not None:
        return dict(message)
    blocks = [from_part(part) for part in message["parts"]]
    only_results = all(isinstance(block, dict) and block.get("type") == "tool_result" for block in blocks)
    role = "user" if only_results and message.get("role") == "tool" else message.get("role", "user")
    return omit(message, "parts") | {"role": role, "content": blocks}


def from_part(part: Any) -> Any:
    if not isinstance(part, Mapping):
        return part
    kind = part.get("type")
    if kind == "text":
        return {"text": None} | _renamed(part, ("text", "content"), "text")
    if kind in ("tool_call", "server_tool_call"):
        call = {key: value for key, value in part.items() if value is not None}
        return {"name": kind} | _renamed(call, ("arguments", kind), "input") | {"type": "tool_use"}
    if kind in ("tool_call_response", "server_tool_call_response"):
        result = _renamed(_renamed(part, ("response", "result", kind), "content"), ("id",), "tool_use_id")
        content = result.get("content")
        return result | {
            "type": "tool_result",
            "content": content if _is_blocks(content) else as_text(content),
        }
    if kind in ("blob", "uri", "file"):
        file = _renamed(_renamed(omit(part, "modality"), ("content",), "data"), ("uri",), "url")
        return file | {"type": "image" if part.get("modality") == "image" else "file"}
    return part


def from_openinference(entry: Mapping[str, Any]) -> Json:
    """One of `llm.input_messages` or `llm.output_messages`, in OpenAI's chat shape."""
    message = _unwrapped(entry, "message")
    blocks, calls = list(items(message.pop("content", None))), []
    for item in items(message.pop("contents", None)):
        block = _unwrapped(item, "message_content")
        if "tool_call" in block:
            calls.append(omit(block, "type"))
        elif block.get("type") == "image":  # its address is at `image.image.url`
            blocks.append(block | {"image": _unwrapped(block.get("image", {}), "image")})
        elif block.keys() - {"type"}:
            blocks.append({"type": "text"} | block)
    calls += [call for call in items(message.pop("tool_calls", None)) if call not in calls]
    calls = [_unwrapped(call, "tool_call") for call in calls]
    if name := message.pop("function_call_name", None):
        calls.append({"name": name, "arguments": message.pop("function_call_arguments_json", {})})
    return {"role": "user", **message, "content": blocks, "tool_calls": calls}


def numbered(attributes: Mapping[str, Any], prefix: str) -> list[Json]:
    """`prefix.0.role`, `prefix.0.tool_calls.0.name` and their like, as a list of nested objects."""
    tree: Json = {}
    for key in sorted(key for key in attributes if key.startswith(f"{prefix}.")):
        node, steps = tree, key.removeprefix(f"{prefix}.").split(".", MAX_KEY_DEPTH)
        while len(steps) > 1 and isinstance(node.setdefault(steps[0], {}), dict):
            node = node[steps.pop(0)]
        node[".".join(steps)] = attributes[key]
    entries = _with_lists({key: value for key, value in tree.items() if key.isdecimal()})
    return [entry if isinstance(entry, dict) else {"content": entry} for entry in entries]


def has_content(reply: Mapping[str, Any]) -> bool:
    """With content capture off, a reply still has its parts and its tools' names, but no text."""
    calls = [*items(reply.get("tool_calls")), *items(reply.get("function_call"))]
    has_arguments = any(call.get("function", call).get("arguments") is not None for call in calls)
    return has_arguments or bool(reply.get("refusal")) or any(map(_is_filled, items(reply.get("content"))))


def _is_filled(block: Any) -> bool:
    match block:
        case {"type": "text"}:
            return block.get("text") is not None
        case {"type": "tool_use"}:
            return "input" in block
        case {"type": "reasoning" | "thinking"}:
            return False
    return True


def _is_blocks(value: Any) -> bool:
    """Strands records a result as content blocks. Any other list is the tool's own data."""
    blocks = value if isinstance(value, list) else [None]
    return all(isinstance(block, dict) and block.keys() in ({"text"}, {"json"}) for block in blocks)


def _renamed(fields: Mapping[str, Any], names: tuple[str, ...], new_name: str) -> Json:
    """The fields, with the first of these names that they have changed."""
    name = next((name for name in names if name in fields), None)
    return dict(fields) if name is None else omit(fields, name) | {new_name: fields[name]}


def _unwrapped(fields: Mapping[str, Any], key: str) -> Json:
    return {**omit(fields, key), **fields.get(key, {})}


def _with_lists(node: Any) -> Any:
    """An object whose keys are all numbers becomes a list."""
    if not isinstance(node, dict):
        return node
    if all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}
