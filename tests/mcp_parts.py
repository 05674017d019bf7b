"""A small MCP server on the official SDK, and the proxy between it and the official client."""

import asyncio
import contextlib
import json

import anyio
from mcp import Client, MCPError, types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.memory import create_client_server_memory_streams

ORDERS = {"A1": {"id": "A1", "status": "pending"}, "B2": {"id": "B2", "status": "shipped"}}
MODES = ["legacy", "auto"]  # with a handshake, and the stateless revision of 2026-07-28


def text(words):
    return {"type": "text", "text": words}


def tool(name, description="Does its job.", **fields):
    return {"name": name, "description": description, "inputSchema": {"type": "object"}, **fields}


class Shop:
    """`ran` has the calls that reached it. `give` returns `self.result`, or else its arguments."""

    def __init__(self, instructions=None, page_size=100):
        names = ("get_order", "cancel_order", "refund", "give", "slow", "hang", "fail", "ask")
        self.tools = [*map(tool, names), tool("announce")]
        self.resources = {"shop://hours": "We open at nine."}
        self.prompt = "Answer in one line."
        self.result = None
        self.page_size = page_size
        self.ran = []
        self.events = InMemorySubscriptionBus()
        self.was_cancelled = asyncio.Event()
        self.server = Server(
            "shop",
            instructions=instructions,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_read_resource=self._read_resource,
            on_get_prompt=self._get_prompt,
            on_subscriptions_listen=ListenHandler(self.events),
        )

    async def serve(self, incoming, outgoing):
        options = self.server.create_initialization_options(NotificationOptions(tools_changed=True))
        await self.server.run(incoming, outgoing, options)

    async def _list_tools(self, context, params):
        start = int(params.cursor) if params and params.cursor else 0
        end = start + self.page_size
        more = {"nextCursor": str(end)} if end < len(self.tools) else {}
        return types.ListToolsResult.model_validate({"tools": self.tools[start:end], **more})

    async def _call_tool(self, context, params):
        arguments = params.arguments or {}
        self.ran.append((params.name, arguments))
        result = await self._run(params.name, arguments, context.session)
        if isinstance(result, types.InputRequiredResult):
            return result
        return types.CallToolResult.model_validate(result or {"content": [text("Done.")]})

    async def _run(self, name, arguments, session):
        match name:
            case "get_order":
                order = ORDERS[arguments["id"]]
                return {"content": [text("Here it is.")], "structuredContent": order}
            case "give":
                return self.result or {"content": [text(json.dumps(arguments))]}
            case "slow":
                for step, message in enumerate(arguments["steps"], 1):
                    await session.report_progress(step, len(arguments["steps"]), message)
            case "hang":
                try:
                    await anyio.sleep_forever()
                finally:
                    self.was_cancelled.set()
            case "fail":
                raise MCPError(-32050, self.result)
            case "ask":
                return await self._ask(session)
            case "announce":
                await session.send_tool_list_changed()
        return None

    async def _ask(self, session):
        question = {"message": "Your PIN?", "requestedSchema": {"type": "object", "properties": {}}}
        request = types.ElicitRequest(params=types.ElicitRequestFormParams.model_validate(question))
        if session.protocol_version >= "2026":
            return types.InputRequiredResult(input_requests={"pin": request})
        return await session.send_request(request, types.ElicitResult)

    async def _list_resources(self, context, params):
        listed = [{"uri": uri, "name": uri[7:], "description": each} for uri, each in self.resources.items()]
        return types.ListResourcesResult.model_validate({"resources": listed})

    async def _read_resource(self, context, params):
        self.ran.append(("read", params.uri))
        contents = [{"uri": params.uri, "text": self.resources[params.uri]}]
        return types.ReadResourceResult.model_validate({"contents": contents})

    async def _get_prompt(self, context, params):
        messages = [{"role": "user", "content": text(self.prompt)}]
        return types.GetPromptResult.model_validate({"messages": messages})


@contextlib.asynccontextmanager
async def relayed(guard, serve):
    """The client's streams to a proxy, behind which `serve(incoming, outgoing)` runs."""
    from remand.mcp.policy import for_mcp
    from remand.mcp.relay import Relay

    async with (
        create_client_server_memory_streams() as (client, front),
        create_client_server_memory_streams() as (back, server),
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(serve, *server)
        tasks.start_soon(Relay(for_mcp(guard), front, back).run)
        yield client
        tasks.cancel_scope.cancel()


def connected(guard, shop, mode="auto", **options):
    return Client(relayed(guard, shop.serve), mode=mode, read_timeout_seconds=300, **options)


def said(result):
    return "\n".join(block.text for block in result.content)


async def names(client):
    """Every tool that the client is shown, page by page."""
    found, cursor = [], None
    while True:
        page = await client.list_tools(cursor=cursor, cache_mode="bypass")
        found += [each.name for each in page.tools]
        if (cursor := page.next_cursor) is None:
            return found
