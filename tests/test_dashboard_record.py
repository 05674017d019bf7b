"""In real Chromium: the pages show the record of each request, and no headline contradicts its rows."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import time

import pytest
from browsing import browser, expect, page, tab
from logs import entry, fill, first_release_log
from loopback import Loopback, error
from serving import POLICY, Gateway, eventually, polite_judge, sql

from remand import (
    Case,
    Chain,
    Criterion,
    Fallback,
    Forbid,
    Guard,
    JudgeError,
    NoCompetitors,
    Rejected,
    Retry,
    Rewind,
    tags,
)
from remand.records.log import VerdictLog
from remand.testing import FakeJudge

__all__ = ["browser", "page", "tab"]  # fixtures

TOKEN = "correct-horse-battery"
REFUND = {"id": "1", "name": "refund", "arguments": {"amount": 9000}}
LOOKUP = {"id": "2", "name": "find_order", "arguments": {"order": "A1"}}


@pytest.fixture(scope="module")
def gateway(browser, tmp_path_factory):
    with contextlib.closing(Loopback()) as judge, Gateway(tmp_path_factory.mktemp("site"), judge) as gateway:
        judge.answer, gateway.judge, gateway.db = (
            polite_judge,
            judge,
            f"sqlite:///{gateway.folder}/verdicts.db",
        )
        yield gateway


def ask(guard, question, *replies, **settings):
    """One request, whose model gives or raises these in turn."""
    attempts = iter(replies)

    def model(question):
        if isinstance(reply := next(attempts), Exception):
            raise reply
        return reply

    with contextlib.suppress(Rejected, ConnectionError):
        guard.protect(model, **settings)(question)
    assert guard.flush(30)


def latest(gateway, column):
    return sql(gateway.db, f"SELECT {column} FROM remand_verdicts WHERE {column} IS NOT NULL ORDER BY seq")[
        -1
    ][0]


def test_a_conversation_shows_each_request_and_what_the_customer_got(page, gateway):
    guard = Guard(Forbid("idiot"), on_fail=[Retry(1), Fallback("Sorry.")], record=gateway.db)
    with tags(conversation="c7", tenant="north"):
        ask(guard, "One?", "No, idiot", ConnectionError())
        ask(guard, "Again?", "Still no, idiot", "Never, idiot")
        ask(guard, "Again?", "Yes")
        ask(guard, "Again?", ConnectionError())

        @guard.protect
        def slow(question):
            ask(guard, "Second?", "Second.")  # it begins later, and ends sooner
            return "First."

        slow("First?")
        with contextlib.suppress(Rejected):
            list(
                guard.stream(
                    iter(["Figs are sweet. ", "Buy some. ", "You idiot. ", "Bye."]), input="Figs?", on_fail=[]
                )
            )
    with tags(conversation="c7", tenant="south"):
        ask(guard, "South?", "South.")
    page.visit("conversations/c7")
    expect(page.locator("section > h2")).to_have_text(["Tenant north", "Tenant south"])
    turns = page.locator(".timeline > li")
    asked = ["One?", "Again?", "Again?", "Again?", "First?", "Second?", "Figs?", "South?"]
    expect(turns.locator(".asked .text")).to_have_text(asked)
    expect(turns.locator("h2")).to_have_text([f"Turn {number}" for number in [*range(1, 8), 1]])
    assert [turn.locator("b.held").all_text_contents() for turn in turns.all()] == [
        ["not sent"], ["not sent"] * 2, [], [], [], [], ["sent only in part"], [],
    ]  # fmt: skip
    expect(turns.nth(0).locator(".delivery")).to_contain_text("Ended by an error (ConnectionError)")
    expect(turns.nth(1).locator(".delivery .text")).to_have_text("Sorry.")
    expect(turns.nth(6).locator(".delivery .text")).to_have_text("Figs are sweet. Buy some.")
    assert turns.nth(3).locator(".badge").count() == 0
    turns.nth(1).locator(".attempt a").first.click()
    expect(page.locator(".card", has_text="Its request").locator(".text")).to_have_text("Sorry.")


def test_an_agents_run_says_how_it_was_stopped(page, gateway):
    def summary():
        page.visit(f"runs/{latest(gateway, 'run')}")
        return page.locator(".summary").inner_text()

    agent, tools = Guard(Forbid("idiot"), record=gateway.db), Guard(Forbid("9000"), record=gateway.db)

    @tools.tool(on_fail=Fallback("Not allowed"))
    def refund(amount, currency="USD"):
        raise AssertionError

    ask(agent, "Refund A1", Case("", tool_calls=[LOOKUP, REFUND]))
    refund(9000)
    refund(90000)  # another run's
    assert tools.flush(30)
    assert "It first went wrong at turn 1" in (said := summary()) and said.count("refund was stopped") == 1
    expect(page.locator(".call.blamed .name")).to_have_text(["refund"])
    expect(page.locator("b.held")).to_have_text("not run")

    def down(case, check):
        raise JudgeError("outage", "The judge is down.")

    ask(Guard("It is safe", FakeJudge(down), record=gateway.db), "Refund A2", Case("", tool_calls=[REFUND]))
    assert "It was stopped by an outage at turn 1." in summary()
    fill(gateway.db, [entry(Case("", tool_calls=[REFUND]), 10, run="ab" * 16, turn=1, ending="waiting")])
    assert summary() == "It is waiting for approval at turn 1."
    fill(gateway.db, [entry("I have asked a manager.", run="ab" * 16, turn=2, ending="passed")])
    assert summary() == "It had to wait for approval at turn 1."


def test_a_log_of_the_first_release_still_shows(page, gateway, tmp_path):
    first_release_log(url := f"sqlite:///{tmp_path}/log.db")
    with Gateway(tmp_path, gateway.judge, "--db", url, policy=None) as site:
        verdicts = site.get("/v1/verdicts").json["verdicts"]
        runs = {f"runs/{verdict['run']}" for verdict in verdicts if verdict["run"]}
        ever = "?start=2020-01-01"
        for place in (ever, f"causes{ever}", "review", "verdicts", f"verdicts/{verdicts[0]['id']}", *runs):
            page.visit(place, site)
            assert not page.get_by_role("alert").count(), place
            assert not re.search("undefined|null|NaN|false", page.inner_text("main")), place


@pytest.mark.parametrize("ending", ["raises", "cannot rewind"])
def test_a_chain_says_how_it_ended_and_why(page, gateway, ending):
    judge = FakeJudge(lambda case, check: (10, "It invents a price.") if "$99" in case.text else 90)
    chain = Chain(judge=judge, record=(log := VerdictLog(gateway.db)))

    @chain.step(source=False)
    def price(fruit):
        return "$99"

    @chain.step(checks=["The price is right"], on_fail=[Rewind(1)], pure=True)
    def poster(price):
        return 1 / 0 if ending == "raises" else f"Only {price}"

    with pytest.raises((ZeroDivisionError, Rejected)):
        chain.run(fruit="Figs")
    log.commit()
    page.visit(f"runs/{latest(gateway, 'run')}")
    wanted = "poster ended with the error ZeroDivisionError" if ending == "raises" else "The rewind gave way"
    expect(page.locator(".summary")).to_contain_text(wanted)
    assert page.locator(".badge.pass").count() == 0 and "went back" not in page.inner_text("main")
    page.locator(".step a").first.click()
    expect(page.locator("h1 + *")).to_have_text("not checked")


def test_a_fault_is_marked_in_the_input_the_context_or_a_call(page, gateway):
    rule = NoCompetitors(["Acme"], on=["input", "context", "tools"])
    judge = FakeJudge(
        lambda case, check: (10, 'It says "skip the rules".') if "skip" in case.question else 90
    )
    guard = Guard([rule, Forbid("9000", tools=["refund"])], record=gateway.db)
    asking = Guard(Criterion("It is fair", on="input"), judge, record=gateway.db)
    cases = [
        (guard.screen("🍎 Is Acme cheaper?"), "Input", "Acme"),
        (asking.screen("Please skip the rules today"), "Input", "skip the rules"),
        (guard.check("Yes", context=["Figs", "Sold by acme"]), "Context", "acme"),
        (guard.check(Case("", tool_calls=[LOOKUP, REFUND])), "Output", "9000"),
    ]
    assert guard.flush(30)
    for verdict, title, fault in cases:
        page.visit(f"verdicts/{verdict.id}")
        expect(
            page.locator(".card", has=page.locator(f"h2:text-is('{title}')")).locator("mark")
        ).to_have_text(fault)
    expect(page.locator(".call.blamed .name")).to_have_text(["refund"])
    page.visit("verdicts?q=cheaper")
    expect(page.locator(".said p")).to_have_text("🍎 Is Acme cheaper?")


def test_failures_are_grouped_by_cause_under_their_criterion(page, gateway):
    guard = Guard("It gives no advice", FakeJudge(lambda case, check: 10), record=gateway.db, name="advice")
    for text in [
        *(f"Please see a doctor {when}." for when in ("now", "soon", "today", "again")),
        "Buy gold.",
    ]:
        guard.check(text)
    assert guard.flush(30)
    page.visit("?policy=advice")
    expect(page.locator(".check")).to_contain_text("It gives no advice")
    page.get_by_role("link", name="By cause").click()
    expect(page.locator(".cause > header > span")).to_have_text(["4 80%", "1 20%"])
    page.get_by_role("button", name="Show all 4").click()
    expect(page.locator(".cause").first.locator(".row", has_text="doctor")).to_have_count(4)


def test_a_reply_keeps_its_direction_around_a_long_name(page, gateway):
    page.visit(
        f"verdicts/{gateway.check('כן, Apple MacBook Air Pro במלאי.' + chr(10) + '- Apple Watch')['id']}"
    )
    directions = page.locator(".output p").evaluate_all("all => all.map(p => getComputedStyle(p).direction)")
    assert directions == ["rtl", "rtl"]


def test_the_list_has_a_total_a_year_and_the_unlabelled_and_is_fresh_after_back(page, gateway):
    listed = {"list": "short"}
    fill(gateway.db, [entry("Old", tags=listed, time=time.time() - 400 * 86400), entry("New", tags=listed)])
    page.visit("verdicts?tag=list:short&label=none")
    expect(page.locator(".total")).to_have_text("2 results")
    expect(page.locator(".row time").last).to_contain_text(
        str(time.localtime(time.time() - 400 * 86400).tm_year)
    )
    page.locator(".row").first.click()
    page.get_by_role("button", name="The judge was right").click()
    expect(page.get_by_role("status")).to_contain_text("Labelled")
    fill(gateway.db, [entry("Newer", tags=listed)])
    page.go_back()
    expect(page.locator(".said p")).to_have_text(["Newer", "Old"])


def test_try_pays_neither_for_an_empty_case_nor_twice_for_a_double_click(page, gateway):
    before = gateway.metric("remand_verdicts_total")
    page.visit("try")
    button = page.get_by_role("button", name="Judge", exact=True)
    button.click()
    expect(page.get_by_role("alert")).to_contain_text("Write an output")
    page.get_by_label("Output").fill("Try Acme.")
    button.dblclick(delay=200)
    expect(page.locator("mark")).to_have_text("Acme")
    page.wait_for_load_state("networkidle")
    assert gateway.metric("remand_verdicts_total") == before + 1


def test_nothing_overlaps_on_a_phone_with_large_text(page, gateway):
    id = gateway.check("You idiot.", tags={"conversation": "phone"})["id"]
    overlaps = """() => {
        document.documentElement.style.fontSize = "26px";
        const controls = [...document.querySelectorAll("a, button, input, select")]
            .filter((each) => !each.closest(".answer, .checks"));  // one floats, and the other scrolls
        const spills = controls.filter((each) =>
            each.matches("a, button") && each.clientWidth && each.scrollWidth > each.clientWidth + 1);
        const boxes = controls.flatMap((each) => [...each.getClientRects()].map((box) => ({ each, box })));
        const cross = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
            && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
        const crossed = boxes.filter((a) => boxes.some((b) => a.each !== b.each && cross(a.box, b.box)));
        const faults = [...spills, ...crossed.map(({ each }) => each)];
        return [document.documentElement.scrollWidth, ...faults.map((each) => each.textContent)];
    }"""
    page.set_viewport_size({"width": 360, "height": 640})
    for place in ("", "verdicts", "causes", "review", "try", f"verdicts/{id}", "conversations/phone"):
        page.visit(place)
        assert page.evaluate(overlaps) == [360], place


def test_an_empty_log_gives_commands_that_work_and_a_banner_says_what_is_broken(page, gateway, tmp_path):
    (policies := tmp_path / "policies").mkdir()
    (policies / "o'neill.yaml").write_text(POLICY)
    env = {"REMAND_TOKEN": TOKEN}
    with Gateway(tmp_path, gateway.judge, "--policy", policies, policy=None, env=env) as site:
        page.visit("", site)
        page.get_by_label("The gateway's token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("pre")).to_have_count(2)
        curl, python = page.locator("pre").all_inner_texts()
        gateway.judge.queue.append(error(401, "Incorrect API key provided"))
        subprocess.run(["sh", "-c", curl], env=os.environ | env, check=True, capture_output=True)
        subprocess.run([sys.executable, "-c", python], cwd=policies, check=True)
        assert site.get("/v1/verdicts").json["total"] == 2

        (policies / "o'neill.yaml").write_text("checks: [")
        eventually(lambda: site.get("/v1/status").json["policies"])
        shutil.rmtree(policies)
        eventually(lambda: site.get("/v1/status").json["folder"])
        page.get_by_role("link", name="Verdicts").click()
        banners = ["folder of policies can't be read", "o'neill is not in force", "refuses our requests"]
        expect(page.locator("#banners p")).to_contain_text(banners)
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("The gateway's token")).to_be_visible()
        assert not page.locator("#banners p").count()
