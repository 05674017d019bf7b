"""`remand mcp` as a client runs it: in a process of its own, before real servers on stdio and over HTTP."""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import command
import pytest
import uvicorn
from mcp import Client, MCPError, StdioServerParameters, types
from mcp_parts import Shop, names, said, tool
from serving import sql

POLICY = """
checks:
  - no_pii: {on: [context]}
  - forbid: {pattern: [contraband, Recursively search], on: [tools, tool_specs]}
  - require: {tools: [write_file], that: size(results.read_text_file) > 0, reason: Read it first.}
on_fail: [redact]
"""


def proxy_command(folder, *arguments):
    (folder / "policy.yaml").write_text(POLICY)
    return [
        sys.executable,
        "-m",
        "remand",
        "mcp",
        "--policy",
        str(folder / "policy.yaml"),
        *map(str, arguments),
    ]


def proxy(folder, *arguments, env=None, **options):
    program, *rest = proxy_command(folder, *arguments)
    started = StdioServerParameters(command=program, args=rest, env=dict(os.environ) | (env or {}))
    return Client(started, read_timeout_seconds=60, **options)


def real_server(name):
    modules = Path(os.environ.get("REMAND_TEST_NODE_MODULES", "absent"))
    script = modules / "@modelcontextprotocol" / name / "dist" / "index.js"
    if not (shutil.which("node") and script.exists()):
        pytest.skip(f"needs node, and @modelcontextprotocol/{name} in REMAND_TEST_NODE_MODULES")
    return ["node", str(script)]


async def test_the_filesystem_server_with_roots_masks_a_rule_and_the_log(tmp_path):
    notes, db = tmp_path / "notes.txt", f"sqlite:///{tmp_path}/log.db"
    notes.write_text("Write to dana@fruitshop.io today.")
    asked_for_roots = asyncio.Event()

    async def roots(context):
        asked_for_roots.set()
        return types.ListRootsResult(roots=[types.Root(uri=tmp_path.as_uri())])

    arguments = ["--db", db, "--tag", "tenant:a", "--", *real_server("server-filesystem"), tmp_path]
    async with proxy(tmp_path, *arguments, list_roots_callback=roots) as client:
        await asyncio.wait_for(asked_for_roots.wait(), 60)
        shown = await names(client)
        assert "write_file" in shown and "search_files" not in shown
        write = {"path": str(tmp_path / "new.txt"), "content": "Hello"}
        assert "Read it first." in said(await client.call_tool("write_file", write))
        read = await client.call_tool("read_text_file", {"path": str(notes)})
        assert said(read) == read.structured_content["content"] == "Write to [redacted] today."
        assert (await client.call_tool("write_file", {"path": str(notes), "content": said(read)})).is_error
        assert not (await client.call_tool("write_file", write)).is_error
    assert "dana@" in notes.read_text() and (tmp_path / "new.txt").read_text() == "Hello"
    rows = sql(db, "SELECT ending, tags, output, evidence, findings FROM remand_verdicts")
    assert sum(row[0] == "blocked" for row in rows) == 3 and "dana@" not in repr(rows)
    assert {json.loads(row[1])["tenant"] for row in rows} == {"a"}


async def use_everything(client):
    """It calls no tool that fetches an address or prints the environment."""
    heard = []

    async def hear(progress, total, message):
        heard.append(progress)

    assert client.instructions and "trigger-sampling-request" not in await names(client)
    assert "Hello" in said(await client.call_tool("echo", {"message": "Hello"}))
    assert (await client.call_tool("echo", {"message": "contraband"})).is_error
    assert "[redacted]" in said(await client.call_tool("echo", {"message": "dana@fruitshop.io"}))
    assert (await client.call_tool("get-structured-content", {"location": "Chicago"})).structured_content
    assert "can't read an image" in said(await client.call_tool("get-tiny-image"))
    steps = {"duration": 0.03, "steps": 3}
    await client.call_tool("trigger-long-running-operation", steps, progress_callback=hear)
    assert heard == [1, 2, 3]
    assert (await client.list_resources()).resources
    assert (await client.read_resource("demo://resource/dynamic/blob/1")).contents[0].blob
    assert (await client.get_prompt("args-prompt", {"city": "Haifa"})).messages


async def never_asked(context, params):
    raise AssertionError("the server reached the client's model")


async def test_the_everything_server_on_stdio(tmp_path):
    async with proxy(
        tmp_path, "--", *real_server("server-everything"), sampling_callback=never_asked
    ) as client:
        await use_everything(client)


