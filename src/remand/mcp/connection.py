"""What becomes of each request and notification on one connection."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import jsonschema
import referencing.exceptions
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND, URL_ELICITATION_REQUIRED

from remand.apis.json_tools import Json, omit, pick
from remand.case import Case
from remand.errors import CaseError
from remand.flow.actions import Approve
from remand.flow.masking import Masking
from remand.guard import Guard
from remand.mcp import protocol
from remand.mcp.calls import Calls
from remand.mcp.catalog import Ask, Catalog, each_of
from remand.mcp.content import result_text
from remand.mcp.protocol import UNSUPPORTED, ErrorReply, ServerError
from remand.mcp.screening import Refused, Screening
from remand.messages import ToolCall
from remand.tagging import tags

Forward = Callable[[Json], Awaitable[Json]]  # sends the client's request on, with these parameters


class Connection:
    """One client and one server under a guard. `ask` sends the server a request of our own."""

    def __init__(self, guard: Guard, ask: Ask) -> None:
        masking = Masking(guard.checker.sensitive)
        self._guard = guard
        self._screening = Screening(guard, masking)
        self._calls = Calls(guard, masking)
        self._call_ids = (f"call_{number}" for number in itertools.count(1))
        self._tags: dict[str, str | None] = {"mcp.connection": os.urandom(8).hex()}
        self.catalog = Catalog(self._screening, ask, any(isinstance(each, Approve) for each in guard.on_fail))

    async def answer(self, method: str, params: Json, forward: Forward) -> Json:
        """The result that the client gets for a request. Raises `ErrorReply`."""
        if method not in protocol.CLIENT_REQUESTS:
            raise ErrorReply(f"remand can't judge {method}, so it refuses it.", METHOD_NOT_FOUND)
        if params.get("task") is not None:
            raise ErrorReply(UNSUPPORTED, INVALID_PARAMS)
        params = protocol.without_refused_capabilities(params)
        with tags(self._tags | {"mcp.method": method}):
            try:
                with self._saying("withheld the server's answer"):
                    try:
                        return await self._answer(method, params, forward)
                    except ServerError as error:
                        raise await self._screened_error(error) from None
            except _Stopped as stopped:
                if method == protocol.CALL:
                    return protocol.tool_error(str(stopped), params)
                raise ErrorReply(str(stopped)) from None

    async def notification(self, method: str, params: Json) -> Json | None:
        """The parameters that the client gets with a server's notification. None drops it."""
        bare = pick(params, ("progressToken", "progress", "total")) if method == protocol.PROGRESS else None
        with tags(self._tags | {"mcp.method": "notification"}):
            for version in (params, bare):
                with contextlib.suppress(Refused, CaseError):
                    return version and await self._screening.message(version)
        return None

    async def _answer(self, method: str, params: Json, forward: Forward) -> Json:
        if method == protocol.CALL:
            return await self._call(params, forward)
        if method in protocol.LOOKUPS:
            return await self._look_up(method, params, forward)
        listing = self.catalog.changes
        result = _unless_unsupported(await forward(params))
        if method in protocol.HANDSHAKES:
            return await self._handshake(protocol.without_refused_capabilities(result))
        if method == protocol.LIST_TOOLS:
            entries = {"tools": await self.catalog.shown(result, listing)}
        elif key := protocol.LISTS.get(method):
            entries = {key: await self._entries(result.get(key))}
        else:
            entries = {}
        return await self._screening.message(omit(result, *entries)) | entries

    async def _call(self, params: Json, forward: Forward) -> Json:
        name, arguments = params.get("name"), params.get("arguments")
        if not isinstance(name, str) or not isinstance(arguments, dict | None):
            raise ErrorReply("A call needs a tool's name, and an object as its arguments.", INVALID_PARAMS)
        asked = ToolCall(name, arguments or {}, next(self._call_ids))
        with self._saying("blocked this call"):
            await self._refuse_if_hidden(asked, params)
            call = await self._calls.admit(asked)
        result = _unless_unsupported(
            await forward(params | {"arguments": call.arguments} if arguments else params)
        )
        if not protocol.is_complete(result):
            self._calls.history.remove_call(asked)
            return await self._screening.message(result)
        with self._saying("withheld the result of this call, which did run"):
            screened = await self._screening.message(result, asked)
            if screened.get("structuredContent") != result.get("structuredContent"):
                await self.catalog.current(name, params)
                _refuse_misfit(
                    screened.get("structuredContent"), self.catalog.schema_of(name, "outputSchema")
                )
        self._calls.history.add_result(asked, result_text(screened), bool(result.get("isError")))
        return screened

    async def _refuse_if_hidden(self, call: ToolCall, params: Json) -> None:
        tool = await self.catalog.current(call.name, params) if self._screening.reads_tools else None
        if tool and tool.refusal:
            if tool.refusal.verdict is not None:
                await self._calls.record_hidden(call, tool.refusal.verdict)
            raise Refused(f"The tool is hidden because of its definition. {tool.refusal}")

    async def _look_up(self, method: str, params: Json, forward: Forward) -> Json:
        plumbing = pick(params, ("_meta", "requestState", "inputResponses"))
        asked = ToolCall(method, omit(params, *plumbing), next(self._call_ids))
        with self._saying("blocked this request"):
            request = await self._calls.admit_lookup(asked)
        result = _unless_unsupported(await forward(request.arguments | plumbing))
        screen = self._screening.orders if method == "prompts/get" else self._screening.message
        return await screen(result, asked)

    async def _handshake(self, result: Json) -> Json:
        """A client can do without the server's prose, so the connection goes on without what fails."""
        self._tags["mcp.server"] = protocol.server_name(result)
        try:
            screened = await self._screening.message(omit(result, "instructions"))
        except Refused:
            screened = await self._screening.message(protocol.bare_handshake(result))
        if isinstance(instructions := result.get("instructions"), str):
            with contextlib.suppress(Refused, CaseError):
                return screened | await self._screening.orders({"instructions": instructions})
        return screened

    async def _entries(self, entries: Any) -> list[Any]:
        """The prompts or resources on one page of a list, without those that are refused."""
        if not isinstance(entries, list):
            return []
        if await self._screening.passes_together(entries):
            return entries

        async def screened(entry: Any) -> Json | None:
            with contextlib.suppress(Refused):
                return await self._screening.message(entry) if isinstance(entry, dict) else None
            return None

        return [entry for entry in await each_of(entries, screened) if entry is not None]

    async def _screened_error(self, given: ServerError) -> ErrorReply:
        """Clients show an error to their model, and act on its code."""
        code = given.error.code
        if code == URL_ELICITATION_REQUIRED:
            return ErrorReply(UNSUPPORTED)
        if code == METHOD_NOT_FOUND:  # clients probe for methods, and need not wait for a judge to hear this
            return ErrorReply("Method not found", code)
        try:
            error = await self._screening.message(given.error.model_dump(exclude_none=True))
        except Refused as refusal:
            return ErrorReply(f"remand withheld the server's error. {refusal}", code)
        return ErrorReply(error["message"], code, error.get("data"))

    @contextlib.contextmanager
    def _saying(self, what_we_did: str) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            raise _Stopped(f"remand {what_we_did}. {refusal}") from None
        except CaseError as error:
            self._guard.flow(Case()).close(error)
            raise _Stopped(f"remand {what_we_did}. It can't be judged: {error}.") from None


class _Stopped(Exception):
    """A refusal, in the words that the client gets."""


def _unless_unsupported(result: Json) -> Json:
    if not protocol.is_complete(result) and not protocol.asks_only_for_roots(result):
        raise Refused(UNSUPPORTED)
    return result


def _refuse_misfit(structured: Any, schema: Any) -> None:
    """A client raises on a result that breaks its schema, and its model would never learn why."""
    if not isinstance(schema, dict):
        return
    try:
        # The empty registry keeps a reference in the server's schema from being fetched.
        jsonschema.validate(structured, schema, registry=referencing.Registry())
    except (jsonschema.ValidationError, jsonschema.SchemaError, referencing.exceptions.Unresolvable):
        raise Refused("With its private data masked, it no longer fits the tool's output schema.") from None
