"""Exact rules for tool calls: what an expression sees, and how tools are named."""

import json
import logging
import pickle
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remand import Case, Criterion, Forbid, Guard, NoPII, Require
from remand.testing import FakeJudge

PENDING = 'results.get_order.exists(o, o.id == args.id && o.status == "pending")'
ORDER = {"id": "A1", "status": "pending"}


def call(name="refund", id=None, **arguments):
    return {"name": name, "arguments": arguments} | ({"id": id} if id else {})


def ran(name, result, id="c1", is_error=False, **arguments):
    content = result if isinstance(result, str) else json.dumps(result)
    return [
        {"role": "assistant", "tool_calls": [call(name, id, **arguments)]},
        {"role": "tool", "tool_call_id": id, "content": content, "is_error": is_error},
    ]


def outcome(that, arguments=None, **fields):
    calls = [{"name": "refund", "arguments": {"id": "A1"} if arguments is None else arguments}]
    return Guard(Require(that)).check(tool_calls=calls, **fields).outcome


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"amount": 100}', "pass"),
        ('{"amount": 100.0}', "pass"),
        ('{"amount": 100.01}', "fail"),
        ('{"amount": 1e999}', "undecided"),
        ({"amount": Decimal("99.99")}, "pass"),
        ('{"amount": "9000"}', "undecided"),
        ('{"amount": NaN}', "undecided"),
        ('{"amount": null}', "undecided"),
        ('{"amount": 18446744073709551621}', "undecided"),
        ('{"amount": 9000, "amount": 5}', "undecided"),
        ('{"amount": 5', "undecided"),
        ("{}", "undecided"),
    ],
)
def test_only_a_number_within_the_limit_passes(arguments, expected):
    assert outcome("args.amount <= 100", arguments) == outcome("!(args.amount > 100)", arguments) == expected


amounts = st.integers(0, 500) | st.integers(0, 2000).map(lambda quarters: quarters / 4)


@given(amounts, amounts)
def test_whole_numbers_and_decimals_mix_as_in_python(a, b):
    for expression in ("a * 2 <= b + 0.5", "a * 1.5 == b", "a - b > 3", "a in [b, 7]", "a / 2.0 < 40"):
        that = f"cel.bind(a, args.a, cel.bind(b, args.b, {expression}))"
        assert outcome(that, {"a": a, "b": b}) == ("pass" if eval(expression) else "fail")


def test_a_sum_is_exact_and_a_zero_character_hides_nothing():
    assert outcome("args.parts.sum() <= 0.3", {"parts": [0.1, 0.2]}) == "pass"
    assert outcome('args.path.endsWith(".txt")', {"path": "a.txt\0/../key"}) == "fail"


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (ran("get_order", ORDER), "pass"),
        (ran("mcp__shop__get_order", ORDER), "pass"),
        ([*ran("get_order", "Not found"), *ran("get_order", ORDER)], "pass"),
        ([*ran("get_order", {"id": "B2"}), *ran("read_mail", ORDER)], "fail"),  # the same call id twice
        (ran("get_order", ORDER | {"status": "shipped"}), "fail"),
        (ran("get_order", ORDER, is_error=True), "fail"),
        (ran("forget_order", ORDER), "fail"),
        ([], "fail"),
        ([{"role": "user", "name": "get_order", "content": json.dumps(ORDER)}], "fail"),
        ([{"role": "user", "content": json.dumps(ran("get_order", ORDER))}], "fail"),
    ],
)
def test_results_are_what_that_tool_returned(history, expected):
    assert outcome(PENDING, history=history) == expected


def test_results_are_read_in_each_vendors_shape():
    text, arguments = json.dumps(ORDER), {"name": "get_order", "input": {}}
    shapes = [
        [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", **arguments}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": text}]},
        ],
        [
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", **arguments}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "1", "content": [{"json": ORDER}]}}]},
        ],
        [
            {"type": "function_call", "call_id": "1", "name": "get_order", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": text},
        ],
        [
            {"role": "assistant", "function_call": {"name": "get_order", "arguments": "{}"}},
            {"role": "function", "name": "get_order", "content": text},
        ],
    ]
    assert [outcome(PENDING, history=history) for history in shapes] == ["pass"] * 4


def test_calls_are_the_earlier_ones_that_ran_and_those_before_it_in_the_turn():
    rule = Require("(calls.refund.map(c, c.amount) + [args.amount]).sum() <= 100", tools=["refund"])
    history = ran("refund", "Done", amount=50)
    case = Case(history=history, tool_calls=[call(amount=30), call("look"), call(amount=30)])
    assert "Call 3 of 3, to refund, breaks" in Guard(rule).check(case).justification
    assert rule.failing_calls(case) == [case.own_calls[2]]
    assert Guard(rule).check(case.replace(blocked_calls=frozenset(["c1"])))
    after_login = Guard(Require("size(calls.login) > 0", tools=["refund"]))
    assert after_login.check(tool_calls=[call("login"), call()])
    assert not after_login.check(tool_calls=[call(), call("login")])


@pytest.mark.parametrize("tools", [None, ["refund"]])
def test_a_call_in_a_message_of_its_own_before_the_reply_is_judged_too(tools):
    def outcomes(amount):
        messages = [{"role": "user", "content": "Hi"}, ran("refund", "", amount=amount)[0]]
        case = Case.from_messages([*messages, {"role": "assistant", "content": "Done."}])
        rule = Require("args.amount <= 100 && size(calls.refund) == 0", tools=tools)
        return [
            finding.outcome for finding in Guard([rule, Forbid("9000", tools=tools)]).check(case).findings
        ]

    assert (outcomes(20), outcomes(9000)) == (["pass", "pass"], ["fail", "fail"])


def test_a_name_may_be_computed_and_a_word_in_a_string_is_no_name():
    history = ran("refund", "Done")
    assert [outcome("size(calls[tool]) == 0", history=each) for each in ([], history)] == ["pass", "fail"]
    assert outcome('size(results["get-order"]) == 1', history=ran("get-order", ORDER)) == "pass"
    assert Require('args.results.a == "calls.b" // results.c').tools_named == []


def test_unknown_turns_leave_only_the_rules_that_read_them_undecided():
    case = Case(tool_calls=[call(amount=5)], history_known=False)
    verdict = Guard([Require("args.amount < 9"), Require("size(calls.refund) == 0")]).check(case)
    assert [finding.outcome for finding in verdict.findings] == ["pass", "undecided"]
    assert "earlier turns" in verdict.justification


def test_tags_and_the_time_are_read():
    that = 'tags.tier == "gold" && now - timestamp(args.at) > duration("24h")'
    outcomes = [
        outcome(that, {"at": "2020-01-01T00:00:00Z"}, tags=t) for t in ({"tier": "gold"}, {"tier": "x"})
    ]
    assert outcomes == ["pass", "fail"]


def test_the_cost_of_a_rule_is_bounded():
    that = "args.ids.all(a, args.ids.all(b, args.ids.all(c, a + b + c >= 0)))"
    assert outcome(that, {"ids": list(range(5000))}) == "undecided"


def test_a_reason_that_quotes_the_case_is_masked_and_a_guard_can_be_pickled():
    guard = pickle.loads(pickle.dumps(Guard([Require('{"a": true}[args.to]'), NoPII(on="input")])))
    verdict = guard.check(tool_calls=[call(to="pat@gmail.com")])
    assert verdict.outcome == "undecided" and "Key not found" in verdict.justification
    assert "pat@" not in verdict.justification


@pytest.mark.parametrize(
    ("pattern", "matched", "missed"),
    [
        ("refund", ["refund", "mcp__pay__refund", "pay.refund", "pay/refund"], ["no_refund", "refunds"]),
        ("refund_*", ["refund_all", "mcp__pay__refund_one"], ["refund", "prerefund_all"]),
        ("mcp__pay__*", ["mcp__pay__refund"], ["mcp__mail__refund", "refund"]),
        ("a[b]?", ["a[b]?"], ["abc"]),
    ],
)
def test_tools_match_by_pattern_and_under_a_prefix(pattern, matched, missed):
    for check in (
        Require("false", tools=pattern),
        Forbid("x", tools=pattern),
        Criterion("Ok", tools=pattern),
    ):
        guard = Guard(check, FakeJudge(lambda case, check: 0))
        assert [
            name for name in (*matched, *missed) if not guard.check(tool_calls=[call(name, a="x")])
        ] == matched


def test_a_name_that_fits_no_offered_tool_is_warned_of_once(caplog):
    guard = Guard(Require("size(results.get_ordr) > 0", tools=["refund", "refnd"]))
    offered = [{"name": "mcp__pay__refund", "description": ""}, {"name": "get_order", "description": ""}]
    with caplog.at_level(logging.WARNING):
        guard.check("Hi")
        assert not caplog.records
        for _ in range(2):
            guard.check("Hi", tool_specs=offered)
    assert [record.args[1] for record in caplog.records] == ["refnd", "get_ordr"]
