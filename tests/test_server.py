"""`remand serve` as its clients and its owner meet it."""

import base64
import contextlib
import json
from urllib.parse import urlencode

import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from loopback import Loopback, error
from serving import Gateway, new_database, polite_judge, sql

from remand import Guard, Rule
from remand.records.log import VerdictLog, read_log
from remand.server import shapes
from remand.server.app import create_app

TOKEN = "correct-horse-battery"
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()


@pytest.fixture(scope="module")
def judge():
    with contextlib.closing(Loopback()) as judge:
        yield judge


@pytest.fixture(autouse=True)
def _polite(judge):
    judge.answer = polite_judge
    judge.requests.clear()


@pytest.fixture(scope="module")
def gateway(judge, tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("gateway"), judge, "--max-body", 500_000) as gateway:
        yield gateway


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def on_each(request, judge, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with new_database(request.param, folder) as url, Gateway(folder, judge, "--db", url) as gateway:
        gateway.db = url
        yield gateway


def test_a_case_goes_in_and_a_verdict_comes_out(gateway, judge):
    case = {
        "output": {"price": "תפוח"},
        "input": "How much?",
        "context": ["Figs: $4"],
        "history": [{"role": "user", "content": "Hello"}],
        "tool_calls": [{"name": "refund", "arguments": {"to": "an idiot"}}],
    }
    reply = gateway.post("/v1/check", case)
    verdict = reply.json
    assert (reply.status, verdict["outcome"], verdict["score"]) == (200, "fail", 10)
    assert verdict["justification"] == "It insults the customer."
    assert (reply.headers["x-remand-verdict-id"], reply.headers["x-remand-score"]) == (verdict["id"], "10")
    assert judge.requests[0].part("output") == ['{"price": "תפוח"}']
    assert shapes.Verdict(**verdict).model_dump() == verdict
    log = gateway.folder / "verdicts.db"
    assert list(read_log(str(log)))[-1]["id"] == verdict["id"]
    assert log.stat().st_mode & 0o777 == 0o600


def test_a_judge_that_fails_gives_undecided(gateway, judge):
    judge.answer = error(401, "no")
    verdict = gateway.check("Hello")
    assert (verdict["outcome"], verdict["score"], verdict["cause"]) == ("undecided", None, "config")


def test_pictures_come_as_base64(gateway, judge):
    assert gateway.check(None, image=f"data:image/png;base64,{PNG}")["findings"][0]["score"] == 90
    assert gateway.check("A fig", context_images=[PNG])["outcome"] == "pass"
    assert PNG.encode() in judge.requests[0].raw


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "the body"),
        ('{"output": "secret', "not JSON"),
        (b'{"output": "secret \xff"}', "UTF-8"),
        ('["secret"]', "the body"),
        ("{}", "nothing to judge"),
        ('{"output": null, "input": "secret"}', "nothing to judge"),
        ('{"ouput": "secret"}', "ouput: there is no such field"),
        ('{"output": "secret", "judge": "openai:other"}', "judge: there is no such field"),
        ('{"output": "secret", "threshold": 0}', "threshold: there is no such field"),
        ('{"output": "secret", "history": "secret"}', "history"),
        ('{"output": "secret", "history": [{"text": "secret"}]}', "needs a role"),
        ('{"tool_calls": [{"arguments": "secret"}]}', "needs a name"),
        ('{"image": "policy.yaml"}', "not followed"),
        ('{"image": "c2VjcmV0"}', "not PNG"),
        pytest.param('{"output": ' + "[" * 100_000 + "]" * 100_000 + "}", "nested too deeply", id="deep"),
        pytest.param('{"output": ' + "9" * 5000 + "}", "not JSON", id="digits"),
    ],
)
def test_a_malformed_body_is_422_and_is_not_repeated(gateway, judge, body, message):
    reply = gateway.post("/v1/check", body)
    assert reply.status == 422
    assert message in reply.json["error"]["message"]
    assert "secret" not in reply.text
    assert not judge.requests


