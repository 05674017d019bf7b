"""Reading a request's tool definitions and its choice of tool, in any vendor's shape."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from remand.errors import CaseError
from remand.values import as_text, items

_FREE_CHOICES = ("auto", "none")
_ANY_TOOL = ("required", "any")
# The kinds of tool that the caller runs. Anthropic adds a date to the names of its own.
_RUN_BY_THE_CALLER = (
    *("function", "custom", "namespace", "shell", "local_shell", "apply_patch", "computer"),
    *("bash_2", "text_editor_2", "memory_2"),
)


def as_plain(value: Any) -> Any:
    """Callers often put an SDK's own object where its JSON belongs."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def read_tool_specs(tools: Any) -> list[dict[str, str]]:
    """Each tool's name and description."""
    specs = []
    for tool in _each_tool(tools):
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
    for tool in _each_tool(tools):
        if isinstance(tool, Mapping):
            spec = _definition(tool)
            outer = {key: value for key, value in tool.items() if value is not spec}
            rest = {**outer, **spec}
            if rest.keys() - {"name", "description", "type"}:
                rest.pop("description", None)
                yield as_text(rest)


def has_vendor_tools(tools: Any) -> bool:
    """Whether the vendor runs any of these tools itself. One of a kind that we don't know counts."""
    for tool in _each_tool(tools):
        if isinstance(tool, Mapping):
            kind = tool.get("type") or ("systemTool" if "systemTool" in tool else "function")
            is_hosted_shell = (
                kind == "shell" and (tool.get("environment") or {}).get("type", "local") != "local"
            )
            if is_hosted_shell or not str(kind).startswith(_RUN_BY_THE_CALLER):
                return True
    return False


def _each_tool(tools: Any) -> Iterator[Any]:
    """The tools one by one. A namespace has a description too, so it comes before its tools."""
    if isinstance(tools, Mapping) and "tools" in tools and "type" not in tools:  # Bedrock's toolConfig
        tools = tools["tools"]
    for tool in map(as_plain, items(tools)):
        if isinstance(tool, Mapping) and tool.get("type") == "namespace":
            yield {key: value for key, value in tool.items() if key != "tools"}
            yield from _each_tool(tool.get("tools"))
        else:
            yield tool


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