async def test_the_everything_server_over_http(tmp_path):
    # Its tools must not be open to the network, but it takes no address, and prints no port but PORT.
    loopback_only = tmp_path / "loopback.cjs"
    loopback_only.write_text(
        "const { prototype } = require('net').Server, { listen } = prototype;\n"
        "prototype.listen = function () {\n"
        "  return listen.call(this, 0, '127.0.0.1', () => console.error(`port=${this.address().port}`));\n"
        "};"
    )
    node, script = real_server("server-everything")
    server = await asyncio.create_subprocess_exec(
        *(shutil.which(node), "--require", loopback_only, script, "streamableHttp"),
        env={},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    try:
        await asyncio.wait_for(server.stderr.readuntil(b"port="), 60)
        port = int(await server.stderr.readline())
        async with proxy(tmp_path, "--url", f"http://127.0.0.1:{port}/mcp") as client:
            await use_everything(client)
            server.kill()
            await server.wait()
            for _ in range(2):  # the proxy outlives it, since a server over HTTP may come back
                with pytest.raises(MCPError, match="can't be reached"):
                    await client.call_tool("echo", {"message": "Hello"})
    finally:
        with contextlib.suppress(ProcessLookupError):
            server.kill()
        await server.wait()


async def test_a_stateless_server_over_http_gets_its_headers_and_a_cancellation(tmp_path):
    shop, headers = Shop(), []
    routed = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    shop.tools.append(tool("route", inputSchema=routed))
    app = shop.server.streamable_http_app()

    async def noting_headers(scope, receive, send):
        headers.append(dict(scope.get("headers", ())))
        await app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(noting_headers, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        arguments = ["--url", url, "--header", "Authorization: Bearer $SHOP_TOKEN"]
        async with proxy(tmp_path, *arguments, env={"SHOP_TOKEN": "t0ken"}) as client:
            assert client.protocol_version >= "2026" and "route" in await names(client)
            assert not (await client.call_tool("route", {"region": "north"})).is_error
            assert headers[-1][b"mcp-param-region"] == b"north"
            assert headers[-1][b"authorization"] == b"Bearer t0ken"
            hanging = asyncio.create_task(client.call_tool("hang"))
            while len(shop.ran) < 2:
                await asyncio.sleep(0.01)
            hanging.cancel()
            await asyncio.wait_for(shop.was_cancelled.wait(), 30)
        server.should_exit = True
        await serving


def send(process, **fields):
    process.stdin.write(json.dumps({"jsonrpc": "2.0", **fields}) + "\n")
    process.stdin.flush()


@contextlib.contextmanager
def started(folder, *server):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = dict(os.environ, REMAND_TOKEN="ours", SHOP_TOKEN="theirs")
    with subprocess.Popen(
        proxy_command(folder, "--", *server), text=True, env=environment, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_when_the_server_crashes_its_call_fails_and_the_proxy_ends(tmp_path):
    with started(tmp_path, sys.executable, "-c", "input(); print('not JSON')") as process:
        process.stdin.write("not JSON\n")
        send(process, id=1, method="tools/list")
        assert process.wait(30) == 2  # though its stdin is still open
        errors = [json.loads(line)["error"]["message"] for line in process.stdout]
        assert errors == ["That is not a JSON-RPC message.", "The MCP server stopped before it answered."]
        assert process.stderr.read().endswith("remand: the MCP server stopped\n")


def test_a_server_that_hangs_is_ended_with_the_proxy_and_never_had_our_token(tmp_path):
    program = (
        "import os, sys, time; input(); "
        "print(os.getpid(), os.getenv('REMAND_TOKEN'), os.getenv('SHOP_TOKEN'), file=sys.stderr); "
        "time.sleep(99)"
    )
    with started(tmp_path, sys.executable, "-c", program) as process:
        send(process, id=1, method="tools/list")
        pid, *tokens = process.stderr.readline().split()
        assert tokens == ["None", "theirs"]
        process.terminate()
        assert process.wait(30) == 0
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


@pytest.mark.parametrize(
    ("policy", "arguments", "message"),
    [
        ("checks: [no_secrets]", [], "give the server's command"),
        ("checks: [no_secrets]", ["--url", "http://127.0.0.1:9", "--", "cat"], "give the server's command"),
        ("checks: [no_secrets]", ["--url", "shop.example"], "http://"),
        ("checks: [no_secrets]", ["--url", "http://127.0.0.1:9", "--header", "A: $UNSET_NAME"], "UNSET_NAME"),
        ("checks: [no_secrets]", ["--", "no-such-program"], "no-such-program, was not found"),
        ("checks: [no_secrets]", ["--tag", "tenant", "--", "cat"], "a colon"),
        ("checks: [requested]\njudge: openai:gpt-6-luna", ["--", "cat"], "`remand serve`"),
    ],
)
def test_a_mistake_is_one_line_before_any_server_starts(tmp_path, policy, arguments, message):
    (tmp_path / "policy.yaml").write_text(policy)
    done = command.run(tmp_path, "mcp", "--policy", "policy.yaml", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr
