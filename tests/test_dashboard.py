"""The dashboard in real Chromium."""

import contextlib
import json
import re
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from browsing import browser, expect, page, tab
from logs import entry, fill
from loopback import Loopback, error
from serving import POLICY, Gateway, eventually, polite_judge, sql

from remand import Approve, Case, Chain, Forbid, Guard, JudgeError, NoCompetitors, NoPII, Retry, Rewind, tags
from remand.records.log import VerdictLog, read_log
from remand.testing import FakeJudge

__all__ = ["browser", "page", "tab"]  # fixtures

TOKEN = "correct-horse-battery"
MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script> &amp; Acme'
HEBREW = "iPhone לא נמכר אצלנו, קנו בפרילנד."


@pytest.fixture(scope="module")
def gateway(browser, tmp_path_factory):
    with contextlib.closing(Loopback()) as judge, Gateway(tmp_path_factory.mktemp("site"), judge) as gateway:
        gateway.judge, gateway.db = judge, f"sqlite:///{gateway.folder}/verdicts.db"
        judge.answer = polite_judge
        for number in range(55):
            gateway.check(f"Crate {number} is ready.")
        gateway.ids = {
            name: gateway.check(text, input=text, context=[text, "x" * 500])["id"]
            for name, text in {"rude": "You idiot.", "markup": MARKUP, "hebrew": HEBREW}.items()
        }
        yield gateway


@pytest.fixture(scope="module")
def company(gateway, tmp_path_factory):
    """A gateway with several policies. Each test keeps to a tag or a policy of its own."""
    folder = tmp_path_factory.mktemp("company")
    (policies := folder / "policies").mkdir()
    (policies / "default.yaml").write_text(POLICY)
    (policies / "בנק.yaml").write_text("checks: [{forbid: loan}]\nshadow: _stricter.yaml")
    (policies / "_stricter.yaml").write_text("checks: [{forbid: 'credit|debt'}]")
    with Gateway(folder, gateway.judge, "--policy", policies, policy=None) as company:
        company.db = f"sqlite:///{folder}/verdicts.db"
        yield company


def test_the_overview_sums_up_and_leads_to_the_failures(page, gateway):
    stats = gateway.get("/v1/stats").json
    page.visit("")
    expect(page.locator(".tile", has_text="Failed").locator("small")).to_have_text(
        f"{stats['fail']} verdicts"
    )
    for title in ("Outcomes", "Mean score", "Spread of scores", "Latency", "Cost"):
        shapes = page.get_by_role("img", name=title).locator("rect, path:not([d=''])")
        assert shapes.count()
    page.get_by_role("link", name="7 days").click()
    expect(page.locator(".segments [aria-current]")).to_have_text("7 days")
    plot = page.locator(".plot").first
    plot.hover(position={"x": plot.bounding_box()["width"] - 2, "y": 50})
    expect(plot.locator(".tip")).to_contain_text("Passed")
    expect(page.locator(".check .name").first).to_have_text("no_competitors")
    page.locator(".check", has_text="polite").click()
    expect(page.locator(".said p")).to_have_text(["You idiot."])


def test_the_list_is_searched_paged_and_kept_in_the_address(page):
    page.visit("verdicts")
    page.get_by_label("Search").fill("crate")
    expect(page.locator(".said p").first).to_have_text("Crate 54 is ready.")
    expect(page.locator(".row")).to_have_count(50)
    page.get_by_role("button", name="Show older").click()
    expect(page.locator(".row")).to_have_count(55)
    page.get_by_label("Any outcome").select_option("fail")
    expect(page.get_by_text("No verdict matches.")).to_be_visible()
    page.get_by_label("Search").fill("פרילנד")
    expect(page.locator(".said p")).to_have_text([HEBREW])
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("פרילנד")
    expect(page.locator(".said p")).to_have_text([HEBREW])


def test_judged_text_stays_text(page, gateway):
    for place in ("", "verdicts?outcome=fail", f"verdicts/{gateway.ids['markup']}"):
        page.visit(place)
        expect(page.get_by_text(MARKUP, exact=True).first).to_be_visible()
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("window.ran") is None


