"""The lookup compares quantities, and is sure only of what it can be sure of."""

import cProfile
import json
import random

import pytest

from remand import Case
from remand.judges.evidence.facts import Facts
from remand.judges.evidence.statements import statements


def standings(context, output):
    return [one.standing for one in Facts(Case(output, context=context)).values(output)]


def missing(context, output):
    return Facts(Case(output, context=context)).missing(output)


@pytest.mark.parametrize(
    ("context", "true", "twin"),
    [
        ('{"revenue": 640000000}', "$640 million", "$640 billion"),
        ("Costs were $890M.", "$890 million", "$890 billion"),
        ("Costs were $890 million.", "$0.89bn", "$890"),
        ('{"rate": 0.175}', "17.5%", "1.75%"),
        ("It is $19.99.", "about $20", "about $25"),
        ('{"amount": 1999}', "$19.99", "$199.90"),
        ("It weighs 1500 g.", "1.5 kg", "1500 kg"),
        ("Balance: 8125.4", "8’125.40", "8’215.40"),
        ("Total: 2370.5 EUR", "2 370,50 €", "$2,370.50"),
        ("Umsatz: 3,2 Mrd. €", "€3.2 billion", "€3.2 million"),
        ("Open 09:00-17:00", "9am-5pm", "9am-6pm"),
        ("Due 2025-03-14T10:00:00Z", "14-03-2025", "14-03-2026"),
        ("Call +44 20 7946 0958.", "020 7946 0958", "020 7946 0985"),
        ("Call +1 415 555 0132.", "(415) 555-0132", "+44 415 555 0132"),
        ("IBAN GB29NWBK60161331926819", "GB29 NWBK 6016 1331 9268 19", "GB29 NWBK 6016 1331 9286 19"),
        ("Card 4111111111113926", "the card ending in 3926", "the card ending in 3962"),
        ("There are 1,130 seats and 1 bar.", "1130", "1,000"),
    ],
)
def test_a_true_figure_is_found_and_its_twin_is_not(context, true, twin):
    assert standings(context, f"It is {true}.") and not missing(context, f"It is {true}.")
    assert missing(context, f"It is {twin}.")


def test_names_and_markup_are_no_values():
    assert not missing("Sales fell.", "<h2>In Q4 of FY2021, COVID-19 hurt B2B sales [doc1].</h2>")


@pytest.mark.parametrize(
    ("context", "said", "standing", "nearest"),
    [
        ("Order W1234567 has left.", "W1234568", "invented", ("W1234567",)),
        ("Booking QX41TZ", "QX47TZ", "invented", ("QX41TZ",)),
        ("Q3 was slow, and the fourth quarter good.", "Q4", "unproven", ("Q3",)),
        ("FY2020 was slow, and fiscal 2021 good.", "FY2021", "unproven", ("FY2020",)),
        ("Costs were $890M.", "$890 billion", "unmatched", ("$890M",)),
        ("See shop.example for more.", "https://shop.example/figs", "unproven", ()),
    ],
)
def test_only_an_identifier_is_surely_invented(context, said, standing, nearest):
    (one,) = missing(context, f"It is {said}.")
    assert (one.standing, one.nearest) == (standing, nearest)


def test_a_sum_that_many_amounts_match_proves_nothing():
    prices = "Shirt $25, cap $10, socks $5, belt $20, tie $15. Members get 10% off, and students 20%."
    outputs = [f"The 2 or 3 things come to ${total}." for total in range(55, 200, 5)]
    assert all(missing(prices, output) for output in outputs)
    assert standings(prices, "A shirt and a tie come to $40.") == ["computed"]


@pytest.mark.parametrize(("before", "total", "is_proven"), [("$3", "$3.80", True), ("$3.33", "$4.13", False)])
def test_a_total_builds_on_an_earlier_one_that_the_evidence_leads_to(before, total, is_proven):
    history = [
        {"role": "user", "content": "Three apples."},
        {"role": "assistant", "content": f"It is {before}."},
    ]
    output = f"An orange is $0.80, so your total is {total}."
    case = Case(
        output, input="Add an orange.", history=history, context="Apple $1, orange $0.8, banana $0.5."
    )
    assert (Facts(case).values(output)[-1].standing == "computed") == is_proven


def test_a_claim_is_put_in_the_terms_of_the_evidence():
    output = "The **1.5 kg** parcel grew 17.5% and costs $11.5."
    facts = Facts(Case(output, context='{"weight_g": 1500, "growth": 0.175, "price": 11.5}'))
    said = facts.in_terms_of_evidence(statements(output)[0], facts.values(output))
    assert said == "The 1500 g parcel grew 0.175 and costs $11.5."


@pytest.mark.parametrize(
    ("arguments", "standing"),
    [({"seconds": 300}, "restated"), ({"seconds": 500}, "unmatched"), ({"encoding": "utf-8"}, "unproven")],
)
def test_an_arguments_name_gives_its_unit(arguments, standing):
    case = Case(input="Wait five minutes.", tool_calls=[{"name": "wait", "arguments": arguments}])
    assert [one.standing for one in Facts(case).values(case.own_calls[0])] == [standing]


def test_any_amount_is_found_in_any_notation():
    chance = random.Random(0)
    for _ in range(200):
        amount = chance.randrange(100_000, 10**9) / 100
        english, twin = f"{amount:,.2f}", f"{amount + 0.07:,.2f}"
        marks = str.maketrans(",.", chance.choice([".,", " ,", "’.", "\u202f,", ",."]))
        context = json.dumps({"total": amount})
        assert not missing(context, f"It is {english.translate(marks)} €."), english.translate(marks)
        assert missing(context, f"It is {twin.translate(marks)} €.")


def test_odd_text_raises_nothing():
    chance = random.Random(0)
    pieces = [
        *"0019.,-:/ $€%+()@_’\n",
        "000",
        "12",
        "May ",
        "pm",
        "kg",
        " million",
        "°C",
        "1e9",
        "x",
        "٣",
        "²",
    ]
    for _ in range(400):
        context, output = ("".join(chance.choices(pieces, k=25)) for _ in range(2))
        call = {"name": "act", "arguments": {context[:4]: output[:6], "n": output[-3:]}}
        facts = Facts(Case(output, context=context, tool_calls=[call]))
        facts.values(facts.case.own_calls[0])
        for one in facts.values(output):
            assert output[slice(*one.value.span)] == one.value.text


@pytest.mark.parametrize("form", ["ORD-{}", "{}", "${}.50"])
def test_the_work_grows_in_line_with_the_values(form):
    def calls_for(count):
        text = ", ".join(form.format(7_000_001 + 10 * number) for number in range(count))
        profile = cProfile.Profile()
        assert not profile.runcall(missing, text, text)
        return sum(entry.callcount for entry in profile.getstats())

    calls_for(10)
    assert calls_for(1500) < 12 * calls_for(150)


def test_an_invented_id_is_found_behind_many_doubtful_values():
    output = " ".join(f"${number}.37" for number in range(100, 160)) + " Order W1234568."
    assert missing("Order W1234567 costs $5.", output)[0].standing == "invented"
