"""The log's timelines, shadows and counts, all read from the record of each request."""

import contextlib
import time
from datetime import UTC, datetime

import pytest
from logs import api, entry, fill
from serving import new_database, sql

from remand import Allow, Case, Fallback, Forbid, Guard, NoPII, Redact, Rejected, Require, Retry, tags
from remand.records.database import Database
from remand.records.pruning import prune
from remand.testing import FakeJudge


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    with new_database(request.param, tmp_path) as url:
        yield url


@pytest.fixture
def get(url):
    with api(url) as get:
        yield get


def ask(guard, question, *replies):
    """One request, whose model gives these replies in turn."""
    attempts = iter(replies)
    with contextlib.suppress(Rejected):
        guard.protect(lambda question: next(attempts))(question)
    assert guard.flush(30)


def test_requests_are_numbered_from_the_start_for_each_tenant_and_paged_whole(url, get):
    now, entries = time.time(), []
    for number in range(1, 231):
        for tenant in ("north", "south")[: 2 if number <= 3 else 1]:
            shared = {"tags": {"conversation": "c7", "tenant": tenant}, "started": now - 999 + number}
            attempts = [entry(f"{number}", 10, action="retry", request=f"{tenant}{number}", **shared)]
            attempts.append(entry(f"{number}", ending="repaired", request=f"{tenant}{number}", **shared))
            entries[:0] = attempts  # the first to begin is the last to be written
    fill(url, entries)
    seen, before = [], None
    while page := get("conversations/c7", limit=151, before=before):
        assert len(page["verdicts"]) % 2 == 0
        seen[:0] = page["verdicts"]
        if not (before := page["next"]):
            break
    assert all(verdict["output"] == str(verdict["number"]) for verdict in seen) and len(seen) == len(entries)
    assert [each["number"] for each in seen if each["tags"]["tenant"] == "north"][::2] == list(range(1, 231))
    assert len(get("conversations/c7", tag="tenant:south")["verdicts"]) == 6


def test_the_rows_of_an_older_log_are_joined_only_under_the_same_question(url, get):
    rows = [("A?", "retry"), ("B?", "retry"), ("B?", None), ("B?", None)]
    fill(url, [entry(Case("x", asked), action=action, tags={"conversation": "c"}) for asked, action in rows])
    assert [verdict["number"] for verdict in get("conversations/c")["verdicts"]] == [1, 2, 2, 3]


def test_a_run_stays_whole_across_a_retry_another_process_and_a_changing_tag(url, get):
    def call(id, amount):
        return {"id": id, "name": "refund", "arguments": {"amount": amount}}

    def new_guard():
        return Guard(Forbid("9000", on="tools"), on_fail=Retry(1), record=url)

    history = [{"role": "assistant", "tool_calls": [call("b", 20)]}, {"role": "tool", "content": "Done"}]
    with tags(trace="1"):
        ask(new_guard(), "Refund", *(Case("", tool_calls=[call(*each)]) for each in [("a", 9000), ("b", 20)]))
    with tags(trace="2"):
        guard = new_guard()
        messages = [{"role": "user", "content": "Refund"}, *history, {"role": "assistant", "content": "OK"}]
        ask(guard, "Refund", Case.from_messages(messages))
    [(run,)] = sql(url, "SELECT DISTINCT run FROM remand_verdicts")
    assert [(each["turn"], each["number"]) for each in get(f"runs/{run}")["verdicts"]] == [
        (1, 1),
        (1, 1),
        (2, 2),
    ]


STRICT = Forbid("bad", on=["input", "output"])
BAD_THEN_GOOD = ("Hi", "A bad one", "A good one")


@pytest.mark.parametrize(
    ("live", "shadow", "request_", "counts"),
    [
        ((STRICT, None), (Forbid("bad"), None), ("A bad input", "Hello"), "live_blocks would_allow"),
        (
            (Forbid("bad"), Retry(1)),
            (STRICT, Retry(1)),
            ("A bad input", "Hello"),
            "shadow_repairs would_change",
        ),
        ((STRICT, Allow()), (STRICT, None), BAD_THEN_GOOD, "shadow_blocks would_block"),
        ((STRICT, Redact()), (STRICT, Redact()), BAD_THEN_GOOD, "live_repairs shadow_repairs"),
        ((STRICT, Redact()), (STRICT, Redact()), ("A bad input", "Hello"), "live_repairs shadow_repairs"),
        (
            (STRICT, Retry(1)),
            (STRICT, Fallback("No")),
            BAD_THEN_GOOD,
            "live_repairs shadow_blocks would_block",
        ),
        ((STRICT, Retry(1)), (Forbid("other"), None), BAD_THEN_GOOD, "live_repairs would_change"),
        ((STRICT, Retry(1)), (STRICT, Retry(1)), ("Hi", "bad", "bad"), "live_blocks shadow_blocks"),
        (
            (STRICT, Retry(1)),
            (STRICT, Retry(2)),
            ("Hi", "bad", "bad"),
            "live_blocks shadow_repairs would_change",
        ),
        ((STRICT, None), (STRICT, Allow()), BAD_THEN_GOOD, "live_blocks would_allow"),
    ],
)
def test_a_shadow_is_compared_by_what_each_would_deliver(live, shadow, request_, counts, tmp_path):
    url = f"sqlite:///{tmp_path}/log.db"
    guard = Guard(live[0], on_fail=live[1], record=url, shadow=Guard(shadow[0], on_fail=shadow[1]))
    ask(guard, "Hi", "Hello")
    ask(guard, *request_)
    with api(url) as get:
        [figures] = get("shadows")["shadows"]
        assert figures["pairs"] == 2
        assert {name for name, count in figures.items() if count == 1} == set(counts.split())
        for change in ("would_block", "would_allow", "would_change"):
            assert len(get(f"shadows/{change}")["verdicts"]) == figures[change]


