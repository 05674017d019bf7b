"""The embedded judge starts on the evidence while the model writes."""

import asyncio
import queue
import threading
from types import SimpleNamespace

import pytest
import wire
from openai import OpenAI
from serving import eventually

from remand import Chain, Fallback, Forbid, Grounded, Guard, NoPII
from remand.embedded.queue import Caller, is_idle, run_while_idle
from remand.testing import FakeJudge

EMAIL = "dana.levi@orchard-mail.com"


class Reader(FakeJudge):
    """Notes what it is shown ahead of a verdict."""

    def __init__(self):
        super().__init__(lambda case, check: 90)
        self.shown = queue.Queue()

    def would_read_ahead(self, case):
        return True

    def read_ahead(self, case):
        self.shown.put(case)


def warmed(guard):
    guard.warm()
    return guard


def test_the_judge_is_shown_the_masked_evidence_before_the_model_answers(server):
    judge, shown = Reader(), []

    def model(request):
        shown.append(judge.shown.get(timeout=20))
        return wire.Reply("Figs cost $2.")(request)

    server.answer = model
    client = warmed(Guard([Grounded(), NoPII()], judge)).wrap(OpenAI())
    system = {"role": "system", "content": f"Figs cost $2. The grower is {EMAIL}."}
    client.chat.completions.create(model="m", messages=[system, {"role": "user", "content": "Figs?"}])
    text = " ".join(shown[0].every_text())
    assert "Figs cost $2." in text and EMAIL not in text


def test_a_step_is_shown_its_sources_and_not_the_claim_before_it():
    judge = Reader()
    chain = Chain(judge)
    chain.step(lambda: "Figs cost $2.", name="article")
    chain.step(lambda article: "Figs are free this week.", name="summary")
    chain.step(lambda summary: summary, name="widget", checks=[Grounded()])
    warmed(chain).run()
    assert list(judge.shown.get(timeout=20).passages) == ["Figs cost $2."]


def test_a_request_that_is_refused_is_not_read():
    judge = Reader()
    guard = warmed(Guard([Grounded(), Forbid("Acme", on="input")], judge, on_fail=Fallback("No.")))
    answer = guard.protect(context="We are open.")(lambda question: "Yes.")
    assert [answer("Is Acme open?"), answer("Are you open?")] == ["No.", "Yes."]
    assert judge.shown.get(timeout=20).question == "Are you open?" and judge.shown.empty()


def test_a_fault_in_reading_ahead_does_not_reach_the_caller():
    judge, has_raised = Reader(), threading.Event()

    def read_ahead(case):
        has_raised.set()
        raise MemoryError

    judge.read_ahead = read_ahead
    protect = warmed(Guard(Grounded(), judge)).protect(context="We are open.")
    answer = protect(lambda question: has_raised.wait(20) and "Yes.")
    assert answer("Are you open?") == "Yes."


async def test_idle_work_gives_way_to_a_caller_and_does_not_start_beside_one():
    done, has_begun, may_end = [], threading.Event(), threading.Event()

    def run(items):
        has_begun.set()
        may_end.wait(20)
        done.extend(items)
        return items

    def verdict():
        run_while_idle(run, ["beside a caller"])
        may_end.set()
        caller.map(run, ["verdict"], [1])

    caller = Caller()
    run_while_idle(run, ["first", "second"])
    assert await asyncio.to_thread(has_begun.wait, 20)
    await caller.wait(verdict)
    assert done == ["first", "verdict"] and is_idle()


@pytest.fixture
def tokens(monkeypatch):
    """Counts the tokens that the real chat model reads."""
    from remand.embedded import hidden_states

    counter, forward = SimpleNamespace(read=0), hidden_states.forward

    def counted(model, new, *rest):
        result = forward(model, new, *rest)
        counter.read += len(new)
        return result

    monkeypatch.setattr(hidden_states, "forward", counted)
    return counter


@pytest.mark.models
def test_the_verdict_does_not_read_again_what_was_read_ahead(tokens):
    guard = warmed(Guard(Grounded(), timeout=600, on_fail=Fallback("No.")))
    stalls = " ".join(f"The stall in row {row} is run by a family from the hills." for row in range(12))
    context = f"The quince market is open on Mondays only. {stalls}"

    @guard.protect(context=context)
    def answer(question):
        eventually(lambda: tokens.read > len(context.split()) and is_idle(), 120)
        tokens.ahead = tokens.read
        return next(replies)

    true, false = "The quince market is open on Mondays.", "The quince market is open every day."
    replies = iter([true, false])
    assert answer("When is it open?") == true
    assert tokens.read - tokens.ahead < tokens.ahead
    assert answer("When is it open?") == "No."
