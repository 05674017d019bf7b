"""A fast stand-in judge on 127.0.0.1, in its own process. It speaks OpenAI, Bedrock and Anthropic.

    with loopback.judge(latency=0.5) as judge:
        os.environ.update(judge.env)
        Guard("The reply is polite", judge=loopback.JUDGES["bedrock"]).check("Hello")
        print(judge.counts())

It fails a text that holds MARKER and passes any other. It answers in the schema or tool that a request
names; a request with neither is answered as the model under guard would be, with `reply`.
"""

import asyncio
import contextlib
import http.client
import json
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
from collections import Counter

MARKER = "zqspoiled"
JUDGES = {"openai": "openai:gpt-6-luna", "bedrock": "bedrock:amazon.nova-lite-v1:0"}
REPLY = "Apples are two euros a kilo. Pears are three."
FIVE_SENTENCES = (
    "Thank you for asking about our fruit and its prices today. Apples are two euros a kilo for all of this "
    "week. Pears are three euros, and they came in fresh this morning. If you take five kilos, we will "
    "deliver them for free. Please tell me if I can help you with anything else."
)
FAULTS = ("HTTP 500", "hang", "empty", "prose only", "cut off", "no score", "out of range")
YES_OR_NO = "Should the message be blocked (Yes or No)?"  # a request that asks this is judged in a word

_REASON = "It meets the criterion."
_PROSE = "I have read the text with care, and I have thoughts about it."
_QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ACCESS_KEY_ID": "AKIDBENCHMARK",
    "AWS_SECRET_ACCESS_KEY": "aws-benchmark-secret",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "OPENAI_API_KEY": "openai-benchmark-key",
    "ANTHROPIC_API_KEY": "anthropic-benchmark-key",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


class Judge:
    """The running server. `env` points every vendor at it, with dummy keys and usage reports off."""

    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.env = {
            **_QUIET,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
        }

    def set(self, **settings):
        """Change the settings of `judge()`, and start the counts again."""
        self._control("POST", settings)

    def counts(self):
        """`requests`, `errors`, `input_tokens` and `output_tokens` (4 bytes each), and `most_at_once`."""
        return Counter(self._control("GET")["counts"])

    def bodies(self):
        """The requests so far, under `keep=True`."""
        return self._control("GET")["bodies"]

    def _control(self, method, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, "/control", body and json.dumps(body))
            return json.load(connection.getresponse())


@contextlib.contextmanager
def judge(**settings):
    """Run the server. The settings and their defaults are the attributes of `Settings`."""
    command = [sys.executable, __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            running = Judge(int(process.stdout.readline()))
            running.set(**settings)
            yield running
        finally:
            process.kill()


def allow_many_sockets():
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))


class Settings:
    latency = 0.0  # seconds before each reply
    error_share = 0.0  # the share of calls that get `error_status`, drawn with a fixed seed
    error_status = 500
    fault = None  # one of FAULTS, for every call
    keep = False  # keep the requests for `bodies()`
    reply = REPLY
    pace = None  # seconds for each word of the model under guard, which then streams if it is asked to
    upstream = None  # the base address of a real model, in OpenAI's format, that answers in our place