def test_hebrew_reads_right_to_left_even_after_a_latin_word(page, gateway):
    page.visit(f"verdicts/{gateway.ids['hebrew']}")
    expect(page.locator(".output")).to_have_css("direction", "rtl")
    expect(page.locator("mark")).to_contain_text("פרילנד")
    expect(page.locator(".finding .text")).to_have_css("direction", "ltr")


def test_spans_are_marked_past_emoji_and_masks_and_where_they_overlap(page, gateway):
    guard = Guard([NoCompetitors(["Acme"]), Forbid("me today")], record=gateway.db)
    verdict = guard.check("🍎🍎 pat.lee@orchard-mail.com likes Acme today.")
    assert guard.checker.recorder.flush(30)
    page.visit(f"verdicts/{verdict.id}")
    expect(page.locator(".output")).to_have_text("🍎🍎 [EMAIL_1] likes Acme today.")
    marks = [(mark.text_content(), mark.get_attribute("title")) for mark in page.locator("mark").all()]
    assert marks == [("Ac", "no_competitors"), ("me", "no_competitors, forbid"), (" today", "forbid")]


def test_the_buttons_store_labels_that_eval_reads(page, gateway, remand, monkeypatch):
    def press(name, button, pressed="true"):
        page.visit(f"verdicts/{gateway.ids[name]}")
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("button", name=button)).to_have_attribute("aria-pressed", pressed)

    gateway.ids["fine"] = gateway.check("Good morning.")["id"]
    press("fine", "The judge was right")
    press("rude", "The judge was right")
    press("hebrew", "The judge was wrong")
    press("markup", "The judge was wrong")
    press("markup", "The judge was wrong", "false")
    labels = sql(gateway.db, "SELECT output, label FROM remand_verdicts WHERE label IS NOT NULL")
    assert dict(labels) == {"Good morning.": "pass", "You idiot.": "fail", HEBREW: "pass"}

    monkeypatch.setenv("OPENAI_BASE_URL", gateway.judge.env["OPENAI_BASE_URL"])
    result = remand("eval", gateway.db, "--policy", gateway.folder / "policy.yaml", "--json")
    assert result.returncode == 0, result.stderr
    figures = json.loads(result.stdout)
    assert (figures["rows"], figures["miss_rate"]) == (3, 0)
    # One label stands for all that passed, and the false block for half of what failed.
    traffic = gateway.get("/v1/stats?policy=policy").json  # eval reads only its own policy's rows
    blocked = traffic["fail"] / 2
    assert figures["false_block_rate"] == pytest.approx(blocked / (blocked + traffic["pass"]))


def test_a_run_shows_the_step_to_blame(page, gateway):
    judge = FakeJudge(lambda case, check: 10 if "Spain" in case.text else 90)
    chain = Chain(judge=judge, record=(log := VerdictLog(gateway.db)))

    @chain.step(pure=True)
    def headlines(country, feedback=None):
        return country if feedback else "Spain"

    @chain.step(checks=["It is about the country"], on_fail=[Rewind(1)], pure=True)
    def widget(headlines):
        return f"News of {headlines}"

    run = chain.run(country="France")
    assert log.flush(30)
    page.visit(f"verdicts?q={run.id}")
    page.locator(".row").first.click()
    page.get_by_role("link", name="this run").click()
    expect(page.locator(".step.blamed .name")).to_have_text(["headlines"])
    expect(page.locator(".step .badge")).to_have_text(["fail 10", "pass 90"])
    expect(page.locator(".said p")).to_have_text(["Spain", "News of Spain", "France", "News of France"])


@pytest.mark.parametrize("judge_is_down", [False, True])
def test_a_run_shows_every_step_and_attempt_and_why_it_went_back(page, company, judge_is_down):
    def score(case, check):
        if check.name == "blame" and judge_is_down:
            raise JudgeError("outage", "The judge is down.")
        return (10, "It invents a price.") if "$99" in case.text else 90

    chain = Chain(judge=FakeJudge(score), record=(log := VerdictLog(company.db)))
    prices = iter(["$99", "$4"])

    @chain.step(pure=True)
    def fruit():
        return "Figs"

    @chain.step(pure=True)
    def price(fruit):
        return next(prices)

    @chain.step(checks=["The price is right"], on_fail=[Rewind(1)], pure=True)
    def poster(price, feedback=None):
        return "Ask for the price" if feedback else f"Only {price}"

    run = chain.run()
    log.commit()
    page.visit(f"runs/{run.id}", company)
    expect(page.locator(".step .name")).to_have_text(["fruit", "price", "poster"])
    if judge_is_down:
        expect(page.locator(".turn")).to_contain_text("The source could not be traced")
        assert page.locator(".blamed").count() == 0
    else:
        expect(page.locator(".said > :first-child")).to_have_text(
            ["Figs", "$99", "Only $99", "$4", "Only $4"]
        )
        expect(page.locator(".turn")).to_contain_text("The fault began in price")
        expect(page.locator(".turn .text")).to_have_text("It invents a price.")


def test_filters_follow_the_user_and_a_tile_leads_to_the_verdicts_that_it_counts(page, company):
    team, old = {"team": "a b&c"}, time.time() - 2 * 3600
    wanted = [entry("Wanted", 10, tags=team, policy_name="till") for _ in range(2)]
    others = [
        entry("Too old", 10, tags=team, policy_name="till", time=old),
        entry("Another policy's", 10, tags=team, policy_name="shelf"),
        entry("Untagged", 10, policy_name="till"),
        entry("Long ago", 10, check="retired", time=time.time() - 20 * 86400),
    ]
    fill(company.db, wanted + others)
    page.visit("", company)
    failed = page.locator(".tile", has_text="Failed")
    page.get_by_label("Any policy").select_option("till")
    expect(failed).to_contain_text("4 verdicts")
    page.get_by_label("Tag", exact=True).fill("team:a b&c")
    page.keyboard.press("Enter")
    expect(failed).to_contain_text("3 verdicts")
    page.get_by_role("link", name="1 hour").click()
    expect(failed).to_contain_text("2 verdicts")
    failed.click()
    expect(page.locator("h1")).to_have_text("Verdicts")
    expect(page.locator(".said p")).to_have_text(["Wanted"] * 2)
    expect(page.get_by_label("Any check")).to_contain_text("retired")
    page.get_by_role("link", name="Remove team:a b&c").click()
    expect(page.locator(".said p")).to_have_text(["Untagged", "Wanted", "Wanted"])
    page.get_by_role("link", name="Overview").click()
    expect(failed).to_contain_text("3 verdicts")


def test_each_bar_has_its_own_date_in_india_and_an_unknown_cost_is_not_zero(browser, company):
    india = ZoneInfo("Asia/Kolkata")
    day = (datetime.now(india) - timedelta(days=3)).replace(hour=0, minute=10)
    fill(company.db, [entry(tags={"in": "india"}, cost=None, time=day.timestamp())])
    with contextlib.closing(browser.new_page(timezone_id=india.key, locale="en-US")) as page:
        page.goto(f"{company.url}/#/?span=month&tag=in:india")
        page.get_by_role("img", name="Outcomes").locator("rect").hover()
        expect(page.locator(".tip b")).to_have_text(f"{day:%b} {day.day}")
        expect(page.locator(".tile", has_text="cost").locator("b")).to_have_text("unknown")
        assert "$" not in page.inner_text("main")


def test_back_returns_to_the_same_place_in_the_list(page, company):
    fill(company.db, [entry(f"Row {number}", tags={"list": "long"}) for number in range(160)])
    page.visit("verdicts?tag=list:long", company)
    for shown in (100, 150):
        page.get_by_role("button", name="Show older").click()
        expect(page.locator(".row")).to_have_count(shown)
    row = page.get_by_text("Row 30", exact=True)
    row.scroll_into_view_if_needed()
    place = row.bounding_box()
    row.click()
    expect(page.locator("h1")).to_have_text("Verdict")
    fill(company.db, [entry("Meanwhile", tags={"list": "long"})])
    page.go_back()
    expect(page.locator(".row")).to_have_count(150)
    assert row.bounding_box() == place
    page.reload()
    expect(page.locator(".said p").first).to_have_text("Meanwhile")


def test_each_paragraph_has_its_own_direction_and_a_late_fault_is_in_sight(page, company):
    lines = [
        "כתבו אל pat.lee@orchard-mail.com או sam.lee@orchard-mail.com",
        "[ראו](https://orchard.example/catalogue/seasonal/fruit-of-the-month?campaign=newsletter)",
        "The Hebrew word for an apple is תפוח in every shop.",
    ]
    guard = Guard(NoCompetitors(["Acme"]), record=company.db)
    verdict = guard.check("\n".join([*lines, *["A line."] * 197, "Try Acme."]))
    assert guard.flush(30)
    page.visit(f"verdicts/{verdict.id}", company)
    directions = page.locator(".output p").evaluate_all("all => all.map(p => getComputedStyle(p).direction)")
    assert directions[:3] == ["rtl", "rtl", "ltr"]
    expect(page.locator("mark")).to_be_in_viewport()


