"""`Approve()` with no function: the queue in the verdict log, on SQLite and PostgreSQL."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
import routes
import wire
from serving import eventually, metric, new_database, sql
from starlette.testclient import TestClient

from remand import (
    Allow,
    Approve,
    ConfigError,
    Fallback,
    Forbid,
    Guard,
    Rejected,
    Require,
    Retry,
    Rule,
    tags,
)
from remand.records import approvals
from remand.records.approvals import Approvals
from remand.records.log import VerdictLog
from remand.server.app import create_app
from remand.server.gate import Access
from remand.testing import FakeJudge

LIMIT = Require("args.amount <= 100", "Over $100.", name="limit", tools=["refund"])
EMAIL = "dana.levi@orchard-mail.com"
BIG = ("refund", {"order": "A1", "amount": 400})
WAITS = "A manager has been asked."


class Shop:
    """An agent behind a guard. Each `ask` builds the guard anew, as another process would."""

    def __init__(self, url):
        self.url = url
        self.log = VerdictLog(url)
        self.queue = Approvals(self.log.database)
        self.requests = 0

    def ask(self, *calls, text="", said="Refund A1.", on_fail=None, checks=(LIMIT,), **settings):
        def model(request):
            self.requests += 1
            return httpx2.Response(200, json=wire.chat(wire.Reply(text, list(calls))))

        actions = on_fail or [Approve(), Fallback(WAITS)]
        guard = Guard(checks, on_fail=actions, **{"record": self.url, "name": "shop", **settings})
        transport = httpx2.Client(transport=httpx2.MockTransport(model))
        client = guard.wrap(openai.OpenAI(api_key="none", http_client=transport))
        reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": said}])
        message = reply.choices[0].message
        ran = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
        return ran or message.content

    @property
    def pending(self):
        return self.queue.pending(100)

    def answer(self, approved=True):
        for each in self.pending:
            assert self.queue.answer(each["id"], approved, "dana") == "pending"

    def rows(self):
        self.log.flush()
        return sql(self.url, "SELECT ending, action, approver, delivered FROM remand_verdicts ORDER BY seq")


@pytest.fixture(params=["sqlite", "postgresql"])
def any_shop(request, tmp_path):
    with new_database(request.param, tmp_path) as url:
        shop = Shop(url)
        yield shop
        shop.log.flush()


@pytest.fixture
def shop(tmp_path):
    return Shop(f"sqlite:///{tmp_path}/log.db")


def test_a_call_waits_once_and_goes_through_once(any_shop):
    shop = any_shop
    assert shop.ask(BIG) == shop.ask(BIG, text="One moment.") == WAITS
    (waiting,) = shop.pending
    assert (waiting["tool"], waiting["arguments"], waiting["checks"]) == (*BIG, ["limit"])
    assert "Over $100." in waiting["reason"]
    assert [message["content"] for message in waiting["conversation"]] == ["Refund A1."]
    shop.answer()
    assert shop.ask(("refund", {"amount": 400.0, "order": "A1"})) == [BIG]
    assert shop.ask(BIG) == WAITS
    assert [each["id"] for each in shop.pending] != [waiting["id"]]
    waited = ("waiting", "fallback", None, WAITS)
    assert shop.rows() == [waited, waited, ("allowed", "approve", "dana", ""), waited]


def test_of_requests_that_race_one_is_released(any_shop):
    def race():
        start = threading.Barrier(6)
        guard = Guard([LIMIT], on_fail=[Approve(), Fallback(WAITS)], record=any_shop.url)

        @guard.tool
        def refund(amount):
            return "paid"

        with ThreadPoolExecutor(6) as pool:
            return list(pool.map(lambda _: (start.wait(), refund(400))[1], range(6)))

    assert race() == [WAITS] * 6
    for _ in range(5):
        assert len(any_shop.pending) == 1
        any_shop.answer()
        assert race().count("paid") == 1


def test_an_approval_holds_for_that_call_alone(shop):
    with tags(tenant="a"):
        shop.ask(BIG)
        shop.answer()
        assert shop.ask(("refund", {"order": "A1", "amount": 401})) == WAITS
        assert shop.ask(("mcp__pay__refund", BIG[1])) == WAITS
        assert shop.ask(BIG, said="Another customer's first words.") == WAITS
        assert shop.ask(BIG, name="other policy") == WAITS
        with tags(conversation="c7"):
            assert shop.ask(BIG) == WAITS
    with tags(tenant="b"):
        assert shop.ask(BIG) == WAITS
    with tags(tenant="a", request="any other tag"):
        assert shop.ask(BIG) == [BIG]


def test_with_a_conversation_tag_the_first_message_may_be_gone(shop):
    with tags(conversation="c7"):
        shop.ask(BIG)
        shop.answer()
        assert shop.ask(BIG, said="Is it approved yet?") == [BIG]


def test_an_expired_approval_releases_nothing_and_is_erased(any_shop):
    shop = any_shop
    shop.ask(BIG)
    shop.answer()
    shop.ask(("refund", {"amount": 500}))
    (unanswered,) = shop.pending
    sql(shop.url, "UPDATE remand_approvals SET expires = time")
    assert shop.queue.answer(unanswered["id"], True, "dana") is None
    assert shop.ask(BIG) == WAITS
    assert sql(shop.url, "SELECT state FROM remand_approvals") == [("pending",)]


def test_a_declined_call_is_not_asked_for_again(shop):
    shop.ask(BIG)
    shop.answer(approved=False)
    with pytest.raises(Rejected, match="declined") as rejected:
        shop.ask(BIG, on_fail=[Approve()])
    assert "declined" in rejected.value.verdict.justification
    assert not shop.pending
    assert shop.rows()[-1] == ("blocked", "reject", "dana", "")


def test_nothing_that_could_pay_twice_follows_the_question(shop):
    with pytest.raises(Rejected) as rejected:
        shop.ask(BIG, on_fail=[Approve(), Retry(2), Allow(), Approve(lambda case, verdict: True)])
    assert rejected.value.verdict.approval == "pending"
    assert "waiting" in rejected.value.verdict.justification
    assert shop.requests == 1


def test_a_retry_that_comes_first_leaves_a_call_in_the_queue_alone(shop):
    actions = [Retry(1), Approve(), Fallback(WAITS)]
    assert (shop.ask(BIG, on_fail=actions), shop.requests) == (WAITS, 2)
    shop.answer()
    assert (shop.ask(BIG, on_fail=actions), shop.requests) == ([BIG], 3)


def test_of_several_calls_only_those_at_fault_wait_and_all_are_released_together(any_shop):
    shop = any_shop
    small, other = ("refund", {"amount": 20}), ("refund", {"amount": 900})
    assert shop.ask(small, BIG, other) == WAITS
    first, second = sorted(shop.pending, key=lambda each: each["position"])
    assert [(each["position"], each["arguments"]) for each in (first, second)] == [(1, BIG[1]), (2, other[1])]
    shop.queue.answer(first["id"], True, "dana")
    assert shop.ask(small, BIG, other) == WAITS
    shop.queue.answer(second["id"], True, "omer")
    assert shop.ask(small, BIG, other) == [small, BIG, other]
    assert shop.rows()[-1][2] == "dana, omer"


def test_the_same_call_twice_in_a_turn_takes_two_approvals(shop):
    shop.ask(BIG)
    shop.answer()
    assert shop.ask(BIG, BIG) == WAITS
    shop.answer()
    assert shop.ask(BIG, BIG) == [BIG, BIG]


def test_an_approval_is_kept_while_the_turn_fails_for_something_else(shop):
    checks, actions = [LIMIT, Forbid("Acme")], [Approve(checks=["limit"]), Fallback("no")]
    shop.ask(BIG, checks=checks, on_fail=actions)
    shop.answer()
    assert shop.ask(BIG, text="Acme is cheaper.", checks=checks, on_fail=actions) == "no"
    assert not shop.pending
    assert shop.ask(BIG, checks=checks, on_fail=actions) == [BIG]


def test_an_approved_call_does_not_release_a_faulty_text_beside_it(shop):
    checks = [LIMIT, Forbid("Acme")]
    shop.ask(BIG, checks=checks)
    shop.answer()
    assert shop.ask(BIG, text="Acme is cheaper.", checks=checks) == WAITS
    assert [(each["kind"], each["text"]) for each in shop.pending] == [("output", "Acme is cheaper.")]


def test_one_approval_takes_a_call_past_the_client_and_the_tool_of_one_guard(shop, server):
    guard = Guard([LIMIT], on_fail=[Approve(), Fallback(WAITS)], record=shop.url)
    server.answer = wire.Reply(calls=[BIG])
    client = guard.wrap(routes.client_for("chat", server))

    @guard.tool
    def refund(order, amount):
        return "paid"

    with tags(conversation="c7"):
        assert routes.ask("chat", client).text == WAITS
        shop.answer()
        arguments = routes.ask("chat", client).arguments
        assert [refund(**arguments), refund(**arguments)] == ["paid", WAITS]


def test_a_judge_is_asked_which_call_it_objects_to(shop):
    settings = {
        "checks": ["It is modest"],
        "judge": FakeJudge(lambda case, _: 5 if "400" in str(case.calls) else 90),
    }
    shop.ask(("look_up", {"order": "A1"}), BIG, text="Refunding.", **settings)
    assert [each["tool"] for each in shop.pending] == ["refund"]
    shop.answer()
    assert shop.ask(BIG, text="Here it comes.", **settings) == [BIG]


def test_calls_that_fail_only_together_all_wait(shop):
    total = Rule(lambda case: sum(call["arguments"]["amount"] for call in case.tool_calls) <= 100, on="tools")
    shop.ask(BIG, checks=[total])
    shop.answer()
    assert shop.ask(BIG, ("refund", {"amount": 90}), ("refund", {"amount": 80}), checks=[total]) == WAITS
    assert sorted(each["arguments"]["amount"] for each in shop.pending) == [80, 90]


def test_the_call_is_kept_unmasked_only_until_it_is_answered(shop, tmp_path):
    def in_files():
        shop.log.flush()
        return any(EMAIL.encode() in file.read_bytes() for file in tmp_path.iterdir())

    call = ("refund", {"amount": 400, "email": EMAIL})
    shop.ask(call, said=f"I am {EMAIL}.")
    (waiting,) = shop.pending
    assert waiting["arguments"] == call[1] and EMAIL not in json.dumps(waiting["conversation"])
    assert in_files()
    shop.answer()
    assert not in_files()
    assert shop.ask(call, said=f"I am {EMAIL}.") == [call]


def test_pruning_a_tag_erases_its_pending_calls(shop, remand, tmp_path):
    for customer, email in (("7", EMAIL), ("8", "none")):
        with tags(customer=customer):
            shop.ask(("refund", {"amount": 400, "email": email}))
    shop.log.flush()
    assert remand("prune", "--db", shop.url, "--tag", "customer:7").returncode == 0
    assert [each["tags"] for each in shop.pending] == [{"customer": "8"}]
    assert not any(EMAIL.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_without_stored_text_the_approver_gets_the_call_and_no_conversation(shop):
    shop.ask(BIG, store_text=False)
    assert [(each["arguments"], each["conversation"]) for each in shop.pending] == [(BIG[1], [])]


def test_a_caller_that_waits_gets_the_answer(shop):
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(shop.ask, BIG, on_fail=[Approve(wait=60)])
        eventually(lambda: shop.pending)
        shop.answer()
        assert asking.result() == [BIG]
    assert shop.ask(BIG, on_fail=[Approve(wait=0.05), Fallback(WAITS)]) == WAITS


async def test_a_request_that_is_cancelled_while_it_takes_the_approval_gives_it_back(shop, monkeypatch):
    @Guard([LIMIT], on_fail=[Approve(), Fallback(WAITS)], record=shop.url).tool
    async def refund(amount):
        return "paid"

    await refund(400)
    shop.answer()
    use, has_used, may_go_on = Approvals.use, threading.Event(), threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(Approvals, "use", lambda *args: (use(*args), has_used.set(), may_go_on.wait())[0])
        task = asyncio.create_task(refund(400))
        await asyncio.to_thread(has_used.wait)
    task.cancel()
    await asyncio.wait([task])
    may_go_on.set()
    eventually(lambda: sql(shop.url, "SELECT state FROM remand_approvals") == [("approved",)])
    assert await refund(400) == "paid"


def test_a_full_queue_or_a_log_that_is_down_releases_nothing(shop, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(approvals, "MAX_PENDING", 1)
    shop.ask(BIG)
    for settings in ({}, {"record": f"sqlite:///{tmp_path}/missing/log.db"}):
        with pytest.raises(Rejected) as rejected:
            shop.ask(("refund", {"amount": 500}), on_fail=[Approve(), Allow()], **settings)
        assert rejected.value.verdict.approval is None  # nobody may be told that it waits
    assert len(shop.pending) == 1 and "limit of 1 approvals" in caplog.text
    (tmp_path / "missing").mkdir()


def test_it_needs_a_log_and_sound_settings():
    with pytest.raises(ConfigError, match="record"):
        Guard([LIMIT], on_fail=[Approve()])
    with pytest.raises(ConfigError, match="record"):
        Guard([LIMIT]).tool(on_fail=[Approve()])
    for settings in ({"wait": -1}, {"expires": 0}, {"wait": "30"}, {"fn": print, "wait": 5}):
        with pytest.raises(ConfigError):
            Approve(**settings)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"approved": True, "by": "dana"}, ("allowed", "approve", "dana", "")),
        ({"approved": False, "by": "dana"}, ("blocked", "fallback", "dana", "no")),
        ({"approved": "false", "by": "dana"}, ("blocked", "fallback", "dana", "no")),
    ],
)
def test_a_function_may_answer_with_the_name_of_the_approver(shop, answer, expected):
    shop.ask(BIG, on_fail=[Approve(lambda case, verdict: answer), Fallback("no")])
    assert shop.rows() == [expected]


def test_the_routes_need_the_owners_token_and_the_first_answer_stands(shop):
    shop.ask(BIG)
    site = TestClient(create_app(None, shop.log, access=Access("owners-token", check_token="checks-token")))
    owner, client = ({"authorization": f"Bearer {name}-token"} for name in ("owners", "checks"))
    (waiting,) = site.get("/v1/approvals", headers=owner).json()["approvals"]
    path, yes = f"/v1/approvals/{waiting['id']}", {"approved": True, "by": "dana"}
    for headers, status in (({}, 401), (client, 403)):
        assert site.get("/v1/approvals", headers=headers).status_code == status
        assert site.post(path, json=yes, headers=headers).status_code == status
    figures = site.get("/metrics", headers=owner).text
    assert metric(figures, "remand_approvals_pending") == 1 and metric(
        figures, "remand_approvals_oldest_seconds"
    )
    answers = [{"approved": "yes"}, {"by": "dana"}, yes, {"approved": False, "by": "omer"}]
    assert [site.post(path, json=each, headers=owner).status_code for each in answers] == [422, 422, 200, 409]
    assert site.post("/v1/approvals/unknown", json=yes, headers=owner).status_code == 404
    assert metric(site.get("/metrics", headers=owner).text, "remand_approvals_pending") == 0
    assert shop.ask(BIG) == [BIG]
