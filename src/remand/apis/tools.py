"""Reading a request's tool definitions and its choice of tool, in any vendor's shape."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from remand.errors import CaseError
from remand.values import as_text, items

_FREE_CHOICES = ("auto", "none")
_ANY_TOOL = ("required", "any")


def as_plain(value: Any) -> Any:
    """Callers often put an SDK's own object where its JSON belongs."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def read_tool_specs(tools: Any) -> list[dict[str, str]]:
    """Each tool's name and description."""
    if isinstance(tools, Mapping) and "tools" in tools:  # Bedrock's toolConfig
        tools = tools["tools"]
    specs = []
    for tool in map(as_plain, items(tools)):
        if isinstance(tool, str):
            tool = {"name": tool}
        if not isinstance(tool, Mapping):
            raise CaseError("each tool needs a name, and may have a description")
        spec = _definition(tool)
        if name := spec.get("name") or spec.get("type"):  # the vendors' own tools have only a type
            specs.append({"name": str(name), "description": as_text(spec.get("description"))})
    return specs


def tool_schemas(tools: Any) -> Iterator[str]:
    """For each tool, as JSON, what a model is told of it beyond its name and description."""
    if isinstance(tools, Mapping) and "tools" in tools:
        tools = tools["tools"]
    for tool in map(as_plain, items(tools)):
        if isinstance(tool, Mapping):
            spec = _definition(tool)
            outer = {key: value for key, value in tool.items() if value is not spec}
            rest = {**outer, **spec}
            if rest.keys() - {"name", "description", "type"}:
                rest.pop("description", None)
                yield as_text(rest)


def _definition(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    for key in ("function", "custom", "toolSpec", "systemTool", "tool"):
        if isinstance(nested := tool.get(key), Mapping):
            return nested
    return tool


def forced_tool(choice: Any, tools: Any) -> list[str]:
    """The name of the one tool that the model must call, as a list. It is empty if the model has a choice."""
    allowed = _allowed_tools(choice, tools)
    return allowed if len(allowed) == 1 else []


def _allowed_tools(choice: Any, tools: Any) -> list[str]:
    """The tools of which the model must call one."""
    if not choice or choice in _FREE_CHOICES:
        return []
    if isinstance(choice, Mapping):
        if choice.get("type") == "allowed_tools":
            subset = choice.get("allowed_tools") or choice
            return _allowed_tools(subset.get("mode"), subset.get("tools"))
        if name := _definition(choice).get("name"):
            return [str(name)]
        mode = choice.get("type") or next(iter(choice))  # Bedrock names the mode by its one key
        return _allowed_tools(mode, tools) if mode in _ANY_TOOL else []
    if choice is True or choice in _ANY_TOOL:
        return [spec["name"] for spec in read_tool_specs(tools)]
    return [name for name in items(choice) if isinstance(name, str)]  # frameworks take plain names
