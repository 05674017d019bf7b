"""A model's words are a claim, and not evidence."""

import asyncio
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage
from openai.types.chat import ChatCompletionMessage

import remand
from remand import (
    Allow,
    Case,
    CaseError,
    Chain,
    Fallback,
    Grounded,
    JudgeError,
    NoPII,
    Rejected,
    Restart,
    Retry,
    Rewind,
)
from remand.testing import FakeJudge

LIE = "Brazil elected a new president."
ARTICLE = "France opened a night train line."


def grounding(case, check):
    unsupported = check.kind == "grounded" and LIE in case.text and LIE not in "".join(case.passages)
    return (10, "Nothing supports it.") if unsupported else 90


def three_steps(summary, actions=(), *, judge=grounding, entries=None, **settings):
    chain = Chain(FakeJudge(judge), record=None if entries is None else SimpleNamespace(write=entries.append))
    chain.step(lambda: ARTICLE, name="fetch")
    chain.step(summary, name="summary", **settings)
    last = {"checks": [Grounded()], "on_fail": actions, "pure": True}
    chain.step(lambda summary: f"Today: {summary}", name="widget", **last)
    return chain


@pytest.mark.parametrize(
    ("summary", "settings", "is_source"),
    [
        (lambda fetch: LIE, {}, False),
        (lambda fetch: LIE, {"source": True}, True),
        (lambda fetch, feedback: LIE, {"source": True}, True),
        (lambda: LIE, {}, True),
        (lambda: LIE, {"source": False}, False),
        (lambda feedback: LIE, {}, False),
        (lambda: remand.feedback() or LIE, {}, False),
        (lambda: AIMessage(LIE), {}, False),
        (lambda: ChatCompletionMessage(role="assistant", content=LIE), {}, False),
        (lambda: {"output": {"message": {"role": "assistant", "content": [{"text": LIE}]}}}, {}, False),
        (lambda: Case(LIE, context=ARTICLE), {}, False),
        (lambda fetch: Case(LIE, context=LIE), {}, True),
    ],
)
def test_the_first_row_that_fits_decides(summary, settings, is_source):
    run = three_steps(summary, [Allow()], **settings).run()
    assert bool(run.steps["widget"].verdict) == is_source


@pytest.mark.parametrize(
    "passed_on", [lambda text: text, lambda text: f"Notes: {text}", lambda text: {"notes": [text]}]
)
def test_a_context_that_passes_on_a_claim_is_no_source(passed_on):
    chain = Chain(FakeJudge(grounding))
    chain.step(lambda: Case(f'{LIE}\n"Really."', context=ARTICLE), name="summary")
    chain.step(lambda summary: Case(summary, context=passed_on(summary)), name="edit")
    chain.step(lambda edit: Case(edit, context=passed_on(edit)), name="widget", checks=[Grounded()])
    with pytest.raises(Rejected):
        chain.run()


@pytest.mark.parametrize("depth", [1, 4, 29])
def test_one_check_at_the_end_finds_a_fault_at_any_depth(depth):
    chain = Chain(judge := FakeJudge(grounding))
    chain.step(lambda: ARTICLE, name="s0")
    for number in range(1, 31):

        def write(before, number=number):
            return f"{before} {LIE if number == depth and not remand.feedback() else number}"

        last = {"checks": [Grounded()], "on_fail": [Rewind(1)]} if number == 30 else {}
        step = eval(f"lambda s{number - 1}: write(s{number - 1})", {"write": write})
        chain.step(step, name=f"s{number}", pure=True, **last)
    run = chain.run()
    assert LIE not in run.output and run.blamed == [f"s{depth}"] and len(judge.calls) == depth + 2
    assert [step.calls for step in run.steps.values()] == [1] * depth + [2] * (31 - depth)


@pytest.mark.parametrize(("score", "is_evidence"), [(90, True), (10, False), (None, False)])
async def test_a_claim_is_evidence_only_once_it_has_passed_grounded(score, is_evidence):
    async def judge(case, check):
        if case.text != LIE:
            return grounding(case, check)
        await asyncio.sleep(0.05)  # the widget starts early, and is judged first
        return score

    chain = three_steps(lambda fetch: LIE, [Allow()], judge=judge, checks=[Grounded()], on_fail=[Allow()])
    assert bool((await chain.arun()).steps["widget"].verdict) == is_evidence


