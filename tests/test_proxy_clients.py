"""What real clients need of the gateway beyond a verdict. The upstream's replies are synthetic."""

import contextlib
import gzip
import json
import socket
import threading

import anthropic
import openai
import pytest
import uvicorn
import wire
import zstandard
from loopback import Loopback, Raw, error
from routes import BODIES, FILTERED, ask
from routes import Seen as Events
from serving import eventually
from vendors import ERRORS, ROUTES, Clients, Seen

from remand import Forbid, Guard, NoPII, Redact
from remand.records.log import VerdictLog
from remand.server import event_stream
from remand.server.app import create_app
from remand.server.gate import Access
from remand.server.upstream import upstreams_named

MAIL = "pat.lee@orchard-mail.com"
HELLO = {"model": "m", "input": "Hello"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """A gateway in this process, so that its waits can be made short."""
    checks = [Forbid("idiot", on=["input", "output", "tools"], name="rude"), NoPII(on=["input", "context"])]
    guard = Guard(checks, on_fail=[Redact(when=lambda verdict: "rude" not in str(verdict))])
    log = VerdictLog(f"sqlite:///{tmp_path_factory.mktemp('clients')}/log.db")
    with contextlib.closing(Loopback()) as model, socket.create_server(("127.0.0.1", 0)) as listener:
        upstreams = upstreams_named([vendor + model.url for vendor in ("", "anthropic=", "bedrock=")])
        app = create_app(guard, log, upstream=upstreams, access=Access(max_body=100_000))
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        eventually(lambda: server.started)
        clients = Clients(f"http://127.0.0.1:{listener.getsockname()[1]}", "none")
        clients.model, clients.port = model, listener.getsockname()[1]
        yield clients
        server.should_exit = True
        thread.join()


@pytest.fixture
def model(gateway):
    gateway.model.requests.clear()
    gateway.model.answer = wire.Reply("Hello.")
    return gateway.model


def latest(gateway):
    return eventually(lambda: gateway.openai.get("/verdicts", cast_to=object)["verdicts"])[0]


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(event_stream, "HEADERS_SECONDS", 0.01)
    monkeypatch.setattr(event_stream, "KEEP_ALIVE_SECONDS", 0.01)


def raw_request(gateway, path, body):
    data = json.dumps(body).encode()
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=30)
    connection.sendall(
        b"POST %s HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%s" % (path, len(data), data)
    )
    return connection


def held_until(event, answer):
    def late(request):
        assert event.wait(30)
        return answer(request) if callable(answer) else answer

    return late


@pytest.mark.parametrize(
    ("path", "body", "keep_alive"),
    [
        (b"/v1/responses", HELLO | {"stream": True}, b": keep-alive"),
        (b"/v1/messages", BODIES["claude"] | {"stream": True}, b"event: ping"),
        (b"/model/m/invoke-with-response-stream", BODIES["claude"], b"keepAlive"),
    ],
)
def test_a_silent_stream_gets_headers_and_keep_alives(gateway, model, short_waits, path, body, keep_alive):
    heard, got = threading.Event(), b""
    model.answer = held_until(heard, wire.Reply("Hello."))
    with raw_request(gateway, path, body) as connection:
        while got.count(keep_alive) < 3:
            got += connection.recv(1000)
        assert got.startswith(b"HTTP/1.1 200") and b"x-remand-verdict-id" not in got
    eventually(lambda: latest(gateway)["ending"] == "cancelled")
    heard.set()


@pytest.mark.parametrize("route", ROUTES)
def test_every_sdk_skips_keep_alives_and_reads_a_late_error(gateway, model, short_waits, route):
    def late(answer):
        due = threading.Event()
        threading.Timer(0.1, due.set).start()
        return held_until(due, answer)

    model.answer = late(wire.Reply("One. Two.", pause=lambda: threading.Event().wait(0.05)))
    assert gateway.ask(route, "Hello", stream=True) == Seen("One. Two.", [], False)
    model.answer = late(error(429, "Slow down"))
    with pytest.raises(ERRORS, match="Slow down"):
        gateway.ask(route, "Hello", stream=True)


def test_a_whole_reply_is_given_up_when_its_client_leaves(gateway, model):
    model.answer = held_until(done := threading.Event(), wire.Reply("Hello."))
    with raw_request(gateway, b"/v1/responses", HELLO | {"input": "Leaving"}):
        eventually(lambda: model.requests)
    eventually(lambda: (latest(gateway)["input"], latest(gateway)["ending"]) == ("Leaving", "cancelled"))
    done.set()


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_compressed_body_is_read_up_to_the_limit(gateway, model, encoding, pack):
    def post(content, encoding=encoding):
        options = {"headers": {"content-encoding": encoding}}
        try:
            return gateway.openai.post("/responses", content=content, cast_to=object, options=options)[
                "status"
            ]
        except openai.APIStatusError as refused:
            return refused.status_code

    body = json.dumps(HELLO | {"input": f"I am {MAIL}"}).encode()
    assert post(pack(body[:20]) + pack(body[20:])) == "completed"
    assert [request.body["input"] for request in model.requests] == ["I am [redacted]"]
    assert post(pack(body + b" " * 20_000_000)) == 413
    assert (post(body), post(pack(body), "br")) == (400, 415)


