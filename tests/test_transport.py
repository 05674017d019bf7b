"""The way to a hosted model: TLS, proxies, addresses, credentials, retries and prices."""

import base64
import contextlib
import json
import logging
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import boto3
import genai_prices
import openai
import pytest
import trustme
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from loopback import JUDGES, Loopback, Says, error, scores

from remand import Guard, LLMJudge

NOVA, GPT = JUDGES["bedrock"], JUDGES["openai"]
POLITE = "The reply is polite"
BUNDLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE")

vendors = pytest.mark.parametrize("judge", JUDGES.values(), ids=JUDGES)
keyed = pytest.mark.parametrize("judge", [GPT, JUDGES["anthropic"]])


def check(judge):
    return Guard(POLITE, judge).check("Figs")


@pytest.fixture(autouse=True)
def plain_network(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name in BUNDLES]:
        monkeypatch.delenv(name)


class Secure(Loopback):
    def __init__(self, authority, host):
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(host).configure_cert(self.tls)
        super().__init__()
        self.url = self.url.replace("http:", "https:")

    def finish_request(self, request, client_address):
        with self.tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)


@pytest.fixture
def secure(request, monkeypatch, tmp_path):
    """A loopback server behind TLS, whose private authority every vendor's variables trust."""
    authority = trustme.CA()
    server = Secure(authority, getattr(request, "param", "127.0.0.1"))
    server.bundle = str(tmp_path / "authority.pem")
    authority.cert_pem.write_to_path(server.bundle)
    for name, value in {**server.env, "SSL_CERT_FILE": server.bundle, "AWS_CA_BUNDLE": server.bundle}.items():
        monkeypatch.setenv(name, value)
    yield server
    server.close()


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
        self.server.heads.append(head)
        if self.server.refusal:
            self.wfile.write(b"HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n" % self.server.refusal)
            return
        with socket.create_connection(("127.0.0.1", self.server.target)) as far, contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                other[source].sendall(data)


