import asyncio
import math
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import JUDGES, scores
from test_cascade import TWO, faulty, hang, says

from remand import Guard, Panel
from remand.testing import FakeJudge


@given(st.lists(st.none() | st.integers(0, 100), min_size=1, max_size=6))
def test_the_median_of_a_majority_decides(votes):
    judges = [says(score, f"j{n}") for n, score in enumerate(votes)]
    verdict = Guard("Polite", Panel(judges)).check("Hi")
    valid = [score for score in votes if score is not None]
    assert verdict.score == (math.floor(statistics.median(valid)) if len(valid) > len(votes) / 2 else None)
    assert verdict.usage.calls == len(votes)


@pytest.mark.parametrize(("low", "expected"), [(40, (65, "No.")), (60, (75, "Yes."))])
def test_the_reason_agrees_with_the_outcome(low, expected):
    finding = (
        Guard("Polite", Panel([says((90, "Yes."), "a"), says((low, "No."), "b")])).check("Hi").findings[0]
    )
    assert (finding.score, finding.justification, finding.judge) == (*expected, "b + a")


def test_each_check_has_its_own_median(server):
    votes = {"bedrock": (10, 80), "openai": (50, 95), "anthropic": (99, 20)}
    server.answer = lambda request: scores(request, lambda name: votes[request.vendor][name == "brief"])
    verdict = Guard(TWO, Panel(list(JUDGES.values()))).check("Hi")
    assert [(f.score, f.judge) for f in verdict.findings] == [(50, JUDGES["openai"]), (80, JUDGES["bedrock"])]
    assert (verdict.usage.calls, verdict.usage.input_tokens) == (6, 600)  # each also says why


async def test_the_judges_work_side_by_side():
    everyone = asyncio.Barrier(3)

    async def meet(case, check):
        await everyone.wait()
        return 80

    assert await Guard("Polite", Panel([FakeJudge(meet)] * 3), timeout=10).acheck("Hi")


def test_one_that_hangs_does_not_sink_the_majority():
    panel = Panel([FakeJudge(hang), says(80, "a"), says(90, "b")])
    assert Guard("Polite", panel, timeout=2).check("Hi").score == 85


def test_an_outage_does_not_hide_another_cause():
    verdict = Guard("Polite", Panel([faulty("outage", "a"), faulty("config", "b"), says(99, "c")])).check(
        "Hi"
    )
    assert verdict.cause == "config"
    assert verdict.justification == "Only 1 of 3 judges gave a valid score. a failed. b failed."
