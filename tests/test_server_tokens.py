"""A token for each client and one for metrics, `/livez`, and the status of a judge that is refused."""

import contextlib
import signal

import pytest
from loopback import Loopback, error
from serving import POLICY, Gateway, eventually, polite_judge

from remand.errors import ConfigError
from remand.server.access import Access, TokenFile

OWNER, METRICS, NORTH, SOUTH = (f"{name}-horse-battery" for name in ("owner", "metrics", "north", "south"))
TOKENS = f"""
north: {{token: {NORTH}, policies: [strict, default], tags: {{tenant: north}}}}
south: {{token: {SOUTH}, policies: lax}}
"""
CLAIM = {"tenant": "south"}
ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "metadata": CLAIM}
JUDGING_ROUTES = {
    "/v1/check": {"output": "Hi", "tags": CLAIM},
    "/v1/chat/completions": ASKED,
    "/v1/responses": {"model": "m", "input": "Hi", "metadata": CLAIM},
    "/beta/litellm_basic_guardrail_api": {"input_type": "response", "texts": ["Hi"], "request_data": CLAIM},
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    (policies := folder / "policies").mkdir()
    (policies / "default.yaml").write_text(POLICY)
    (policies / "strict.yaml").write_text("checks: [{forbid: {pattern: Hi, on: [input, output]}}]")
    (policies / "lax.yaml").write_text("checks: [{forbid: loan}]")
    (folder / "tokens.yaml").write_text(TOKENS)
    env = {"REMAND_TOKEN": OWNER, "REMAND_METRICS_TOKEN": METRICS}
    with contextlib.closing(Loopback()) as judge:
        args = ("--policy", policies, "--tokens", "tokens.yaml", "--metadata-tag", "tenant")
        upstream = ("--upstream", judge.env["OPENAI_BASE_URL"])
        with Gateway(folder, judge, *args, *upstream, policy=None, env=env) as gateway:
            gateway.judge = judge
            yield gateway


@pytest.mark.parametrize("route", JUDGING_ROUTES)
def test_a_client_gets_its_own_policy_and_tags_whatever_it_claims(gateway, route):
    def ask(**headers):
        return gateway.post(route, JUDGING_ROUTES[route], authorization=f"Bearer {NORTH}", **headers)

    verdict = ask(x_remand_tags="tenant=south,user=7").headers["x-remand-verdict-id"]
    logged = gateway.get(f"/v1/verdicts/{verdict}").json
    assert (logged["policy_name"], logged["outcome"]) == ("strict", "fail")
    assert logged["tags"] == {"tenant": "north", "user": "7"}
    assert [ask(x_remand_policy=name).status for name in ("lax", "missing")] == [403, 403]


def test_each_token_opens_only_its_own_routes(gateway):
    def statuses(token):
        paths = ("/livez", "/metrics", "/v1/verdicts", "/v1/status", "/v1/policies")
        header = {"authorization": token and f"Bearer {token}"}
        check = gateway.post("/v1/check", {"output": "Hi"}, x_remand_policy="lax", **header)
        return [*(gateway.get(path, **header).status for path in paths), check.status]

    assert statuses(OWNER) == [200, 200, 200, 200, 200, 200]
    assert statuses(METRICS) == [200, 200, 403, 403, 403, 403]
    assert statuses(SOUTH) == [200, 403, 403, 403, 403, 200]
    assert statuses(None) == statuses("wrong-horse-battery") == [200, 401, 401, 401, 401, 401]


def test_a_token_is_revoked_on_sighup_and_a_broken_file_changes_nothing(gateway):
    def write(text, logged):
        (gateway.folder / "tokens.yaml").write_text(text)
        gateway.process.send_signal(signal.SIGHUP)
        eventually(lambda: logged in gateway.messages.read_text())
        return gateway.post("/v1/check", {"output": "Hi"}, authorization=f"Bearer {SOUTH}").status

    assert write("north: [", "the tokens stay as they were") == 200
    assert write(TOKENS.partition("\nsouth")[0], "tokens of 1 clients") == 401
    assert write(TOKENS, "tokens of 2 clients") == 200


def test_the_status_shows_a_revoked_key_until_the_judge_answers_again(gateway):
    gateway.judge.answer = lambda request: error(401, "Incorrect API key provided")
    assert gateway.check("Hello")["cause"] == "config"
    gateway.post("/v1/check", {"output": "Hello"}, x_remand_policy="lax")  # it asks no judge
    status = gateway.get("/v1/status").json
    [judge] = status["judges"]
    assert status["status"] == "degraded" and "401" in judge["reason"]
    assert (judge["policy"], judge["cause"], judge["checks"]) == ("default", "config", ["polite"])
    assert gateway.get("/healthz").json == gateway.get("/livez").json == {"status": "ok"}
    gateway.judge.answer = polite_judge
    assert gateway.check("Hello")["outcome"] == "pass"
    assert gateway.get("/v1/status").json["status"] == "ok"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"a: {{token: {NORTH}}}", "a: `policies` must name"),
        (f"a: {{token: {NORTH}, policy: p}}", "did you mean 'policies'"),
        (f"a: {{token: {NORTH}, policies: [q]}}", "a: unknown policy 'q'"),
        (f"a: {{token: {NORTH}, policies: p, tags: {{tenant: }}}}", "a tag has no value"),
        ("a: {token: short, policies: p}", "at least 8"),
        ("a: {token: 123456789, policies: p}", "in quotes"),
        (f"a: {{token: {OWNER}, policies: p}}", "REMAND_TOKEN must differ from the token of a"),
        (f"a: {{token: {NORTH}, policies: p}}\nb: {{token: {NORTH}, policies: p}}", "the same token"),
        (f"{NORTH}: {{policies: p}}", "each client needs a `token`"),
        (NORTH, "must map each client's name"),
    ],
)
def test_a_mistake_in_the_file_is_named_without_the_token(text, message, tmp_path):
    (path := tmp_path / "tokens.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message) as raised:
        tokens = TokenFile(path)
        tokens.check_policies(["p"])
        Access(OWNER, tokens=tokens).validate()
    assert "horse" not in str(raised.value)