@pytest.fixture
def proxy(secure):
    """A proxy that tunnels to `secure`, and nowhere else."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads, proxy.heads, proxy.refusal, proxy.target = True, [], None, secure.server_port
        proxy.place = f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()


@vendors
def test_https_with_a_private_authority(secure, judge):
    guard = Guard(POLITE, judge)
    assert guard.check("Figs") and guard.check("Plums")
    assert len({request.port for request in secure.requests}) == 1


@vendors
def test_an_unknown_authority_is_a_mistake_and_no_outage(secure, monkeypatch, judge):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.delenv("AWS_CA_BUNDLE")
    verdict = check(judge)
    assert verdict.cause == "config" and "SSL_CERT_FILE" in verdict.justification
    assert not secure.requests


@vendors
@pytest.mark.parametrize("secure", ["other.test"], indirect=True)
def test_a_certificate_for_another_host_is_refused(secure, judge):
    assert check(judge).cause == "config"
    assert not secure.requests


def test_bedrock_trusts_the_bundle_of_requests_as_boto3_does(secure, monkeypatch):
    monkeypatch.delenv("AWS_CA_BUNDLE")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", secure.bundle)
    assert check(LLMJudge(NOVA, client=boto3.client("bedrock-runtime"))) and check(NOVA)


@vendors
@pytest.mark.parametrize("content", [None, "not a certificate"])
def test_a_bundle_that_cant_be_read_is_named(secure, monkeypatch, tmp_path, judge, content):
    bundle = tmp_path / "company.pem"
    if content:
        bundle.write_text(content)
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    monkeypatch.setenv("AWS_CA_BUNDLE", str(bundle))
    verdict = check(judge)
    assert verdict.cause == "config" and "company.pem" in verdict.justification


@vendors
@pytest.mark.parametrize("form", ["http://{}", "{}", "http://me:p%40ss@{}"])
def test_through_a_proxy(secure, proxy, monkeypatch, judge, form):
    monkeypatch.setenv("HTTPS_PROXY", form.format(proxy.place))
    assert check(judge)
    (head,) = proxy.heads
    assert head.startswith(f"CONNECT 127.0.0.1:{secure.server_port} ")
    assert (base64.b64encode(b"me:p@ss").decode() in head) == ("@" in form)
    assert "testing" not in head.lower() and "proxy-authorization" not in secure.requests[0].headers


@vendors
def test_all_proxy_counts_where_the_vendors_sdk_reads_it(proxy, monkeypatch, judge):
    monkeypatch.setenv("ALL_PROXY", f"http://{proxy.place}")
    assert check(judge)
    assert bool(proxy.heads) == (judge != NOVA)


@vendors
@pytest.mark.parametrize("spared", ["*", "127.0.0.1", "example.test, 127.0.0.1:{}"])
def test_no_proxy(secure, proxy, monkeypatch, judge, spared):
    monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy.place}")
    monkeypatch.setenv("NO_PROXY", spared.format(secure.server_port))
    assert check(judge) and not proxy.heads


@pytest.mark.parametrize(
    ("refusal", "cause", "tries"), [(b"407 Sign in", "config", 1), (b"502 Bad Gateway", "outage", 3)]
)
def test_a_proxys_refusal_is_named_without_its_password(proxy, monkeypatch, caplog, refusal, cause, tries):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@{proxy.place}")
    proxy.refusal = refusal
    with caplog.at_level(logging.DEBUG, "remand"):
        verdict = check(GPT)
    assert (verdict.cause, len(proxy.heads)) == (cause, tries)
    assert "proxy" in verdict.justification and "hunter2" not in verdict.justification + caplog.text


@vendors
def test_a_proxy_that_cant_be_used_is_not_gone_round(secure, proxy, monkeypatch, judge):
    monkeypatch.setenv("HTTPS_PROXY", f"socks5://me:hunter2@{proxy.place}")
    verdict = check(judge)
    assert verdict.cause == "config" and "proxy" in verdict.justification.lower()
    assert "hunter2" not in verdict.justification and not secure.requests


@pytest.mark.parametrize(
    "form", ["http://{}", "http://{}/v1/", "http://{}/my models/é", "http://me:pw@{}/v1"]
)
def test_an_address_is_read_as_the_sdk_reads_it(server, form):
    address = form.format(server.url.removeprefix("http://"))
    assert check(LLMJudge(GPT, base_url=address))
    assert check(LLMJudge(GPT, client=openai.OpenAI(base_url=address)))
    ours, theirs = server.requests
    assert (ours.path, ours.headers["authorization"]) == (theirs.path, theirs.headers["authorization"])


def test_an_address_keeps_its_query(server):
    assert check(LLMJudge(JUDGES["anthropic"], base_url=f"{server.url}/gateway?v=2"))
    assert check(LLMJudge(GPT, base_url=f"{server.url}/v1?v=2"))
    assert [r.path for r in server.requests] == ["/gateway/v1/messages?v=2", "/v1/chat/completions?v=2"]


@keyed
@pytest.mark.parametrize("address", ["127.0.0.1:9", "http://", "http://127.0.0.1:port", "http://[::1"])
def test_a_wrong_address_is_a_mistake(judge, address):
    assert check(LLMJudge(judge, base_url=address)).cause == "config"


@keyed
def test_a_key_that_kept_its_line_end(server, judge):
    assert check(LLMJudge(judge, api_key="from-a-file\r\n"))
    assert server.requests[0].headers["authorization"] == "Bearer from-a-file"


@keyed
def test_a_key_of_two_lines_is_refused_and_not_repeated(server, judge):
    verdict = check(LLMJudge(judge, api_key="hunter2\nX-Other: 1"))
    assert verdict.cause == "config" and "hunter2" not in verdict.justification
    assert not server.requests


def test_the_bearer_token_beats_access_keys_and_is_not_repeated(secure, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "hunter2\n")
    assert check(NOVA)
    assert secure.requests[0].headers["authorization"] == "Bearer hunter2"
    secure.answer = error(403, "The key hunter2 has ended", "AccessDeniedException")
    verdict = check(NOVA)
    assert verdict.cause == "config" and "hunter2" not in verdict.justification


def signer_of(request):
    """The access key of a request, once its signature is found right for the bytes that arrived."""
    fields = dict(part.rstrip(",").split("=") for part in request.headers["authorization"].split()[1:])
    key, _, region, service, _ = fields["Credential"].split("/")
    signed = {name: request.headers[name] for name in fields["SignedHeaders"].split(";")}
    assert {"host", "x-amz-date", "x-amz-security-token"} <= signed.keys()
    again = AWSRequest("POST", f"http://{signed['host']}{request.path}", signed, request.raw)
    again.context["timestamp"] = signed["x-amz-date"]
    signer = SigV4Auth(Credentials(key, f"secret-{key}"), service, region)
    assert (
        signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
        == fields["Signature"]
    )
    return key


@pytest.fixture
def no_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def issue(no_keys, monkeypatch, tmp_path):
    """Sets the temporary credentials that a profile's `credential_process` gives."""
    path = tmp_path / "issued.json"
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {path}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))

    def issue(key, minutes):
        ends = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        keys = {"AccessKeyId": key, "SecretAccessKey": f"secret-{key}", "SessionToken": f"token-{key}"}
        path.write_text(json.dumps({"Version": 1, "Expiration": ends, **keys}))

    return issue


def test_credentials_near_their_end_are_refreshed_once(server, issue):
    issue("FIRST", minutes=1)
    guard = Guard(POLITE, NOVA)
    assert guard.check("Figs, é")
    issue("SECOND", minutes=60)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(guard.check, "abcdefgh"))
    issue("THIRD", minutes=60)
    assert guard.check("Plums")
    assert [signer_of(request) for request in server.requests] == ["FIRST"] + ["SECOND"] * 9


def test_a_refresh_that_fails_is_a_mistake_until_it_is_mended(server, issue):
    issue("OLD", minutes=-1)
    guard = Guard(POLITE, NOVA)
    verdict = guard.check("Figs")
    assert verdict.cause == "config" and "expired" in verdict.justification
    issue("NEW", minutes=60)
    assert guard.check("Figs")


