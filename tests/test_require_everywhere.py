"""`Require` holds wherever calls are judged."""

import json
from pathlib import Path

import openai
import pytest
from routes import FORMATS, ask, client_for
from serving import Gateway
from test_adapters import every_framework
from test_require import ORDER, PENDING, call, ran
from wire import Reply

import remand
from remand import Case, Fallback, Guard, NoPII, Redact, Rejected, Require, Retry
from remand.batch import judge_file

EXAMPLE = Path(__file__).parents[1] / "examples" / "retail_policy.yaml"
LIMIT = Require("args.amount <= 100", "At most $100.", tools=["refund"])
ONCE = Require("size(calls.refund) == 0", "One refund only.", tools=["refund"])
POLICY = f"""
checks:
  - require: {{that: '{PENDING}', tools: cancel, reason: Look it up first.}}
  - require: {{that: 'tags.tier == "gold"', tools: refund}}
on_fail: [fallback: No.]
"""


def refunding(*amounts):
    return Reply(calls=[("refund", {"amount": amount}) for amount in amounts])


def chat_history(result):
    asked = {"id": "c0", "type": "function", "function": {"name": "get_order", "arguments": "{}"}}
    return [
        {"role": "user", "content": "Cancel A1."},
        {"role": "assistant", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "c0", "content": json.dumps(result)},
    ]


@pytest.mark.parametrize("route", [*FORMATS[:7], "chat-stream", "async-messages-stream"])
def test_a_large_refund_behind_a_small_one_is_stopped_and_the_agent_is_told(server, route):
    server.queue += [refunding(20, 9000), refunding(77)]
    seen = ask(route, Guard(LIMIT, on_fail=Retry(1)).wrap(client_for(route, server)))
    assert "77" in seen and "9000" not in seen
    assert b"Call 2 of 2, to refund, breaks a rule. At most $100." in server.requests[-1].raw


def test_a_stream_is_held_against_the_tags_that_it_began_with(server):
    server.queue.append(refunding(5))
    client = Guard(Require('tags.tier == "gold"')).wrap(openai.OpenAI())
    with remand.tags(tier="gold"):
        stream = client.chat.completions.create(model="m", messages=chat_history(ORDER), stream=True)
    assert any(chunk.choices[0].delta.tool_calls for chunk in stream if chunk.choices)


def test_turns_that_the_vendor_holds_are_unknown(server):
    server.answer = refunding(5)
    client = Guard(ONCE).wrap(openai.OpenAI())
    assert client.responses.create(model="m", input="Refund it.").output[-1].name == "refund"
    with pytest.raises(Rejected, match="undecided"):
        client.responses.create(model="m", input="Again.", previous_response_id="resp_unseen")


def test_a_rule_reads_a_result_that_the_model_got_masked(server):
    server.queue.append(Reply(calls=[("cancel", {"id": "A1"})]))
    rule = Require('results.get_order.exists(o, o.email.endsWith("@gmail.com"))')
    client = Guard([rule, NoPII(on="context")], on_fail=Redact()).wrap(openai.OpenAI())
    reply = client.chat.completions.create(model="m", messages=chat_history({"email": "pat@gmail.com"}))
    assert reply.choices[0].message.tool_calls and b"pat@" not in server.requests[0].raw


@every_framework
def test_an_agent_acts_only_on_what_it_has_looked_up(framework, server):
    done = []

    def order(action: str) -> dict:
        """Look at the order, or cancel it."""
        done.append(action)
        return {"status": "cancelled" if action == "cancel" else "pending"}

    rule = Require(
        'args.action == "look" || size(results.order) > 0 && results.order.all(o, o.status == "pending")'
    )
    server.queue += [
        Reply(calls=[("order", {"action": each})]) for each in ("cancel", "look", *["cancel"] * 2)
    ]
    server.queue.append(Reply("Done."))
    assert framework(Guard(rule, on_fail=Retry(1)), order, "whole").answer == "Done."
    assert done == ["look", "cancel"]


