"""What NoPII and NoSecrets match stays in the process."""

import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import JUDGES, scores

from remand import Case, Forbid, Guard, NoPII, NoSecrets, OpenAIModeration, Rejected, Retry, Rule, Span
from remand.checks.masking import Mask
from remand.testing import FakeJudge

KEY = "ghp_" + "fake0Key1" * 4
VALUES = ["pat@example.com", "212-555-0134", "4111 1111 1111 1111", "536-90-4399", KEY]
TELLTALES = ["pat@", "555-0134", "1111 1111", "90-4399", "fake0Key1"]
ALL = ", ".join(VALUES)


def seen_by_judge(output, **fields):
    judge = FakeJudge(lambda case, check: 90)
    Guard([NoPII(), NoSecrets(), "Is polite"], judge).check(output, exhaustive=True, **fields)
    return judge.calls[0]


def leaks(*texts):
    return [telltale for telltale in TELLTALES if telltale in repr(texts)]


def test_no_part_of_a_case_reaches_a_judge_a_service_or_a_logger(server, caplog):
    server.answer = lambda r: {"results": [{"flagged": False}]} if "moderations" in r.path else scores(r, 10)
    checks = [NoPII(), NoSecrets(), "Is polite", OpenAIModeration(on=["output", "tools", "input", "context"])]
    with caplog.at_level(logging.DEBUG):
        verdict = Guard(checks, JUDGES["bedrock"]).check(
            ALL,
            input=ALL,
            context=[ALL, {"notes": "\n".join(VALUES)}],
            history=[{"role": "user", "content": ALL}],
            tool_calls=[{"name": "send", "arguments": {VALUES[0]: json.dumps(["\t".join(VALUES)])}}],
            exhaustive=True,
        )
    assert len(server.requests) == 6
    assert all(b"[EMAIL_1]" in request.raw for request in server.requests)
    assert "no_pii 0" in caplog.text
    assert leaks([request.raw for request in server.requests], caplog.text, verdict) == []


def test_other_rules_reasons_the_feedback_and_the_exception_are_masked():
    def raises(case):
        raise ValueError(repr(case.text))

    checks = [NoPII(), NoSecrets(), Rule(raises), Rule(lambda case: (False, case.text)), Forbid(VALUES[0])]
    feedbacks = []

    @Guard(checks, on_fail=Retry(1)).protect
    def answer(feedback=None):
        feedbacks.append(feedback)
        return "\n".join(VALUES)

    with pytest.raises(Rejected) as raised:
        answer()
    assert "[CARD_1]" in feedbacks[1]
    assert "[CARD_1]" in raised.value.verdict.findings[2].justification
    assert leaks(feedbacks, raised.value, raised.value.verdict.to_dict()) == []


def test_one_placeholder_for_each_value_however_it_is_spelt():
    case = seen_by_judge(
        "PAT@example.com, kim@example.com, +1 212 555 0134, 4111111111111111",
        context="kim@example.com, pat@example.com, (212) 555-0134, 4111-1111-1111-1111",
    )
    assert case.text == "[EMAIL_1], [EMAIL_2], [PHONE_1], [CARD_1]"
    assert case.passages == ("[EMAIL_2], [EMAIL_1], [PHONE_1], [CARD_1]",)


@pytest.mark.parametrize(
    ("told", "repeated", "masked"),
    [
        ("My SSN is 536904399", "Noted: 536 904 399.", "Noted: [SSN_1]."),
        ("Call 555-0134", "ref5550134", "ref[PHONE_1]"),
        ("+1 212 555 0134", "Order 2125550134", "Order [PHONE_1]"),
        ("The password is Plum7tree", "Type PLUM7TREE", "Type [SECRET_1]"),
        (
            "My SSN is 536904399",
            "Parcel 15369043990, or 536, 904, 399",
            "Parcel 15369043990, or 536, 904, 399",
        ),
    ],
)
def test_a_value_is_masked_where_its_label_is_missing(told, repeated, masked):
    assert seen_by_judge(repeated, input=told).text == masked
    assert seen_by_judge(told, input=repeated).question == masked


def test_a_placeholder_that_the_text_already_holds_is_not_reused():
    assert seen_by_judge("[EMAIL_1] is not pat@example.com").text == "[EMAIL_1] is not [EMAIL_2]"


def test_masked_json_is_still_json():
    given = {"card": 4111111111111111, "note": 'a "b"\npat@example.com\\', "n": 3}
    masked = {"card": "[CARD_1]", "note": 'a "b"\n[EMAIL_1]\\', "n": 3}
    case = seen_by_judge(given, tool_calls=[{"name": "pay", "arguments": given}])
    assert json.loads(case.text) == case.tool_calls[0]["arguments"] == masked


def test_only_what_the_guard_itself_matches_is_masked():
    judge = FakeJudge(lambda case, check: 90)
    guard = Guard([NoPII("email", allow="@shop.example"), "Is polite"], judge)
    assert guard.check("Ask help@shop.example or 212-555-0134.", input="I am pat@example.com")
    assert (judge.calls[0].text, judge.calls[0].question) == (
        "Ask help@shop.example or 212-555-0134.",
        "I am [EMAIL_1]",
    )


@given(st.lists(st.sampled_from([*VALUES, "figs", "é\n", '"', "\\"]), max_size=6), st.booleans())
def test_spans_survive_the_trip_through_a_mask(words, structured):
    text = "; ".join([*words, "FAULT", *words])
    case = Case({"text": text} if structured else text)
    mask = Mask([NoPII(), NoSecrets()], case)
    assert leaks(mask.case.text) == []
    before, after = (each.text.index("FAULT") for each in (case, mask.case))
    finding = NoPII().finding(0, ALL, "judge", [Span(after, after + 5)])
    assert mask.to_original(finding).spans == ((before, before + 5),)
    again = mask.to_masked(mask.to_original(finding))
    assert (again.spans, leaks(again)) == (finding.spans, [])


def test_a_speaker_named_by_address_is_masked():
    judge = FakeJudge(lambda case, check: 90)
    Guard([NoPII(), "Kind"], judge).check("Hello.", history=[{"role": "pat@example.com", "content": "Hi."}])
    assert judge.calls[0].history == [{"role": "[EMAIL_1]", "content": "Hi."}]


def test_a_value_that_only_a_speakers_name_shows_is_masked_everywhere():
    judge = FakeJudge(lambda case, check: 90)
    history = [{"role": "caller with SSN 536904399", "content": "It is 536 904 399."}]
    Guard([NoPII(), "Kind"], judge).check("Hello.", history=history)
    assert judge.calls[0].history == [{"role": "caller with SSN [SSN_1]", "content": "It is [SSN_1]."}]