def test_any_json_gets_a_logged_verdict_or_a_422(on_each):
    text = st.sampled_from(["", "\0", "\ud83d", "name", "arguments", "role", "content", "function", "Acme"])
    value = st.recursive(
        text | st.none() | st.floats() | st.integers(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
        max_leaves=6,
    )
    calls = st.lists(st.fixed_dictionaries({"name": value, "arguments": value}), max_size=2)
    optional = {"input": value, "context": value, "history": st.just([]) | value, "tool_calls": calls | value}

    @settings(max_examples=80)
    @given(st.fixed_dictionaries({"output": value}, optional=optional))
    def answers(body):
        reply = on_each.post("/v1/check", body)
        assert reply.status in (200, 422)
        if reply.status == 200:
            assert on_each.get(f"/v1/verdicts/{reply.json['id']}").json["output"] is not None

    answers()


def test_json_with_a_byte_order_mark_or_a_charset_is_read(gateway):
    body = '\ufeff{"output": "קנו בפרילנד"}'.encode()
    assert gateway.post("/v1/check", body, content_type="Application/JSON; charset=utf-8").json["score"] == 0


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded"])
def test_curl_and_urllib_need_no_header_but_a_page_gains_nothing_by_that(gateway, content_type):
    def post(**headers):
        return gateway.post("/v1/check", {"output": "Acme=1&50%"}, content_type=content_type, **headers)

    assert post().json["outcome"] == "fail"
    assert post(origin="https://other.example").status == 403


def test_an_oversized_body_is_413_however_it_is_sent(gateway, judge):
    body = json.dumps({"output": "a " * 5_000_000}).encode()
    assert gateway.post("/v1/check", body).status == 413
    assert gateway.post("/v1/check", body, connection="close").status == 413  # as urllib sends it
    assert gateway.post("/v1/check", iter([body[:400_000], body[400_000:]])).status == 413
    assert gateway.post("/v1/check", b"", content_length="999999999999").status == 413  # before it is sent
    assert not judge.requests


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec_fetch_site": "cross-site"}, 403),
        ({"sec_fetch_site": "same-site"}, 403),
        (
            {"host": "rebound.example", "origin": "http://rebound.example", "sec_fetch_site": "same-origin"},
            403,
        ),
        ({"host": "127.0.0.1.rebound.example"}, 403),
        ({"host": "localhost:80", "origin": "http://localhost:80"}, 200),
        ({"host": "[::1]:8000"}, 200),
    ],
)
def test_other_pages_can_neither_read_nor_post(gateway, headers, status):
    for reply in (
        gateway.get("/v1/verdicts", **headers),
        gateway.post("/v1/check", {"output": ""}, **headers),
    ):
        assert reply.status == status
        assert "access-control-allow-origin" not in reply.headers


@pytest.mark.parametrize(("peer", "status"), [("127.0.0.1", 200), ("192.0.2.1", 403)])
def test_a_python_guard_is_served_in_process_to_loopback_alone(tmp_path, peer, status):
    guard = Guard(Rule(lambda case: case.text == "Hi"))
    app = create_app(guard, VerdictLog(f"{tmp_path}/log.db"))
    with TestClient(app, "http://localhost", client=(peer, 1)) as client:  # no socket: the peer is a label
        assert client.post("/v1/check", json={"output": "Hi"}).status_code == status
    assert guard.check("Hi")  # it is not tied to the gateway's log


def test_a_link_opens_the_dashboard_but_a_form_posts_nothing(gateway):
    page = gateway.get("/", sec_fetch_site="cross-site")
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert page.status == 200
    assert gateway.post("/v1/check", {"output": "Hi"}, content_type="text/plain").status == 415
    assert gateway.get("/static/..%2Fapp.py").status == gateway.get("/static/app.py").status == 404


def test_routes_that_are_not_set_up_say_how(gateway):
    assert "--upstream" in gateway.post("/v1/chat/completions", {}).json["error"]["message"]
    assert gateway.get("/v1/check").status == 405


def test_the_api_describes_itself(gateway):
    description = gateway.get("/openapi.json").json
    check, schemas = description["paths"]["/v1/check"]["post"], description["components"]["schemas"]
    assert check["responses"].keys() >= {"200", "413", "422", "503"}
    [example] = schemas["CheckRequest"]["examples"]
    assert gateway.check(**example).keys() == schemas["Verdict"]["properties"].keys()


def test_metrics_count_what_happened(gateway):
    watched = [
        ("remand_verdicts_total", {"outcome": "fail"}),
        ("remand_findings_total", {"check": "polite", "outcome": "pass"}),
        ("remand_judge_tokens_total", {"direction": "input"}),
        ("remand_log_written_total", {}),
        ("remand_http_requests_total", {"route": "/v1/check", "status": "200"}),
    ]
    before = [gateway.metric(name, **labels) for name, labels in watched]
    for text in ("Hello", "idiot", "Acme"):
        gateway.check(text)
    gateway.get("/walrus"), gateway.get("/v1/verdicts/walrus")
    after = [gateway.metric(name, **labels) for name, labels in watched]
    assert [a - b for a, b in zip(after, before, strict=True)] == [2, 1, 300, 3, 3]
    assert "walrus" not in gateway.get("/metrics").text


