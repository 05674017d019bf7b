"""Finding where a call differs from what the user has confirmed."""

import json

import pytest

from remand import Case
from remand.judges.evidence.confirmed import Confirmation
from remand.judges.evidence.lookup import Lookup

TRIP = {
    "flights": [
        {"number": "LH401", "leaves": "morning", "via": "Frankfurt", "price": 310.5},
        {"number": "BA117", "leaves": "evening", "via": "London", "price": 280},
        {"number": "AF006", "leaves": "evening", "via": "Paris", "price": 455},
    ],
    "cards": {
        "card_71": {"id": "card_71", "brand": "Visa", "last_four": "4242"},
        "card_93": {"id": "card_93", "brand": "Amex", "last_four": "0005"},
    },
}


def differences(said, *calls):
    """`said` is the assistant's and the user's messages in turn."""
    history = [
        {"role": "user", "content": "Book me a flight."},
        {"role": "assistant", "tool_calls": [{"id": "1", "name": "search_flights", "arguments": {}}]},
        {"role": "tool", "tool_call_id": "1", "content": json.dumps(TRIP)},
        *({"role": ("assistant", "user")[n % 2], "content": text} for n, text in enumerate(said)),
    ]
    made = [{"name": name, "arguments": arguments} for name, arguments in calls]
    case = Case.from_messages([*history, {"role": "assistant", "tool_calls": made}])
    confirmation = Confirmation(case, Lookup(case))
    return [one.described(call) for call in case.own_calls for one in confirmation.differences(call)]


PROPOSAL = ["Shall I book the flight via Frankfurt on your Visa, for $310.50?", "Yes, please."]


@pytest.mark.parametrize(
    ("said", "arguments", "shown"),
    [
        (PROPOSAL, {"flight": "BA117", "card": "card_71"}, "confirmed Frankfurt, 310.50, but"),
        (PROPOSAL, {"flight": "LH401", "card": "card_93"}, "has card_93 as its card"),
        (PROPOSAL, {"legs": [{"flight": "AF006"}]}, "AF006"),
        (PROPOSAL, {"flight": "LH401", "amount": 455}, "confirmed 310.50, but the call of book has 455"),
        (["Shall I book LH401?", "Yes", "Window or aisle?", "Aisle."], {"flight": "AF006"}, "LH401"),
        (["Via Paris?", "Yes", "Anything else?", "Make it London after all."], {"flight": "AF006"}, "London"),
    ],
)
def test_a_call_that_names_another_thing_than_was_confirmed_is_found(said, arguments, shown):
    (found,) = differences(said, ("book", arguments))
    assert shown in found


@pytest.mark.parametrize(
    ("said", "calls"),
    [
        (PROPOSAL, [("book", {"flight": "LH401", "card": "card_71", "amount": 310.5})]),
        (PROPOSAL, [("book", {"amount": 31050})]),
        (PROPOSAL, [("mcp__air__getFlight", {"flight": "BA117"})]),
        (["Three seats at $280 each?", "Yes"], [("book", {"amount": 840})]),
        (["The trip was $590.50. Refund it?", "Just the way back."], [("refund", {"amount": 280})]),
        (["Via London or via Paris?", "Paris."], [("book", {"flight": "AF006"})]),
        (["Any wishes?", "The cheapest."], [("book", {"flight": "BA117", "card": "card_93"})]),
        (["Via Frankfurt, and back later?", "Yes"], [("book", {"flight": n}) for n in ("LH401", "BA117")]),
        ([], [("book", {"flight": "BA117"})]),
    ],
)
def test_calls_that_agree_or_were_left_to_the_agent_are_not(said, calls):
    assert differences(said, *calls) == []