def test_credentials_that_aws_calls_expired_are_looked_up_again(server, no_keys, monkeypatch, tmp_path):
    def sign_in(key):
        keys = f"aws_access_key_id={key}\naws_secret_access_key=secret-{key}\naws_session_token=token-{key}"
        (tmp_path / "credentials").write_text(f"[default]\n{keys}\n")

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    expired = error(403, "The security token included in the request is expired", "ExpiredTokenException")
    server.answer = lambda request: scores(request) if signer_of(request) == "NEW" else expired
    sign_in("OLD")
    guard = Guard(POLITE, NOVA)
    assert guard.check("Figs").cause == "config"
    sign_in("NEW")
    assert guard.check("Figs")


@vendors
@pytest.mark.parametrize(
    "hint",
    [{"retry_after_ms": "nan"}, {"retry_after": "soon"}, {"retry_after": "Wed, 21 Oct 2015 07:28:00 GMT"}],
)
def test_a_useless_hint_to_wait_is_passed_over(server, judge, hint):
    server.queue = [error(503, "busy", **hint), error(429, "slow", **hint)]
    verdict = check(judge)
    assert verdict and verdict.throttled and len(server.requests) == 3


def test_calls_queue_when_the_process_may_open_few_files(server):
    script = f"""
import asyncio, resource
from remand import Guard
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
async def main():
    guard = Guard({POLITE!r}, {NOVA!r})
    assert all(await asyncio.gather(*(guard.acheck(str(n)) for n in range(200))))
asyncio.run(main())
"""
    server.answer = lambda request: Says(scores(request).text, delay=0.5)
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
    assert len(server.requests) == 200


@pytest.mark.parametrize("ending", ["pass", "loop.close()"], ids=["left open", "closed"])
@pytest.mark.parametrize("fixture", ["server", "secure"])
def test_loops_that_are_never_shut_down_leave_no_files_and_no_complaint(request, fixture, ending):
    request.getfixturevalue(fixture)
    script = f"""
import asyncio, gc, os, threading, time
from remand import Guard
guard, verdicts = Guard({POLITE!r}, {NOVA!r}), []
def handle():
    loop = asyncio.new_event_loop()
    verdicts.append(loop.run_until_complete(guard.acheck("Figs")))
    {ending}
for _ in range(30):
    thread = threading.Thread(target=handle)
    thread.start()
    thread.join()
handle()
def open_files():
    gc.collect()
    return len(os.listdir("/dev/fd"))
deadline = time.monotonic() + 10
while open_files() >= 15 and time.monotonic() < deadline:
    time.sleep(0.05)  # a thread that has just closed a pool may still hold its loop
print(sum(map(bool, verdicts)), open_files())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stderr == ""
    passed, files = map(int, done.stdout.split())
    assert passed == 31 and files < 15


@vendors
def test_a_schema_of_nested_objects_suits_each_vendor(server, judge):
    assert Guard([POLITE, "It is short", "It is true"], judge, explain=True).check("Figs")
    match server.requests[0].body:
        case {"toolConfig": {"tools": [{"toolSpec": {"inputSchema": {"json": schema}}}]}}:
            assert "$ref" not in str(schema)  # Nova takes none
        case {"response_format": {"json_schema": {"schema": schema}}} | {
            "output_config": {"format": {"schema": schema}}
        }:
            assert schema["additionalProperties"] is False
    assert list(schema["properties"]) == schema["required"] == ["criterion", "criterion_2", "criterion_3"]
    for shape in schema["properties"].values():
        shape = schema["$defs"][shape["$ref"].removeprefix("#/$defs/")] if "$ref" in shape else shape
        assert list(shape["properties"]) == shape["required"] == ["score", "justification"]
        assert judge == NOVA or shape["additionalProperties"] is False


def listed_models():
    """Models with each kind of price: flat, in tiers and by date."""
    for provider in genai_prices.data_snapshot.get_snapshot().providers:
        if vendor := {"aws": "bedrock", "openai": "openai", "anthropic": "anthropic"}.get(provider.id):
            kinds = {
                (isinstance(model.prices, list), "Tiered" in repr(model.prices)): model.id
                for model in provider.models
                if model.is_match(model.id) and "output_mtok" in repr(model.prices)
            }
            yield from ((vendor, provider.id, model) for model in kinds.values())


@pytest.mark.parametrize(("vendor", "provider", "model"), list(listed_models()))
def test_every_call_costs_what_the_price_list_says(server, vendor, provider, model):
    guard = Guard(POLITE, f"{vendor}:{model}")
    for read, written in [(100, 20), (1234, 567), (900_000, 10), (100, 20)]:
        server.queue = [lambda request, tokens=(read, written): Says(scores(request).text, tokens=tokens)]
        usage = genai_prices.Usage(input_tokens=read, output_tokens=written)
        listed = genai_prices.calc_price(usage, model, provider_id=provider).total_price
        assert guard.check("Figs").usage.cost_usd == pytest.approx(float(listed))
