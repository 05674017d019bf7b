"""It takes several requests to open a circuit breaker for everyone."""

import pytest
from loopback import JUDGES, error, scores

from remand import Allow, Guard, NoInjection, Rejected, Retry
from remand.providers import breaker, retries

GPT = JUDGES["openai"]
BROKEN = error(500, "boom", "server_error", x_should_retry="false")


@pytest.fixture(autouse=True)
def fails_on_poison(server, monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0,))
    monkeypatch.setattr(breaker, "PROBE_EVERY", 600)
    server.answer = lambda request: BROKEN if "Poison" in request.user else scores(request, 0)


def filters(count=5):
    assert Guard(NoInjection(), GPT).filter([f"Poison {n}" for n in range(count)]) == []


def retries_often():
    replies = (f"Poison {n}" for n in range(99))
    with pytest.raises(Rejected):
        Guard("Polite", GPT, on_fail=Retry(6)).protect(lambda feedback=None: next(replies))()


def screens_a_history():
    history = [{"role": "user", "content": f"Poison {n}"} for n in range(6)]
    answer = Guard(NoInjection(), GPT).protect(history=lambda question, history: history)(
        lambda question, history: ""
    )
    with pytest.raises(Rejected):
        answer("Poison", history)


@pytest.mark.parametrize("one_request", [filters, retries_often, screens_a_history])
def test_one_request_leaves_it_closed_for_other_guards(one_request):
    one_request()
    lenient = Guard("Polite", GPT, on_fail=Allow(when=lambda verdict: verdict.cause == "outage"))
    with pytest.raises(Rejected):
        lenient.protect(lambda: "You idiot.")()


def test_five_requests_open_it():
    for _ in range(5):
        filters(2)
    assert Guard("Polite", GPT).check("Figs").findings[0].fault == "circuit_open"


def test_a_long_request_stops_asking_and_opens_it_for_nobody_else(server):
    filters(200)
    assert len(server.requests) < 40
    assert Guard("Polite", GPT).check("You idiot.").outcome == "fail"