def test_an_edited_shadow_is_counted_apart(url, get):
    for pattern in ("loan", "debt"):
        guard = Guard(NoPII(), record=url, name="live", shadow=Guard(Forbid(pattern), name="next"))
        ask(guard, "Hi", "A loan")
    edited, first = get("shadows")["shadows"]
    assert [(each["pairs"], each["would_block"]) for each in (first, edited)] == [(1, 1), (1, 0)]
    assert get("shadows/would_block", shadow_version=edited["shadow_version"])["total"] == 0


def test_each_figure_of_the_overview_is_the_length_of_its_list(url, get):
    for words, score in [("It is polite", 10), ("It is polite", 20), ("It is short", 10)]:
        guard = Guard(words, FakeJudge(lambda case, check, score=score: score), record=url, name=words)
        ask(guard, "Hi", "Hello")
    others = [entry(score=score) for score in (None, 10, 90)]
    fill(url, [*others, entry(score=10, ending="waiting")])
    with pytest.raises(ZeroDivisionError):
        guard.protect(lambda question: 1 / 0)("Hi")
    assert guard.flush(30)
    stats = get("stats")
    listed = [
        (check.get("criterion"), check["fail"] + check["undecided"])
        for check in stats["checks"]
        if get("verdicts", check=check["check"], wording=check.get("wording"))["total"]
        == check["fail"] + check["undecided"]
    ]
    assert listed == [("It is polite", 2), (None, 2), ("It is short", 1)]
    for outcome in ("pass", "fail", "undecided"):
        assert get("verdicts", outcome=outcome, limit=1)["total"] == stats[outcome]
    assert (get("verdicts", outcome="any", limit=1)["total"], get("verdicts", limit=1)["total"]) == (6, 8)
    assert all(get("verdicts", ending=ending)["total"] == n for ending, n in stats["endings"].items())
    causes = [(each["check"], each["criterion"], len(each["ids"])) for each in get("causes")["causes"]]
    assert sorted(causes, key=str) == [
        ("criterion", "It is polite", 2),
        ("criterion", "It is short", 1),
        ("polite", None, 1),
    ]


def test_the_overview_says_when_it_counts_pruned_verdicts(url, get):
    fill(url, [entry(time=time.time() - 3 * 86400), entry()])
    assert get("stats", span="week")["pruned_before"] is None
    prune(Database(url), datetime.fromtimestamp(time.time() - 86400, UTC))
    assert get("stats", span="week")["pruned_before"] and not get("stats", span="day")["pruned_before"]


def test_a_mark_holds_no_piece_of_a_masked_value(url, get):
    guard = Guard([Forbid("pat.lee|loan", on="context"), NoPII(on="input")], record=url)
    verdict = guard.check(
        "OK", input="I am sam.wu@orchard-mail.com", context="A loan: pat.lee@orchard-mail.com"
    )
    assert guard.flush(30)
    marks = [(mark["check"], mark["part"], mark["text"]) for mark in get(f"verdicts/{verdict.id}")["marks"]]
    assert marks == [("forbid", "context", "loan"), ("no_pii", "input", "[EMAIL_1]")]


def test_the_call_that_breaks_a_rule_is_marked_among_its_like(url, get):
    guard = Guard(Require('args.amount <= 100 && tags.plan == "pro"'), record=url)
    calls = [{"name": "refund", "arguments": {"amount": amount}} for amount in (20, 900)]
    verdict = guard.check(Case("", tool_calls=calls), tags={"plan": "pro"})
    assert guard.flush(30)
    assert get(f"verdicts/{verdict.id}")["marks"] == [{"check": "require", "part": "tools", "call": 1}]