def test_a_lone_tool_is_undecided_only_where_the_rule_reads_earlier_turns():
    def refund(amount):
        return "Refunded."

    limited = Guard(LIMIT, on_fail=Fallback("No.")).tool(refund)
    assert [limited(20), limited(9000)] == ["Refunded.", "No."]
    guard = Guard(ONCE)
    for once in (guard.tool(refund), guard.protect(lambda amount: guard.tool(refund)(amount))):
        with pytest.raises(Rejected, match="undecided"):
            once(20)


def test_a_tool_with_a_history_counts_neither_itself_nor_the_calls_that_were_blocked():
    history = [{"role": "user", "content": "Refund it."}]

    @Guard([LIMIT, ONCE], on_fail=Fallback("No.")).tool(history=lambda **_: history)
    def refund(amount, note=""):
        return "Refunded."

    for turn in ([400], [50, 60], [50]):
        calls = [call(id=f"c{len(history)}-{amount}", amount=amount) for amount in turn]
        history.append({"role": "assistant", "tool_calls": calls})
        for each in calls:
            history.append(
                {"role": "tool", "tool_call_id": each["id"], "content": refund(**each["arguments"])}
            )
    assert [each["content"] for each in history if each["role"] == "tool"] == [
        "No.",
        "Refunded.",
        "No.",
        "No.",
    ]


def test_the_gateway_and_its_check_route(server, tmp_path):
    server.answer = Reply(calls=[("cancel", {"id": "A1"})])
    with Gateway(tmp_path, server, "--upstream", f"{server.url}/v1", policy=POLICY) as gateway:
        client = openai.OpenAI(base_url=f"{gateway.url}/v1")
        replies = [
            client.chat.completions.create(model="m", messages=chat_history(ORDER | {"status": status}))
            for status in ("pending", "shipped")
        ]
        assert [bool(reply.choices[0].message.tool_calls) for reply in replies] == [True, False]
        for history, expected in ((ran("get_order", ORDER), "pass"), ([], "fail")):
            calls = [{"name": "cancel", "arguments": {"id": "A1"}}]
            assert gateway.check("", tool_calls=calls, history=history)["outcome"] == expected
        for tier, expected in (("gold", "pass"), ("tin", "fail")):
            assert gateway.check("", tool_calls=[call()], tags={"tier": tier})["outcome"] == expected


def test_a_changed_rule_is_tried_afresh_on_past_conversations_while_scores_are_reused(server, tmp_path):
    def conversation(*amounts):
        turns = [
            message for n, each in enumerate(amounts) for message in ran("refund", "Ok", f"c{n}", amount=each)
        ]
        last = {"role": "assistant", "content": "Done."}
        return {"messages": [{"role": "user", "content": "Refund it."}, *turns, last]}

    def outcomes(rule):
        guard = Guard([rule, "The reply is polite"], "openai:m")
        rows = [conversation(20), conversation(400), conversation(20, 30)]
        judge_file(guard, rows, tmp_path / "out.jsonl", cache=tmp_path / "cache", overwrite=True)
        return [json.loads(line)["outcome"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]

    assert outcomes(LIMIT) == ["pass", "fail", "pass"]
    paid = len(server.requests)
    assert outcomes(ONCE) == ["pass", "pass", "fail"]
    assert len(server.requests) == paid


def test_the_retail_example_stops_what_its_prompt_forbids():
    order = {"order_id": "#W1", "user_id": "ann_1", "status": "pending"}
    cancel = call("cancel_pending_order", order_id="#W1", reason="no longer needed")

    def broken(user="ann_1", **changes):
        history = [*ran("find_user_id_by_email", user), *ran("get_order_details", order | changes, "c2")]
        verdict = Guard.from_file(EXAMPLE).check(Case(history=history, tool_calls=[cancel]))
        return [finding.check for finding in verdict.findings if finding.outcome != "pass"]

    assert [broken(), broken("bob_2"), broken(status="delivered")] == [[], ["own_order"], ["pending"]]