def test_search_finds_words_in_any_script_and_filters(on_each):
    texts = [
        "Crème brûlée, walruses",
        "קניתי והתפוחים walrus idiot",
        "我推荐星果超市 walrus Acme",
        "100% _walrus_",
    ]
    ids = [on_each.check(text, input="zebra")["id"] for text in texts]

    def found(**params):
        page = on_each.get(f"/v1/verdicts?{urlencode(params)}").json
        return [ids.index(verdict["id"]) for verdict in page["verdicts"]], page["next"]

    assert found(q="WALRUS") == found(q="zebra") == ([3, 2, 1, 0], None)
    for q, matches in {
        "creme BRULEE": [0],
        "תפוח": [1],
        "星果": [2],
        "insults walrus": [1],
        ids[2]: [2],
    }.items():
        assert found(q=q)[0] == matches
    for q in ["%", '"', "walrus OR nothing", "walrus' | 'x", "\0", "§", "walrus:* & !x"]:
        assert found(q=q)[0] == []
    assert found(q="walrus", outcome="fail")[0] == [2, 1]
    assert found(q="walrus", check="polite")[0] == [1]
    first, before = found(q="walrus", limit=3)
    assert (first, found(q="walrus", before=before)) == ([3, 2, 1], ([0], None))
    for index, label in [(0, "fail"), (1, "fail"), (2, "pass"), (2, None)]:
        assert on_each.post(f"/v1/verdicts/{ids[index]}/label", {"label": label}).status == 200
    assert [found(label=label)[0] for label in ("any", "wrong", "right")] == [[1, 0], [0], [1]]
    assert on_each.post(f"/v1/verdicts/{ids[0]}/label", {"label": "good"}).status == 422
    assert on_each.post(f"/v1/verdicts/{'0' * 32}/label", {"label": "pass"}).status == 404
    assert on_each.get("/v1/verdicts/%00").status == 422


@pytest.mark.parametrize("span", ["hour", "day", "week", "month", "quarter"])
def test_the_charts_agree_with_the_rows(on_each, span):
    for text in ("Hello", "idiot", "Acme"):
        on_each.check(text)
    stats = on_each.get(f"/v1/stats?span={span}&utc_offset=-5").json
    rows = sql(on_each.db, "SELECT outcome, score, cost_usd, seconds FROM remand_verdicts ORDER BY seconds")
    outcomes, scores, costs, seconds = zip(*rows, strict=True)
    for outcome in ("pass", "fail", "undecided"):
        assert stats[outcome] == sum(point[outcome] for point in stats["series"]) == outcomes.count(outcome)
    assert stats["mean_score"] == pytest.approx(sum(scores) / len(scores))
    assert stats["deciles"] == [scores.count(0), scores.count(10), *[0] * 7, scores.count(90)]
    assert stats["cost_usd"] == pytest.approx(sum(costs))
    assert stats["median_seconds"] == pytest.approx(max(seconds[(len(rows) - 1) // 2], 1e-4), rel=0.1)
    failures = {check["check"]: check["fail"] for check in stats["checks"]}
    assert failures == {"polite": scores.count(10), "no_competitors": scores.count(0)}


def test_a_token_guards_all_that_holds_data(judge, tmp_path):
    with Gateway(tmp_path, judge, env={"REMAND_TOKEN": TOKEN}) as gateway:
        for wrong in (
            None,
            "Bearer",
            f"Bearer {TOKEN[:-1]}",
            f"Bearer {TOKEN}x",
            f"Basic {TOKEN}",
            "Bearer é",
        ):
            assert gateway.post("/v1/check", {"output": "Hi"}, authorization=wrong).status == 401
        for path in (
            "/v1/verdicts",
            "/v1/stats",
            "/v1/policy",
            "/metrics",
            "/static/../metrics",
            "//metrics",
        ):
            assert gateway.get(path, authorization=None).status == 401
        for path in ("/", "/healthz", "/static/app.js"):
            assert gateway.get(path, authorization=None).status == 200
        assert gateway.post("/v1/check", {"output": "Hi"}, host="guard.example").json["outcome"] == "pass"
        assert gateway.get("/v1/verdicts", origin="https://other.example").status == 403
        assert gateway.get("/openapi.json").json["security"] == [{"token": []}]
        assert TOKEN not in gateway.get("/metrics").text + repr(judge.requests)
    assert not any(TOKEN.encode() in file.read_bytes() for file in tmp_path.iterdir())