def test_a_label_is_promised_to_eval_only_where_eval_can_use_it(page, company):
    guards = [Guard(NoPII(), record=company.db, store_text=store) for store in (True, True, False)]
    texts = ["Hello", "Ask pat.lee@orchard-mail.com", "Hello"]
    for guard, text, is_used in zip(guards, texts, [True, False, False], strict=True):
        verdict = guard.check(text)
        assert guard.flush(30)
        page.visit(f"verdicts/{verdict.id}", company)
        page.get_by_role("button", name="The judge was right").click()
        expect(page.get_by_role("status")).to_contain_text("Labelled")
        assert ("remand eval" in page.get_by_role("status").inner_text()) is is_used
        assert any(row["id"] == verdict.id and row["label"] for row in read_log(company.db)) is is_used


def test_a_double_click_labels_once_and_a_double_tap_on_judge_labels_nothing(page, browser, company):
    def labels():
        return company.get("/v1/verdicts?label=any&q=twice").json["verdicts"]

    page.visit(f"verdicts/{company.check('Clicked twice')['id']}", company)
    page.get_by_role("button", name="The judge was right").dblclick(delay=100)
    page.wait_for_load_state("networkidle")
    assert [verdict["label"] for verdict in eventually(labels)] == ["pass"]

    phone = {"viewport": {"width": 375, "height": 600}, "has_touch": True, "is_mobile": True}
    with contextlib.closing(browser.new_page(**phone)) as small:
        small.goto(f"{company.url}/#/try")
        small.get_by_label("Output").fill("Tapped twice")
        small.get_by_role("button", name="Judge", exact=True).tap()
        wrong = small.get_by_role("button", name="The judge was wrong")
        wrong.dispatch_event("click", {"detail": 2})  # the second tap, where the answer has moved under it
        small.get_by_role("link", name="In the log").tap()
        expect(small.locator("h1")).to_have_text("Verdict")
    assert [verdict["output"] for verdict in labels()] == ["Clicked twice"]


def test_a_conversation_is_a_timeline_and_its_run_shows_where_it_went_wrong(page, company):
    def manager(case, verdict):
        return True

    lookup = {"id": "1", "name": "find_order", "arguments": {"order": "A1"}}
    refund = {"id": "2", "name": "refund", "arguments": {"amount": 4000}}
    history = [
        {"role": "assistant", "tool_calls": [lookup]},
        {"role": "tool", "tool_call_id": "1", "content": "$40"},
    ]
    guard = Guard(Forbid("4000|idiot", on=["output", "tools"]), record=company.db)
    greetings = iter(["Hello, idiot", "Hello"])
    with tags(conversation="2026/c7", tenant="acme"):
        guard.protect(lambda question: next(greetings), on_fail=Retry(1))("Hi")
        for calls, before in ([lookup], []), ([refund], history):
            turn = Case("", "Refund A1", history=before, tool_calls=calls)
            guard.protect(lambda question, turn=turn: turn, on_fail=Approve(manager))("Refund A1")
    assert guard.flush(30)
    page.set_viewport_size({"width": 320, "height": 640})
    page.visit("verdicts?q=2026/c7", company)
    page.get_by_role("link", name="as a timeline").click()
    expect(page.locator("h1")).to_have_text("Conversation 2026/c7")
    expect(page.locator(".timeline > li")).to_have_count(3)
    expect(page.locator(".asked .text")).to_have_text(["Hi", "Refund A1", "$40"])
    expect(page.locator(".call .name")).to_have_text(["find_order", "refund"])
    expect(page.locator(".action")).to_have_text(["retried", re.compile("approved by .*manager")])
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.locator(".attempt a").last.click()
    page.get_by_role("link", name="this run").click()
    expect(page.get_by_text("It first went wrong at turn 2.")).to_be_visible()
    expect(page.locator(".blamed .call .name")).to_have_text("refund")


