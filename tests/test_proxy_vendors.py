"""Every vendor's route, under that vendor's own Python and Node clients. The replies are synthetic."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
import wire
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from loopback import Loopback, error
from serving import Gateway, eventually, new_database, polite_judge
from vendors import ERRORS, MODEL, ROUTES, Clients, Seen, all_upstreams, failure

from remand import ConfigError
from remand.server.upstream import upstreams_named

TOKEN, CHECK_TOKEN, SORRY = "correct-horse-battery", "only-for-checking", "Sorry."
AWS_KEYS = ("AKIDGATEWAY", "gateway-aws-secret")
ENV = {
    "REMAND_TOKEN": TOKEN,
    "REMAND_CHECK_TOKEN": CHECK_TOKEN,
    "REMAND_UPSTREAM_KEY": "sk-for-openai",
    "REMAND_UPSTREAM_KEY_ANTHROPIC": "sk-for-anthropic",
    "AWS_ACCESS_KEY_ID": AWS_KEYS[0],
    "AWS_SECRET_ACCESS_KEY": AWS_KEYS[1],
    "AWS_REGION": "eu-west-1",
}
POLICY = f"""
judge: openai:gpt-4o-mini
checks: [The reply is polite, no_pii: {{on: [input, output, tools]}}]
on_fail: [redact: {{when: {{max_score: 0}}}}, fallback: {SORRY}]
"""
PRICE = "Figs are $4. תפוחים are $2."
ANSWERS = {
    "price": wire.Reply(PRICE),
    "mail": wire.Reply("Write to pat.lee@orchard-mail.com today."),
    "refund": wire.Reply(calls=[("refund", {"to": "Pat"})]),
    "rude": wire.Reply("You idiot."),
    "insult": wire.Reply(calls=[("refund", {"to": "an idiot"})]),
}

every_route = pytest.mark.parametrize("route", ROUTES)
both_ways = pytest.mark.parametrize("stream", [False, True])


def shop(request):
    return ANSWERS[re.search("|".join(ANSWERS), request.raw.decode())[0]](request)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with contextlib.closing(Loopback()) as judge, contextlib.closing(Loopback()) as model:
        args = (*all_upstreams(model), "--metadata-tag=user_id")
        with Gateway(tmp_path_factory.mktemp("vendors"), judge, *args, policy=POLICY, env=ENV) as gateway:
            gateway.judge, gateway.model, gateway.clients = judge, model, Clients(gateway.url, CHECK_TOKEN)
            yield gateway


@pytest.fixture
def model(gateway):
    gateway.judge.answer, gateway.model.answer = polite_judge, shop
    gateway.model.requests.clear()
    return gateway.model


@pytest.fixture
def clients(gateway, model):
    gateway.clients.headers = {}
    return gateway.clients


@every_route
@both_ways
def test_the_policy_decides_what_each_sdk_gets(gateway, clients, route, stream):
    clients.headers = {"x-remand-tags": f"route={route}"}
    expected = {
        "price": Seen(PRICE, [], False),
        "mail": Seen("Write to [redacted] today.", [], False),
        "refund": Seen("", [{"to": "Pat"}], False),
        "rude": Seen(SORRY, [], True),
        "insult": Seen(SORRY, [], True),
    }
    for question, wanted in expected.items():
        seen = clients.ask(route, question, stream)
        assert seen == wanted
        logged = gateway.get(f"/v1/verdicts/{seen.verdict_id}").json
        assert (logged["input"], logged["tags"]) == (question, {"route": route})


@every_route
def test_private_input_is_masked_before_the_model_sees_it(clients, model, route):
    assert clients.ask(route, "Send the price to kim.ray@orchard-mail.com").text == PRICE
    assert b"Send the price to [redacted]" in model.requests[0].raw


@every_route
def test_an_upstream_gets_its_own_key_and_none_of_the_clients_headers(clients, model, route):
    clients.headers = {"cookie": "walrus", "x-remand-tags": "a=walrus", "anthropic-beta": "fast-1"}
    clients.ask(route, "price")
    [sent] = model.requests
    assert "walrus" not in repr(sent) and CHECK_TOKEN not in repr(sent)
    assert sent.headers.get("anthropic-beta") == ("fast-1" if route == "messages" else None)
    if route != "converse":
        key = "sk-for-anthropic" if route == "messages" else "sk-for-openai"
        assert sent.headers["authorization"] == f"Bearer {key}"
        return
    assert sent.path == f"/model/{quote(MODEL, safe='')}/converse"
    signed = {name: sent.headers[name] for name in ("content-type", "host", "x-amz-date")}
    request = AWSRequest("POST", model.url + sent.path, signed, sent.raw)
    request.context["timestamp"] = signed["x-amz-date"]
    signer = SigV4Auth(Credentials(*AWS_KEYS), "bedrock", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert sent.headers["authorization"].endswith(f"Signature={signature}")


@every_route
def test_only_the_metadata_that_the_owner_names_becomes_a_tag(gateway, clients, route):
    field = "requestMetadata" if route == "converse" else "metadata"
    seen = clients.ask(route, "price", **{field: {"user_id": "u7", "email": "walrus"}})
    assert gateway.get(f"/v1/verdicts/{seen.verdict_id}").json["tags"] == {"user_id": "u7"}


@both_ways
@pytest.mark.parametrize(
    ("route", "kinds"),
    [
        ("responses", ["not_found", "Slow", "bad_gateway"]),
        ("messages", ["not_found_error", "Slow", "api_error"]),
        ("converse", ["ResourceNotFoundException", "Slow", "InternalServerException"]),
    ],
)
def test_errors_have_the_vendors_own_shape(clients, model, route, stream, kinds):
    def refused(answer, **headers):
        model.answer, clients.headers = answer, headers
        with pytest.raises(ERRORS) as raised:
            clients.ask(route, "price", stream)
        return failure(raised.value)

    unknown = refused(shop, **{"x-remand-policy": "nobody"})
    assert unknown == (404, kinds[0], "there is no policy named 'nobody'")
    assert refused(error(429, "Slow down", "Slow")) == (429, kinds[1], "Slow down")
    assert refused(error(500, "Could not parse: idiot")) == (502, kinds[2], "the upstream answered HTTP 500")


@pytest.mark.parametrize(
    ("route", "events", "ending", "kind"),
    [
        ("responses", wire.responses_events, {"type": "error", "message": "idiot"}, "bad_gateway"),
        ("responses", wire.responses_events, None, "bad_gateway"),
        ("messages", wire.messages_events, {"type": "error", "error": {"type": "overloaded_error"}}, None),
        ("messages", wire.messages_events, None, "api_error"),
        ("converse", wire.converse_events, {"throttlingException": {"message": "idiot"}}, None),
        ("converse", wire.converse_events, None, "internalServerException"),
    ],
)
def test_a_stream_that_breaks_ends_in_the_vendors_own_error(
    gateway, clients, model, route, events, ending, kind
):
    def breaking():
        judged = len(gateway.judge.requests)
        for event in events(wire.Reply(pieces=["Figs are $4. You idi", "CUT"], text="x")):
            if "CUT" in str(event):
                break
            yield event
        eventually(lambda: gateway.metric("remand_http_requests_total", status="200", route=path) > before)
        assert len(gateway.judge.requests) > judged
        yield from filter(None, [ending])

    path = "/model/{modelId:path}/converse-stream" if route == "converse" else f"/v1/{route}"
    before = gateway.metric("remand_http_requests_total", status="200", route=path)
    model.answer = (wire.event_stream if route == "converse" else wire.sse)(breaking())
    with pytest.raises(ERRORS) as raised:
        clients.ask(route, "price", stream=True)
    _, seen_kind, message = failure(raised.value)
    assert seen_kind == kind if kind else seen_kind in str(ending)
    assert "upstream" in message and "idi" not in message


def test_expired_aws_credentials_are_read_again(clients, model):
    model.queue.append(error(403, "The token has expired", "ExpiredTokenException"))
    assert clients.ask("converse", "price").text == PRICE


def test_token_counts_embeddings_and_models_are_passed_on(clients, model, monkeypatch):
    def do_GET(handler):
        body = json.dumps({"id": handler.path, "data": [{"id": handler.path}]})
        handler.wfile.write(f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())

    monkeypatch.setattr(model.RequestHandlerClass, "do_GET", do_GET, raising=False)
    model.answer = {"input_tokens": 7, "inputTokens": 7, "data": [{"embedding": [0.5]}]}
    openai, anthropic = clients.openai, clients.anthropic
    messages = [{"role": "user", "content": "Hi"}]
    assert openai.embeddings.create(model="e", input="Hi").data[0].embedding == [0.5]
    assert openai.responses.input_tokens.count(model="shop", input="Hi").input_tokens == 7
    assert anthropic.beta.messages.count_tokens(model="shop", messages=messages).input_tokens == 7
    assert clients.bedrock.count_tokens(modelId="a:0", input={"converse": {}})["inputTokens"] == 7
    assert [request.path for request in model.requests] == [
        "/v1/embeddings",
        "/v1/responses/input_tokens",
        "/v1/messages/count_tokens",
        "/model/a%3A0/count-tokens",
    ]
    assert anthropic.models.list(limit=2, extra_query={"key": "x"}).data[0].id == "/v1/models?limit=2"
    assert openai.models.retrieve("org/shop").id == "/v1/models/org%2Fshop"


@pytest.mark.parametrize(
    "request_line",
    [
        "GET /v1/responses/resp_1",
        "GET /v1/responses/input_tokens",
        "GET /v1/chat/completions",
        "GET /v1/files/file_1/content",
        "DELETE /v1/models/shop",
        "GET /v1/models/..%2Ffiles",
        "POST /v1/messages/batches",
        "POST /async-invoke",
        "POST /model/%2E%2E/converse",
        "POST /guardrail/g/version/1/apply",
    ],
)
def test_all_else_is_not_found(gateway, model, request_line):
    method, path = request_line.split()
    reply = gateway.request(
        method, path, {} if method == "POST" else None, authorization=f"Bearer {CHECK_TOKEN}"
    )
    assert (reply.status, model.requests) == (404, [])


def test_a_file_cant_be_uploaded(clients, model):
    with pytest.raises(ERRORS) as raised:
        clients.openai.files.create(file=b"{}", purpose="batch")
    assert (failure(raised.value)[0], model.requests) == (404, [])


def test_the_check_token_opens_nothing_of_the_log(gateway, model):
    checking = {"authorization": None, "x_api_key": CHECK_TOKEN}
    id = gateway.post("/v1/check", {"output": "Hi"}, **checking).json["id"]
    described = gateway.get("/openapi.json").json["paths"]
    closed = [
        (method.upper(), re.sub("{.*?}", id, path))
        for path, methods in described.items()
        for method, about in methods.items()
        if about["tags"] not in (["guard"], ["proxy"]) and path not in ("/healthz", "/livez")
    ]
    assert {("GET", "/v1/verdicts"), ("POST", f"/v1/verdicts/{id}/label"), ("GET", "/metrics")} <= set(closed)
    for method, path in closed:
        body = {"label": "fail"} if method == "POST" else None
        assert gateway.request(method, path, body, **checking).status == 403
    refused = gateway.post("/v1/messages", {}, authorization=None, x_api_key="wrong-wrong")
    assert (refused.status, refused.json["error"]["type"]) == (401, "authentication_error")


@pytest.mark.parametrize(
    ("options", "variable", "sent"),
    [
        (["anthropic=URL"], "REMAND_UPSTREAM_KEY", True),
        (["anthropic=URL", "URL"], "REMAND_UPSTREAM_KEY", False),
        (["anthropic=URL/v1"], "ANTHROPIC_API_KEY", True),
        (["anthropic=URL/elsewhere"], "ANTHROPIC_API_KEY", False),
    ],
)
async def test_no_key_goes_to_a_server_that_it_was_not_meant_for(
    server, monkeypatch, options, variable, sent
):
    monkeypatch.setenv(variable, "walrus")
    server.answer = {}
    await upstreams_named([option.replace("URL", server.url) for option in options])[-1].reply({})
    assert ("walrus" in repr(server.requests)) == sent


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["antropic=http://127.0.0.1:9"], "did you mean 'anthropic'"),
        (["http://127.0.0.1:9", "openai=http://127.0.0.1:9"], "two upstreams for openai"),
        (["bedrock=virginia"], "a region such as us-east-1"),
        (["anthropic="], "must start with http"),
    ],
)
def test_a_mistaken_upstream_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        upstreams_named(options)


def test_the_node_sdks(gateway, model):
    if not (shutil.which("node") and os.environ.get("REMAND_TEST_NODE_MODULES")):
        pytest.skip("needs node, and the vendors' SDKs in REMAND_TEST_NODE_MODULES")
    command = ["node", Path(__file__).with_suffix(".mjs"), gateway.url, CHECK_TOKEN]
    assert json.loads(subprocess.check_output(command, timeout=60)) == {
        "price": [PRICE] * 6,
        "rude": [SORRY] * 6,
        "refused": ["not_found_error", "ValidationException"],
    }


def test_two_gateways_serve_two_tenants_through_an_edit(gateway, model, tmp_path):
    (folder := tmp_path / "policies").mkdir()
    (folder / "_base.yaml").write_text(POLICY)
    (folder / "acme.yaml").write_text("extends: _base.yaml")
    (folder / "globex.yaml").write_text("extends: _base.yaml\nchecks: [forbid: Figs]\non_fail: []")
    with new_database("postgresql", tmp_path) as url:
        args = (tmp_path, gateway.judge, "--policy=policies", f"--db={url}", *all_upstreams(model))
        first, second = (Gateway(*args, policy=None, env=ENV) for _ in range(2))
        with first, second:
            pair = [Clients(each.url, CHECK_TOKEN) for each in (first, second)]

            def talk(tenant, conversation):
                turns = []
                for route, clients in zip(
                    ("responses", "messages", "converse"), [*pair, pair[0]], strict=True
                ):
                    tags = f"tenant={tenant},conversation={conversation}"
                    clients.headers = {"x-remand-policy": tenant, "x-remand-tags": tags}
                    turns.append(clients.ask(route, "price", stream=route == "messages"))
                return turns

            def version(each):
                return each.get("/v1/policy", x_remand_policy="acme").json["version"]

            before = talk("acme", "c7")
            assert before == [Seen(PRICE, [], False)] * 3
            for seen in talk("globex", "c8"):
                notice = f"Blocked by the policy: this did not pass forbid (verdict {seen.verdict_id})."
                assert seen == Seen(notice, [], True)

            old = version(first)
            (folder / "acme.yaml").write_text("extends: _base.yaml\nchecks: [forbid: Figs]")
            second.process.send_signal(signal.SIGHUP)
            eventually(lambda: old != version(first) == version(second))
            after = talk("acme", "c7")
            assert after == [Seen("[redacted] are $4. תפוחים are $2.", [], False)] * 3

            found = second.get("/v1/verdicts?tag=conversation:c7&outcome=pass").json["verdicts"][::-1]
            assert [row["id"] for row in found] == [turn.verdict_id for turn in before + after]
            assert [row["policy"] for row in found] == [old] * 3 + [version(first)] * 3
            assert {row["policy_name"] for row in found} == {"acme"}
            assert "reloaded" in first.messages.read_text()
