"""The server's tools as they were last listed, and which of them are hidden."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from remand.apis.json_tools import Json
from remand.flow.screening import MAX_AT_ONCE
from remand.mcp.protocol import LIST_TOOLS, envelope_of
from remand.mcp.screening import Refused, Screening

T = TypeVar("T")
Ask = Callable[[str, Json], Awaitable[Json]]  # sends a request of our own to the server

MAX_PAGES = 1_000


@dataclass
class ListedTool:
    definition: Json
    refusal: Refused | None  # why it is hidden
    listing: int  # the count of changes to the list when it was read


class Catalog:
    """A definition is judged alone, so that no other can sway its verdict, and again whenever it changes.

    With `asks_again`, one that failed is judged at each listing, since a person may have approved it since.
    """

    def __init__(self, screening: Screening, ask: Ask, asks_again: bool) -> None:
        self.changes = 0
        self._screening = screening
        self._ask = ask
        self._asks_again = asks_again
        self._tools: dict[str, ListedTool] = {}
        self._read_whole_at: int | None = None
        self._reading = asyncio.Lock()

    def note_change(self) -> None:
        self.changes += 1

    def schema_of(self, name: Any, which: str) -> Any:
        tool = self._tools.get(name) if isinstance(name, str) else None
        return tool and tool.definition.get(which)

    async def shown(self, page: Json, listing: int) -> list[Json]:
        """The tools on one page of the list that the model may see."""
        given = page["tools"] if isinstance(page.get("tools"), list) else []
        named = [each for each in given if isinstance(each, dict) and _is_name(each.get("name"))]
        await self._judge(named, listing)
        if page.get("nextCursor") is None:
            self._screening.warn_of_unknown_tools(list(self._tools))
        return [definition for definition in named if not self._tools[definition["name"]].refusal]

    async def current(self, name: str, params: Json) -> ListedTool | None:
        """A tool as it is now. A client may call one that it has not listed since the last change."""
        if not self._is_known(name):
            async with self._reading:
                if not self._is_known(name):
                    await self._read_whole(envelope_of(params))
        elif (tool := self._tools.get(name)) and tool.refusal and not self._is_final(tool):
            await self._judge([tool.definition], tool.listing)
        return self._tools.get(name)

    def _is_known(self, name: str) -> bool:
        tool = self._tools.get(name)
        return self._read_whole_at == self.changes or (tool is not None and tool.listing == self.changes)

    async def _read_whole(self, envelope: Json) -> None:
        listing = self.changes
        cursor: Json = {}
        for _ in range(MAX_PAGES):
            page = await self._ask(LIST_TOOLS, envelope | cursor)
            await self.shown(page, listing)
            if page.get("nextCursor") is None:
                self._read_whole_at = listing
                return
            cursor = {"cursor": page["nextCursor"]}
        raise Refused(f"The server's list of tools has over {MAX_PAGES:,} pages.")

    async def _judge(self, definitions: list[Json], listing: int) -> None:
        judged: dict[str, ListedTool] = {}
        for definition, refusal in zip(definitions, await each_of(definitions, self._refusal), strict=True):
            # A call can't say which of two tools with one name it means, so one that fails hides both.
            if refusal or definition["name"] not in judged:
                judged[definition["name"]] = ListedTool(definition, refusal, listing)
        self._tools |= judged

    async def _refusal(self, definition: Json) -> Refused | None:
        known = self._tools.get(definition["name"])
        if known and known.definition == definition and self._is_final(known):
            return known.refusal
        try:
            await self._screening.tool(definition)
        except Refused as refusal:
            return refusal
        return None

    def _is_final(self, tool: ListedTool) -> bool:
        verdict = tool.refusal.verdict if tool.refusal else None
        return verdict is None or (verdict.outcome == "fail" and not self._asks_again)


async def each_of(items: Sequence[Any], work: Callable[[Any], Awaitable[T]]) -> list[T]:
    """The work's result for each item, a few at a time."""
    room = asyncio.Semaphore(MAX_AT_ONCE)

    async def one(item: Any) -> T:
        async with room:
            return await work(item)

    return await asyncio.gather(*map(one, items))


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and bool(name)