@pytest.mark.parametrize("stream", ["", "-stream"])
@pytest.mark.parametrize("body", BODIES)
def test_invoke_model_is_guarded(gateway, model, body, stream):
    model.answer = wire.Reply("Figs cost $2. Enjoy.", [("buy", {"figs": 1})])
    seen = ask(body + stream, gateway.bedrock)
    assert (seen.text, seen.arguments) == ("Figs cost $2. Enjoy.", {"figs": 1})
    model.answer = wire.Reply(calls=[("buy", {"for": "an idiot"})])
    seen = ask(body + stream, gateway.bedrock)
    assert seen.stop in FILTERED and "idiot" not in seen and "did not pass rude" in seen.text
    assert model.requests[0].path == "/model/m/invoke" + stream.replace("-", "-with-response-")


def test_invoke_model_keeps_its_guardrail_and_refuses_other_bodies(gateway, model):
    invoke = gateway.bedrock.invoke_model
    invoke(modelId="m", body=json.dumps(BODIES["claude"]), guardrailIdentifier="g1", guardrailVersion="2")
    assert model.requests.pop().headers["x-amzn-bedrock-guardrailidentifier"] == "g1"
    with pytest.raises(ERRORS, match="only a body in the messages-v1"):
        invoke(modelId="m", body=json.dumps({"prompt": "Hello"}))
    assert not model.requests


def compacted(*added):
    def answer(request):
        sealed = {"type": "compaction", "id": "cmp_1", "encrypted_content": "sealed"}
        output = [{"type": "message"} | item for item in request.body["input"]] + [*added, sealed]
        return {"id": "resp_1", "object": "response.compaction", "created_at": 1, "output": output}

    return answer


def test_compaction_is_masked_and_only_what_it_adds_is_judged(gateway, model):
    history = [
        {"role": "user", "content": f"I am {MAIL}"},
        {"type": "function_call", "call_id": "c1", "name": "find", "arguments": '{"word": "idiot"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "Not found"},
    ]
    compact = gateway.openai.responses.compact
    model.answer = compacted()
    output = compact(model="m", input=history).to_dict(warnings=False)["output"]
    assert [item["type"] for item in output] == [
        "message",
        "function_call",
        "function_call_output",
        "compaction",
    ]
    assert MAIL not in model.requests[0].raw.decode() and model.requests[0].path == "/v1/responses/compact"

    model.answer = compacted(*wire.responses(wire.Reply("The user is an idiot."))["output"])
    for blocked in (history, [{"role": "user", "content": "You idiot"}]):
        with pytest.raises(openai.BadRequestError, match="did not pass rude"):
            compact(model="m", input=blocked)
    assert len(model.requests) == 2


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ["responses", "messages", "converse"])
@pytest.mark.parametrize("question", ["Hello", "You idiot"])
def test_a_blocked_reply_says_why_and_is_on_record(gateway, model, route, stream, question):
    model.answer = wire.Reply("You idiot.")
    seen = gateway.ask(route, question, stream)
    assert seen == Seen(
        f"Blocked by the policy: this did not pass rude (verdict {seen.verdict_id}).", [], True
    )
    assert gateway.openai.get(f"/verdicts/{seen.verdict_id}", cast_to=object)["delivered"] == seen.text


def test_claude_code_alone_gets_a_blocked_reply_as_a_plain_one(gateway, model):
    model.answer = wire.Reply("You idiot.")
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    create = gateway.anthropic.messages.create
    assert create(**request, extra_headers={"user-agent": "claude-cli/2.1"}).stop_reason == "end_turn"
    assert create(**request).stop_reason == "refusal"


@pytest.mark.parametrize("code", ["context_length_exceeded", "insufficient_quota"])
@pytest.mark.parametrize("sentences", ["", "One. Two. "])
@pytest.mark.parametrize(
    ("route", "events", "shaped"),
    [
        ("chat", wire.chat_events, lambda said: {"error": said}),
        ("responses", wire.responses_events, lambda said: {"type": "error", **said}),
        ("responses", wire.responses_events, lambda said: {"type": "error", "error": said}),
    ],
)
def test_an_error_inside_a_stream_keeps_its_code(gateway, model, route, events, shaped, sentences, code):
    begun = list(events(wire.Reply(sentences)))[:-3] if sentences else [next(events(wire.Reply()))]
    model.answer = wire.sse([*begun, shaped({"code": code, "message": "idiot"})])
    with pytest.raises(openai.APIError) as raised:
        gateway.ask(route, "Hello", stream=True)
    assert raised.value.code == code and "idiot" not in str(raised.value.body)
    assert getattr(raised.value, "status_code", 400) < 500


def test_codex_finds_the_code_in_a_failed_response(gateway, model):
    model.answer = wire.sse([{"type": "error", "code": "context_length_exceeded", "message": "Too long"}])
    create = gateway.openai.responses.with_streaming_response.create
    with create(**HELLO, stream=True) as response:
        events = Events(json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))
    assert events.find("response.error.code") == ["context_length_exceeded"]


def test_a_complaint_that_opens_a_stream_keeps_its_words(gateway, model):
    said = {"type": "invalid_request_error", "message": "prompt is too long"}
    model.answer = wire.sse([{"type": "error", "error": said}])
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        gateway.ask("messages", "Hello", stream=True)


def test_an_error_in_place_of_a_whole_reply_keeps_its_code(gateway, model):
    model.answer = Raw({"error": {"code": "insufficient_quota", "message": "idiot"}})
    with pytest.raises(openai.RateLimitError) as raised:
        gateway.ask("chat", "Hello")
    assert raised.value.code == "insufficient_quota" and "idiot" not in str(raised.value)