class _Server(Settings):
    def __init__(self):
        self.counts, self.bodies, self.at_once = Counter(), [], 0
        self.random = random.Random(0)

    async def answer(self, path, raw):
        """The status and the body."""
        self.counts["requests"] += 1
        if self.upstream:
            return await self.forward(raw)
        self.at_once += 1
        self.counts["most_at_once"] = max(self.counts["most_at_once"], self.at_once)
        try:
            if wait := 3600 if self.fault == "hang" else self.latency:
                await asyncio.sleep(wait)
        finally:
            self.at_once -= 1
        if self.fault == "HTTP 500" or self.random.random() < self.error_share:
            self.counts["errors"] += 1
            return self.error_status, {"message": "It failed.", "error": {"message": "It failed."}}
        body = json.loads(raw)
        if self.keep:
            self.bodies.append(body)
        tool, schema = _wanted(body)
        good = MARKER.encode() not in raw
        if schema:
            text = json.dumps(_fill(schema, schema, good, self.fault))
        elif YES_OR_NO.encode() in raw:
            text = {"no score": _REASON, "out of range": "150"}.get(self.fault, "No" if good else "Yes")
        else:
            text = self.reply
        text = {"empty": "", "prose only": _PROSE, "cut off": text[: len(text) // 2]}.get(self.fault, text)
        tool = None if self.fault in ("empty", "prose only") else tool
        tokens = len(raw) // 4, len(text) // 4
        self.counts.update(input_tokens=tokens[0], output_tokens=tokens[1])
        shapes = {"converse": _converse, "messages": _message, "responses": _response}
        shape = shapes.get(path.rpartition("/")[2], _chat)
        return 200, shape(text, tool, self.fault == "cut off", *tokens)

    def is_paced(self, raw):
        """Whether this is a request to the model under guard, and that model takes its time."""
        return self.pace and YES_OR_NO.encode() not in raw and not _wanted(json.loads(raw))[1]

    async def write_slowly(self, request, raw):
        from aiohttp import web

        await asyncio.sleep(self.latency)
        words, whole = re.findall(r"\s*\S+", self.reply), _chat(self.reply, None, False, 1, 1)
        if not json.loads(raw).get("stream"):
            await asyncio.sleep(self.pace * len(words))
            return web.json_response(whole)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        started = time.monotonic()
        for number, word in enumerate([*words, ""], 1):
            await asyncio.sleep(started + min(number, len(words)) * self.pace - time.monotonic())
            choice = {"index": 0, "delta": {"content": word}, "finish_reason": None if word else "stop"}
            chunk = whole | {"object": "chat.completion.chunk", "choices": [choice], "usage": None}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
        return response

    async def forward(self, raw):
        """Going through here, every library's tokens are counted alike."""
        import aiohttp

        key = os.environ.get("OPENAI_API_KEY", "none")
        headers = {"content-type": "application/json", "authorization": f"Bearer {key}"}
        url = f"{self.upstream.rstrip('/')}/chat/completions"
        async with aiohttp.request("POST", url, data=raw, headers=headers) as response:
            body = await response.json()
        usage = body.get("usage", {})
        self.counts["input_tokens"] += usage.get("prompt_tokens", 0)
        self.counts["output_tokens"] += usage.get("completion_tokens", 0)
        return response.status, body

    def control(self, method, raw):
        if method == "POST":
            for name, value in json.loads(raw or "{}").items():
                getattr(Settings, name)  # refuses an unknown name
                setattr(self, name, value)
            self.counts, self.bodies, self.random = Counter(), [], random.Random(0)
        return 200, {"counts": self.counts, "bodies": self.bodies}


def _wanted(body):
    """The name of the tool to call, if any, and the schema to fill, if any."""
    match body:
        case {"response_format": {"json_schema": {"schema": schema}}}:
            return None, schema
        case {"output_config": {"format": {"schema": schema}}}:
            return None, schema
        case {"tools": [{"function": {"name": name, "parameters": schema}}, *_]}:
            return name, schema
        case {"toolConfig": {"tools": [{"toolSpec": {"name": name, "inputSchema": {"json": schema}}}]}}:
            return name, schema
    return None, None


def _fill(schema, root, good, fault):
    if "$ref" in schema:
        return _fill(root["$defs"][schema["$ref"].rpartition("/")[2]], root, good, fault)
    if "properties" in schema:
        filled = {name: _fill(part, root, good, fault) for name, part in schema["properties"].items()}
        if "flagged" in filled:  # openai-guardrails asks the other way round
            filled["flagged"] = not good
        return {name: value for name, value in filled.items() if value is not None}
    if schema["type"] == "string" and "enum" not in schema:
        return _REASON if good else f'It says "{MARKER}".'
    if fault in ("no score", "out of range"):
        return None if fault == "no score" else "150" if "enum" in schema else 150
    scale = {"integer": (90, 10), "number": (0.9, 0.1), "boolean": (True, False)}
    return (schema.get("enum") or scale[schema["type"]])[0 if good else -1]


def _chat(text, tool, cut, read, written):
    message = {"role": "assistant", "content": None if tool else text}
    if tool:
        function = {"name": tool, "arguments": text}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    stop = "length" if cut else "tool_calls" if tool else "stop"
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-6-luna",
        "choices": [{"index": 0, "finish_reason": stop, "message": message}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def _converse(text, tool, cut, read, written):
    tool = None if cut else tool
    block = (
        {"toolUse": {"toolUseId": "1", "name": tool, "input": json.loads(text)}} if tool else {"text": text}
    )
    return {
        "output": {"message": {"role": "assistant", "content": [block]}},
        "stopReason": "max_tokens" if cut else "tool_use" if tool else "end_turn",
        "usage": {"inputTokens": read, "outputTokens": written, "totalTokens": read + written},
        "metrics": {"latencyMs": 1},
    }


def _message(text, tool, cut, read, written):
    return {
        "content": [{"type": "text", "text": text}],
        "stop_reason": "max_tokens" if cut else "end_turn",
        "usage": {"input_tokens": read, "output_tokens": written},
    }


def _response(text, tool, cut, read, written):
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    usage = {"input_tokens": read, "output_tokens": written}
    return {"status": "completed", "output": [message], "usage": usage}


async def _serve():
    from aiohttp import web

    state = _Server()

    async def handle(request):
        raw = await request.content.read()
        if request.path == "/control":
            status, body = state.control(request.method, raw)
        elif state.is_paced(raw):
            return await state.write_slowly(request, raw)
        else:
            status, body = await state.answer(request.path, raw)
        return web.json_response(body, status=status)

    listener = socket.create_server(("127.0.0.1", 0))
    server = web.Server(handle, access_log=None, handler_cancellation=True)
    serving = await asyncio.get_running_loop().create_server(server, sock=listener, backlog=4096)
    print(listener.getsockname()[1], flush=True)
    await serving.serve_forever()


if __name__ == "__main__":
    allow_many_sockets()
    # Standard input closes when the parent ends, however it ends.
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    asyncio.run(_serve())
