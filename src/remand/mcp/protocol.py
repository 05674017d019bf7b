"""What the proxy knows of the Model Context Protocol: which messages it carries, and which it refuses."""

from __future__ import annotations

from typing import Any

from mcp.types import CLIENT_CAPABILITIES_META_KEY, INTERNAL_ERROR, PROTOCOL_VERSION_META_KEY, ErrorData

from remand.apis.fields import is_label
from remand.apis.json_tools import Json, omit, pick

CALL = "tools/call"
LIST_TOOLS = "tools/list"
HANDSHAKES = ("initialize", "server/discover")
# The other lists, each with the field that holds its entries.
LISTS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
# Requests whose parameters a model or a user may have written.
LOOKUPS = ("resources/read", "prompts/get", "completion/complete", "resources/subscribe")
CLIENT_REQUESTS = frozenset(
    (
        *(CALL, LIST_TOOLS, *HANDSHAKES, *LISTS, *LOOKUPS),
        *("ping", "logging/setLevel", "resources/unsubscribe", "subscriptions/listen"),
    )
)
SERVER_REQUESTS = ("ping", "roots/list")  # those that put no text before a model or a user

CANCELLED = "notifications/cancelled"
PROGRESS = "notifications/progress"
TOOLS_CHANGED = "notifications/tools/list_changed"

UNSUPPORTED = "remand refuses sampling, elicitation and tasks, since it can't judge them."

_REFUSED_CAPABILITIES = ("sampling", "elicitation", "tasks")
_TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
_META_PREFIX = "io.modelcontextprotocol/"


class ErrorReply(Exception):
    """A request ends in this JSON-RPC error."""

    def __init__(self, message: str, code: int = INTERNAL_ERROR, data: Any = None) -> None:
        super().__init__(message)
        self.error = ErrorData(code=code, message=message, **({} if data is None else {"data": data}))


class ServerError(ErrorReply):
    """An error in the server's own words, which have not been screened."""


def meta_of(params: Json | None) -> Json:
    meta = (params or {}).get("_meta")
    return meta if isinstance(meta, dict) else {}


def is_stateless(params: Json | None) -> bool:
    """From revision 2026-07-28 there is no handshake, and each request names its revision."""
    return PROTOCOL_VERSION_META_KEY in meta_of(params)


def envelope_of(params: Json) -> Json:
    """The parameters that a request of our own needs, to pass for one from the same client."""
    meta = {key: value for key, value in meta_of(params).items() if key.startswith(_META_PREFIX)}
    return {"_meta": meta} if is_stateless(params) else {}


def without_refused_capabilities(fields: Json) -> Json:
    """A request or a handshake's result that does not offer what we would refuse."""
    if isinstance(fields.get("capabilities"), dict):
        fields = fields | {"capabilities": _supported(fields["capabilities"])}
    meta = meta_of(fields)
    if isinstance(offered := meta.get(CLIENT_CAPABILITIES_META_KEY), dict):
        fields = fields | {"_meta": meta | {CLIENT_CAPABILITIES_META_KEY: _supported(offered)}}
    return fields


def _supported(capabilities: Json) -> Json:
    supported = omit(capabilities, *_REFUSED_CAPABILITIES)
    if isinstance(extensions := supported.get("extensions"), dict):
        supported["extensions"] = omit(extensions, _TASKS_EXTENSION)
    return supported


def is_complete(result: Json) -> bool:
    """False for a result that is only a task, or a request for more input."""
    is_task = "task" in result and "content" not in result
    return result.get("resultType", "complete") == "complete" and not is_task


def asks_only_for_roots(result: Json) -> bool:
    """Whether an incomplete result needs nothing from the client's model or its user."""
    requests = result.get("inputRequests") or {}
    if result.get("resultType") != "input_required" or not isinstance(requests, dict):
        return False
    return all(isinstance(each, dict) and each.get("method") in SERVER_REQUESTS for each in requests.values())


def server_name(handshake: Json) -> str | None:
    """The name that a server gives itself, if that is one short word."""
    about = handshake.get("serverInfo") or meta_of(handshake).get(f"{_META_PREFIX}serverInfo")
    name = about.get("name") if isinstance(about, dict) else None
    return (
        name if isinstance(name, str) and len(name) <= 100 and is_label(name) and name.isprintable() else None
    )


def bare_handshake(handshake: Json) -> Json:
    """A handshake's result without the server's instructions, or any other prose."""
    needed = ("protocolVersion", "supportedVersions", "capabilities", "resultType", "ttlMs", "cacheScope")
    about = {"name": server_name(handshake) or "server", "version": ""}
    return pick(handshake, needed) | ({"serverInfo": about} if "serverInfo" in handshake else {})


def tool_error(text: str, params: Json) -> Json:
    """The result of a call that did not run, or whose own result was withheld."""
    result = {"content": [{"type": "text", "text": text}], "isError": True}
    return result | {"resultType": "complete"} if is_stateless(params) else result