def test_the_runs_arguments_are_sources_and_a_pass_takes_one_call():
    chain = Chain(judge := FakeJudge(grounding))
    chain.step(lambda article, feedback: article, name="summary")
    chain.step(lambda summary: summary, name="widget", checks=[Grounded()])
    assert chain.run(article=LIE).output == LIE and len(judge.calls) == 1


def test_other_checks_see_the_claim_and_sources_are_masked():
    seen = {}

    def judge(case, check):
        seen[check.kind] = case.passages
        return 90

    chain = Chain(FakeJudge(judge))
    chain.step(lambda: "Write to dana.levi@gmail.com.", name="fetch")
    chain.step(lambda fetch: "Write to her.", name="summary")
    chain.step(lambda summary: summary, name="widget", checks=[Grounded(), "It is short", NoPII()])
    chain.run()
    assert seen == {"grounded": ("Write to [EMAIL_1].",), "criterion": ("Write to her.",)}


@pytest.mark.parametrize("on_fail", [[], [Rewind(1)], [Retry(1)]])
@pytest.mark.parametrize("pure", [False, True])
def test_a_step_that_fetches_facts_is_told_to_say_so(on_fail, pure):
    with pytest.raises(Rejected, match="If summary fetches facts, mark it source=True"):
        three_steps(lambda fetch: LIE, on_fail, pure=pure).run()


@pytest.mark.parametrize("action", [Rewind(1), Restart(1)])
def test_going_back_says_why_it_gave_way(action):
    chain = three_steps(lambda fetch, feedback: LIE, [action, Fallback("Sorry.")], entries=(entries := []))
    run = chain.run()
    (note,) = run.notes
    assert "summary could not be repeated" in note and note in str(run) and LIE not in note
    assert (run.blamed, entries[-1].action) == ([], "fallback") and note in entries[-1].blame


def test_with_no_pure_step_no_search_is_paid_for_and_each_claim_is_named():
    chain = Chain(judge := FakeJudge(grounding))
    chain.step(lambda: Case(LIE, context=ARTICLE), name="summary")
    chain.step(lambda summary: summary, name="widget", checks=[Grounded()], on_fail=[Rewind(1)])
    with pytest.raises(Rejected, match="summary and widget could not be repeated"):
        chain.run()
    assert len(judge.calls) == 1


def test_a_last_step_that_raises_is_on_record():
    chain = Chain(record=SimpleNamespace(write=(entries := []).append))
    chain.step(lambda: ARTICLE, name="fetch")
    chain.step(lambda fetch: 1 / 0, name="widget")
    with pytest.raises(ZeroDivisionError):
        chain.run()
    assert [(e.step, e.ending, e.error) for e in entries][-1] == ("widget", "error", "ZeroDivisionError")


def test_feedback_is_none_outside_a_step():
    assert remand.feedback() is None


@pytest.mark.parametrize(
    ("steps", "step"),
    [
        ([], None),
        ([("fetch", LIE), ("summary", f"So: {LIE}")], None),
        ([("fetch", ARTICLE), ("summary", LIE), ("widget", f"Today: {LIE}")], "summary"),
        ([("fetch", ARTICLE), ("summary", "Trains."), ("widget", AIMessage(LIE))], "widget"),
        ([("fetch", ARTICLE), ("search", Case(LIE, context=LIE)), ("widget", f"Today: {LIE}")], None),
    ],
)
def test_blame_names_the_earliest_unsupported_step(steps, step):
    chain = Chain(FakeJudge(grounding))
    found = chain.blame(steps)
    assert found.step == step == asyncio.run(chain.ablame(iter(steps))).step
    assert (found.reason == "Nothing supports it.") == bool(step)


def test_blame_raises_if_a_step_cannot_be_judged():
    chain = Chain(FakeJudge(lambda case, check: 10 if case.text == LIE else None))
    with pytest.raises(JudgeError, match="summary could not be judged"):
        chain.blame([("fetch", ARTICLE), ("summary", "Trains."), ("widget", LIE)])
    with pytest.raises(CaseError, match="pairs"):
        chain.blame([ARTICLE, LIE])