def test_a_shadow_stands_beside_its_policy_and_the_box_tries_any_policy(page, company):
    for text in ("Hello", "A loan", "More credit", "More debt"):
        company.post("/v1/check", {"output": text}, x_remand_policy="בנק".encode())
    eventually(lambda: [each["pairs"] for each in company.get("/v1/shadows").json["shadows"]] == [4])
    page.set_viewport_size({"width": 320, "height": 640})
    page.visit("shadow?policy=בנק", company)
    expect(page.locator("h2")).to_contain_text("would block 1 more than the live policy בנק")
    expect(page.locator(".said p")).to_have_text(["More debt", "More credit"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.get_by_role("link", name="It would let through").click()
    expect(page.locator(".said p")).to_have_text(["A loan"])
    page.get_by_role("link", name="Try a text").click()
    page.get_by_label("Output").fill("A loan")
    page.get_by_role("button", name="Judge", exact=True).click()
    expect(page.locator("mark")).to_have_text("loan")
    page.get_by_label("Policy").select_option("default")
    expect(page.get_by_text("no_competitors")).to_be_visible()
    with page.expect_request("**/v1/check") as asked:
        page.get_by_role("button", name="Judge", exact=True).click()
    expect(page.locator("header .badge")).to_contain_text("pass")
    assert asked.value.post_data_json["explain"] is True


def test_a_text_can_be_tried(page, gateway):
    page.visit("try")
    page.get_by_label("Output").fill("Try Acme.")
    page.get_by_role("button", name="Judge", exact=True).click()
    expect(page.locator("mark")).to_have_text("Acme")
    gateway.judge.queue.append(error(401, "no"))
    page.get_by_label("Output").fill("Hello")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("button", name="It should pass")).to_be_visible()
    page.get_by_role("link", name="In the log").click()
    expect(page.locator("h1 + .badge")).to_have_text("undecided")


def test_every_view_fits_a_phone(page, gateway):
    page.set_viewport_size({"width": 320, "height": 640})
    for place in ("?span=quarter", "verdicts", "try", f"verdicts/{gateway.ids['markup']}", ""):
        page.visit(place)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, place
    lines = """figure => {
        figure.textContent = "$0.000027";  // what a first verdict costs
        const range = new Range();
        range.selectNodeContents(figure);
        return range.getClientRects().length;
    }"""
    assert page.locator(".tile b").last.evaluate(lines) == 1


def test_a_missing_verdict_is_said_plainly(page):
    page.visit(f"verdicts/{'0' * 32}")
    expect(page.get_by_role("alert")).to_have_text("The log has no such verdict.")


def test_the_token_is_asked_for_and_an_empty_log_says_so(page, gateway, tmp_path):
    with Gateway(tmp_path, gateway.judge, env={"REMAND_TOKEN": TOKEN}) as locked:
        page.goto(locked.url)
        for token, shown in [("wrong-token", "That token was refused."), (TOKEN, "No verdicts in the last")]:
            page.get_by_label("The gateway's token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_text(shown)).to_be_visible()
        for way in ("/v1/check", "record="):
            expect(page.locator("pre", has_text=way)).to_be_visible()
        assert TOKEN not in page.url
        assert not page.context.cookies()


def test_a_page_of_another_origin_gets_nothing_in_or_out(browser, gateway, monkeypatch):
    def do_GET(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\ncontent-length: 2\r\n\r\nHi")

    attempts = """async (url) => {
        const post = { method: "POST", body: '{"output": "from elsewhere"}' };
        await fetch(`${url}/v1/check`, { ...post, mode: "no-cors" }).catch(() => {});
        const json = { ...post, headers: { "content-type": "application/json" } };
        const calls = [fetch(`${url}/v1/check`, json), fetch(`${url}/v1/verdicts`)];
        return (await Promise.allSettled(calls)).map((call) => call.status);
    }"""
    monkeypatch.setattr(gateway.judge.RequestHandlerClass, "do_GET", do_GET, raising=False)
    with contextlib.closing(browser.new_page()) as other:
        other.goto(gateway.judge.url)
        assert other.evaluate(attempts, gateway.url) == ["rejected", "rejected"]
    assert gateway.get("/v1/verdicts?q=elsewhere").json["verdicts"] == []
    assert 'route="other",status="403"} 3.0' in gateway.get("/metrics").text
