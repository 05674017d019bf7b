"""A loopback server that speaks Bedrock, OpenAI and Anthropic. Its replies are synthetic.

Bedrock bodies, in both directions, are validated with botocore's service model.
"""

import base64
import json
import re
import threading
import time
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import botocore.session
from botocore.validate import ParamValidator

JUDGES = {
    "bedrock": "bedrock:amazon.nova-lite-v1:0",
    "openai": "openai:gpt-4o-mini",
    "anthropic": "anthropic:claude-haiku-4-5",
}
STOPS = {
    "bedrock": {"end": "end_turn", "length": "max_tokens", "refusal": "content_filtered"},
    "openai": {"end": "stop", "length": "length", "refusal": "content_filter"},
    "anthropic": {"end": "end_turn", "length": "max_tokens", "refusal": "refusal"},
}


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    raw: bytes
    port: int  # the client's, which tells connections apart

    @property
    def vendor(self):
        return "openai" if "chat/" in self.path else "anthropic" if "messages" in self.path else "bedrock"

    @property
    def system(self):
        system = self.body.get("system") or [
            m["content"] for m in self.body["messages"] if m["role"] == "system"
        ]
        return _text(system)

    @property
    def user(self):
        return _text(self.body["messages"][-1]["content"])

    @property
    def checks(self):
        """The names that a judge is asked to score; none if this is not a judge's request."""
        if "messages" not in self.body:
            return []
        rubrics = (self.system or self.user).partition("Checks, on the output unless noted:")[2]
        return re.findall(
            r"^(\w[^:(\n]*?)(?: \(on .*?\))?: ", re.split(r"\n\n<\w+-\d+>", rubrics)[0], re.MULTILINE
        )

    def part(self, tag):
        """The judged texts of one kind: output, input, context, history or tool_calls."""
        return [m[2] for m in re.finditer(rf"<{tag}-(\d+)>\n(.*?)\n</{tag}-\1>", self.user, re.DOTALL)]


def _text(content):
    if isinstance(content, str):
        return content
    return "".join(block if isinstance(block, str) else block.get("text", "") for block in content)


@dataclass
class Raw:
    """A reply as it goes on the wire. Status 0 drops the connection; a generator of bytes is streamed."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Says:
    """A model's reply, in the shape of whichever vendor was called."""

    text: str
    stop: str = "end"
    tokens: tuple = (100, 20)
    delay: float = 0


def scores(request, score=90, reason="It is fine."):
    """A judge's reply in the form that was asked for; `score` may be a function of the check's name."""
    each = score if callable(score) else lambda name: score
    if asked_why := re.search("You found fault under these checks: (.*?)\\. Instead", request.user):
        answers = {name: {"quote": "", "justification": reason} for name in asked_why[1].split(", ")}
    elif '"justification"' in (request.system or request.user).partition("Checks, on")[0]:
        answers = {name: {"score": each(name), "justification": reason} for name in request.checks}
    else:
        answers = {name: each(name) for name in request.checks}
    return Says(json.dumps(answers))


def error(status, message, kind="ValidationException", **headers):
    """An error body that each of the three vendors' readers understands."""
    body = {"message": message, "error": {"message": message, "type": kind}}
    return Raw(
        body, status, {"x-amzn-errortype": kind, **{k.replace("_", "-"): v for k, v in headers.items()}}
    )


def recorded(path):
    response = json.loads(path.read_text())["response"]
    body = base64.b64decode(response["body_base64"]) if "body_base64" in response else response["body"]
    return Raw(body, response["status"], response["headers"])


@cache
def _bedrock():
    return botocore.session.Session().get_service_model("bedrock-runtime")


def validate(operation, direction, body):
    """Missing or unknown keys, and wrong types, as botocore sees them."""
    shape = getattr(_bedrock().operation_model(operation), f"{direction}_shape")
    report = ParamValidator().validate(body, shape)
    assert not report.has_errors(), report.generate_report()


def _in_vendor_shape(request, says):
    (read, written), stop = says.tokens, STOPS[request.vendor].get(says.stop, says.stop)
    if request.vendor == "openai":
        choice = {"index": 0, "finish_reason": stop, "message": {"role": "assistant", "content": says.text}}
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": request.body["model"]}
        return {**head, "choices": [choice], "usage": usage}
    if request.vendor == "anthropic":
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.body["model"]}
        usage = {"input_tokens": read, "output_tokens": written}
        return {**head, "content": [{"type": "text", "text": says.text}], "stop_reason": stop, "usage": usage}
    body = {
        "output": {"message": {"role": "assistant", "content": [{"text": says.text}]}},
        "stopReason": stop,
        "usage": {"inputTokens": read, "outputTokens": written, "totalTokens": read + written},
        "metrics": {"latencyMs": 1},
    }
    validate("Converse", "output", body)
    return body


class Loopback(ThreadingHTTPServer):
    """Answers from `queue` while it lasts, then by `answer`. Each is a reply, or makes one."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.queue, self.faults = [], [], []
        self.answer = scores
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def env(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
        }

    def close(self):
        self.shutdown()
        self.server_close()
        assert not self.faults, self.faults

    def handle_error(self, request, client_address):
        pass  # a client that timed out has hung up

    def reply_to(self, request):
        self.requests.append(request)
        if model := re.fullmatch("/model/([^/]+)/converse", request.path):
            validate("Converse", "input", {"modelId": unquote(model[1]), **request.body})
        reply = self.queue.pop(0) if self.queue else self.answer
        reply = reply(request) if callable(reply) else reply
        reply = Says(reply) if isinstance(reply, str) else reply
        if isinstance(reply, Says):
            time.sleep(reply.delay)
            return Raw(_in_vendor_shape(request, reply))
        return reply if isinstance(reply, Raw) else Raw(reply)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            reply = self.server.reply_to(
                Request(self.path, headers, json.loads(raw), raw, self.client_address[1])
            )
        except Exception as fault:
            self.server.faults.append(repr(fault))
            reply = error(400, "the loopback server failed")
        if not reply.status:
            self.close_connection = True
            return
        body = json.dumps(reply.body) if isinstance(reply.body, dict | list) else reply.body
        body = body.encode() if isinstance(body, str) else body
        self.send_response(reply.status)
        length = (
            {"content-length": len(body)} if isinstance(body, bytes) else {"transfer-encoding": "chunked"}
        )
        for name, value in {"content-type": "application/json", **reply.headers, **length}.items():
            self.send_header(name, value)
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        for piece in filter(None, body):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass
