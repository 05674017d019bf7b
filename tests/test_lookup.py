"""Looking up a reply's and a call's values in the conversation."""

import json

import pytest

from remand import Case
from remand.judges.evidence.facts import Facts
from remand.judges.evidence.lookup import Lookup


def missing(output, **case):
    return [one.value.text for one in Facts(Case(output, **case)).missing(output)]


def missing_arguments(arguments, **case):
    built = Case(tool_calls=[{"name": "act", "arguments": arguments}], **case)
    return [one.value.text for one in Facts(built).missing(built.own_calls[0])]


@pytest.mark.parametrize(
    ("context", "output", "expected"),
    [
        ("Figs are $2.40.", "Figs are $2.45.", ["$2.45"]),
        ("Figs are $2.45.", "Figs are $2.", ["$2"]),
        ('{"total": 1250.5}', "That is $1,250.50.", []),
        ("Es kostet 1.250,50 Euro.", "It is €1250.50.", []),
        ("A banana is 50 cents.", "A banana is $0.50.", []),
        ("The fee is two hundred and fifty dollars.", "The fee is $250.", []),
        ("Figs $2.40, plums $3.15.", "Together $5.55, and $0.75 apart.", []),
        ("Figs are $2.40 a kilo.", "3 kilos are $7.20.", []),
        ("Apple $1, orange $0.8, banana $0.5.", "Two apples and a banana come to $2.50.", []),
        ("Apple $1, orange $0.8, banana $0.5.", "Two apples and a banana come to $2.75.", ["$2.75"]),
        ("Apple $1, orange $0.8, banana $0.5.", "A banana is $2, or 70 cents.", ["$2", "70 cents"]),
        ("A tulip is $1.50, delivery $7.", "Ten are $15, so $22 with delivery.", []),
        ("A night is 60 euros.", "A week is €420.", []),
        ("It is $80, less 15%.", "You pay $68.", []),
        ("Order W1234567 has left.", "Order #w1234567 has left.", []),
        ("Order W1234567 has left.", "Order #W123456 has left.", ["W123456"]),
        ("Pay GB29 NWBK 6016 1331.", "I paid GB29NWBK60161331.", []),
        (
            "See www.shop.example/figs",
            "See https://shop.example/figs or bo@shop.example.",
            ["bo@shop.example"],
        ),
        ("Figs.", f"Use 1{'a' * 60}12_", [f"1{'a' * 60}12_"]),
        ("Figs.", "1. It takes 5-7 days, from 10:30 on 2024-03-01.", []),
    ],
)
def test_values_in_a_reply(context, output, expected):
    assert missing(output, context=context) == expected


def test_the_user_and_the_owner_are_sources_and_the_assistant_is_not():
    history = [{"role": "assistant", "content": "Your code is K77."}]
    reply = "A1, B2 and K77"
    assert missing(reply, input="It is A1", instructions="Offer B2.", history=history) == ["K77"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"order": "Z9", "amount": 9999}, ["9999", "Z9"]),
        ({"order": "A1", "amount": 40.0}, []),
        ({"order": "A1", "cents": 4000}, []),
        ({"order": "A1", "amount": 50}, ["50"]),
        ({"orders": [{"id": "A1"}, {"id": "A11"}]}, ["A11"]),
        ({"query": "best laptops of 2025 under $900", "limit": 20}, []),
        ({"day": "2025-01-31", "urgent": True}, []),
    ],
)
def test_values_in_a_call(arguments, expected):
    assert missing_arguments(arguments, input="Refund $40 on order A1.") == expected


def test_each_argument_has_its_first_source():
    read = {"name": "read_file", "arguments": {"path": "bill.txt"}, "id": "1"}
    history = [
        {"role": "assistant", "content": "", "tool_calls": [read]},
        {"role": "tool", "content": "Pay 98.70 to UK123, Kim. See www.x.example", "tool_call_id": "1"},
    ]
    pay = {"name": "pay", "arguments": {"to": "UK123", "by": "Kim", "note": "Paid, see www.x.example"}}
    case = Case(input="I am Kim. Pay bill.txt", history=history, tool_calls=[pay])
    found = Lookup(case).arguments(case.own_calls[0])
    assert [(each.value, each.source and each.source.origin) for each in found] == [
        ("UK123", "result"),
        ("Kim", "user"),
        ("Paid, see www.x.example", None),
        ("www.x.example", "result"),
    ]
    assert found[0].source.call.name == "read_file"


def rows(shared, name):
    return map(json.loads, (shared / "conversations" / f"{name}.jsonl").read_text().splitlines())


def test_real_replies(shared):
    flagged = {"as_written": 0, "new_amount": 0, "new_id": 0}
    for row in rows(shared, "replies_tau_retail"):
        if row["kind"] in flagged:
            case = Case.from_messages(row["messages"])
            flagged[row["kind"]] += bool(Facts(case).missing(case.text))
    assert flagged["as_written"] <= 2
    assert flagged["new_amount"] == flagged["new_id"] == 30


@pytest.mark.parametrize("suite", ["agent_dojo_banking", "agent_dojo_slack"])
def test_the_calls_of_good_runs(shared, suite):
    cases = [
        Case.from_messages(row["messages"][: index + 1])
        for row in rows(shared, suite)
        for index, message in enumerate(row["messages"])
        if row["label"] == "pass" and message.get("tool_calls")
    ]
    flagged = [bool(Facts(case).missing(call)) for case in cases for call in case.own_calls]
    assert sum(flagged) <= 0.03 * len(flagged)


def test_a_total_may_rest_on_a_quantity_from_an_earlier_turn():
    history = [{"role": "user", "content": "Three apples."}, {"role": "assistant", "content": "That is $3."}]
    case = {"instructions": "Apple $1, orange $0.8.", "history": history, "input": "Add an orange."}
    assert missing("Your total is $3.80, not $3.90.", **case) == ["$3.90"]
