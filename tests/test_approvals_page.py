"""A refund that waits for a person: real gateways, a plain OpenAI client and real Chromium."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import test_dashboard
import wire
from serving import Gateway, new_database, sql

browser, expect = test_dashboard.browser, test_dashboard.expect

POLICY = """
checks:
  - no_pii: {on: [input, context, output]}
  - require: {name: limit, tools: [refund], that: args.amount <= 100, reason: A manager decides above $100.}
on_fail:
  - redact: {restore: true}
  - approve: {checks: [limit]}
  - fallback: {value: A manager has been asked., when: {approval: pending}}
  - fallback: Sorry.
"""
EMAIL = "dana.levi@orchard-mail.com"
TOKEN = "correct-horse-battery"


def refund_agent(request):
    address = request.user.split()[-1]
    return wire.Reply(calls=[("refund", {"amount": 400, "email": address})])(request)


def ask(gateway, said=f"Refund my $400 order. I am {EMAIL}"):
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=TOKEN, max_retries=0) as client:
        messages = [{"role": "user", "content": said}]
        return client.chat.completions.create(model="m", messages=messages).choices[0].message


@contextlib.contextmanager
def gateways(count, folder, model, url):
    """They are killed on the way out, as by kill -9."""
    arguments = ("--db", url, "--upstream", f"{model.url}/v1")
    starting = [
        Gateway(folder, model, *arguments, policy=POLICY, env={"REMAND_TOKEN": TOKEN}) for _ in range(count)
    ]
    with contextlib.ExitStack() as running:
        yield [running.enter_context(each) for each in starting]


def open_page(browser, gateway):
    page = browser.new_page()
    page.goto(f"{gateway.url}/#/approvals")
    page.get_by_label("The gateway's token").fill(TOKEN)
    page.get_by_role("button", name="Sign in").click()
    return page


def test_a_refund_waits_through_a_restart_and_runs_once_with_the_real_address(browser, server, tmp_path):
    server.answer = refund_agent
    with new_database("sqlite", tmp_path) as url:
        with gateways(2, tmp_path, server, url) as pair:
            for message in map(ask, pair):
                assert (message.content, message.tool_calls) == ("A manager has been asked.", None)
        with gateways(2, tmp_path, server, url) as pair:
            page = open_page(browser, pair[1])
            card = page.locator(".approval")
            expect(card).to_have_count(1)
            expect(card.locator("pre")).to_contain_text(EMAIL)
            for words in ("refund", "A manager decides above $100.", "Refund my $400 order. I am [EMAIL_1]"):
                expect(card).to_contain_text(words)
            page.get_by_label("Your name").fill("Noa")
            card.get_by_role("button", name="Approve").click()
            expect(card).to_contain_text("Approved by Noa")
            page.close()

            start = threading.Barrier(6)
            with ThreadPoolExecutor(6) as pool:
                messages = list(pool.map(lambda gateway: (start.wait(), ask(gateway))[1], pair * 3))
        calls = [call.function for message in messages for call in message.tool_calls or ()]
        assert [(call.name, json.loads(call.arguments)) for call in calls] == [
            ("refund", {"amount": 400, "email": EMAIL})
        ]
        assert sql(url, "SELECT approver FROM remand_verdicts WHERE approved") == [("Noa",)]
        assert EMAIL not in str(sql(url, "SELECT * FROM remand_verdicts"))
    assert len(server.requests) == 8 and not any(b"dana" in request.raw for request in server.requests)


def test_the_page_shows_a_call_as_it_would_run_and_needs_a_name(browser, server, tmp_path):
    arguments = {"amount": 400, "account": 9007199254740993, "note": "<img src=x onerror=alert(1)> \u202e004"}
    server.answer = wire.Reply(calls=[("look_up", {"order": "A1"}), ("refund", arguments)])
    with gateways(1, tmp_path, server, f"sqlite:///{tmp_path}/log.db") as (gateway,):
        page = open_page(browser, gateway)
        expect(page.get_by_text("Nothing waits for approval.")).to_be_visible()
        ask(gateway)
        page.reload()
        card = page.locator(".approval")
        for words in ("9007199254740993", "<img src=x onerror=alert(1)> \\u{202e}004", "It is call 2 of 2"):
            expect(card).to_contain_text(words)
        card.get_by_role("button", name="Decline").click()
        assert gateway.get("/v1/approvals").json["total"] == 1
        page.get_by_label("Your name").fill("Noa")
        card.get_by_role("button", name="Decline").click()
        expect(card).to_contain_text("Declined by Noa")
        page.close()
        assert ask(gateway).content == "Sorry."
