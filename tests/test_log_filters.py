"""Finding and counting verdicts by policy, tag and time, on SQLite and on PostgreSQL."""

import random
import time
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from logs import api, entry, fill, guard_on, label
from serving import new_database, sql

import remand
from remand import Case, Forbid, Guard
from remand.records import totals
from remand.records.database import Database
from remand.records.log import read_log
from remand.records.pruning import prune

HOUR, DAY = 3600, 86400
SPANS = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 30 * DAY}


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    with new_database(request.param, tmp_path) as url:
        yield url


@pytest.fixture
def get(url):
    with api(url) as get:
        yield get


def iso(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat()


def ids(page):
    return [verdict["id"] for verdict in page["verdicts"]]


def traffic(pick, count, now):
    """In no order of time, and never within minutes of where a span begins."""
    ages = [(0, 0.8 * HOUR), (1.1 * HOUR, 23.8 * HOUR), (24.1 * HOUR, 6.9 * DAY), (7.1 * DAY, 29 * DAY)]
    return [
        entry(
            score=pick.choice([None, 10, 75, 95, 95]),
            check=pick.choice(["polite", "grounded"]),
            cost=pick.random(),
            tags={"tenant": pick.choice(["acme", "acme", "acme:eu", "ü b"]), "user": str(pick.randrange(40))},
            policy_name=pick.choice(["shop", "shop", "bank"]),
            time=now - pick.uniform(*pick.choice(ages)),
        )
        for _ in range(count)
    ]


def test_the_list_and_the_charts_agree_with_the_verdicts_under_any_filter(url, get, monkeypatch):
    monkeypatch.setattr(totals, "BLOCK", 25)
    monkeypatch.setattr(totals, "SAMPLE_ONE_IN", 1)
    pick, now = random.Random(0), time.time()
    entries = [each for _ in range(20) for each in fill(url, traffic(pick, 9, now))]
    assert any(" " in terms for (terms,) in sql(url, "SELECT terms FROM remand_filters"))  # a combination's
    some_tags = [
        [],
        ["tenant:acme"],
        ["tenant:acme:eu"],
        ["tenant:ü b"],
        ["user:7"],
        ["tenant:acme", "user:3"],
    ]

    def agree(entries, policy, tags, start, end, /, **window):
        wanted = [
            each
            for each in entries
            if policy in (None, each.policy_name)
            and set(tags) <= {f"{key}:{value}" for key, value in each.verdict.tags.items()}
            and start <= each.time < end
        ]
        scope = {"policy": policy, "tag": tags, **window}
        assert ids(get("verdicts", limit=200, **scope)) == [each.verdict.id for each in reversed(wanted)]
        stats = get("stats", time_zone="Asia/Kathmandu", **scope)
        for point in stats["series"]:
            within = [e.verdict for e in wanted if point["time"] <= e.time < point["time"] + stats["step"]]
            outcomes = Counter(verdict.outcome for verdict in within)
            assert [point[name] for name in totals.OUTCOMES] == [outcomes[name] for name in totals.OUTCOMES]
        assert sum(stats[outcome] for outcome in totals.OUTCOMES) == len(wanted)
        assert stats["cost_usd"] == pytest.approx(sum(each.verdict.usage.cost_usd for each in wanted))
        failed = Counter(e.verdict.findings[0].check for e in wanted if e.verdict.outcome == "fail")
        assert {check["check"]: check["fail"] for check in stats["checks"] if check["fail"]} == failed

    for tags in some_tags:
        for policy in (None, "shop"):
            span = pick.choice(list(SPANS))
            agree(entries, policy, tags, now - SPANS[span], now, span=span)
            start, end = sorted(each.time - 0.001 for each in pick.sample(entries, 2))
            agree(entries, policy, tags, start, end, start=iso(start), end=iso(end))
    prune(Database(url), datetime.fromtimestamp(now - 3 * DAY, UTC))
    left = [each for each in entries if each.time >= now - 3 * DAY]
    agree(left, None, ["tenant:acme"], now - 30 * DAY, now, span="month")


def test_a_span_covers_the_whole_of_its_time_and_no_more(url, get):
    now = time.time()
    fill(url, [entry(time=now - hours * HOUR) for hours in (0, 0.95, 1.01, 23.9, 24.01)])
    assert [get("stats", span=span)["pass"] for span in ("hour", "day", "week")] == [2, 4, 5]


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "Europe/Berlin", "America/Santiago"])
def test_days_begin_at_the_viewers_midnight_also_across_a_change_of_clocks(url, get, zone):
    local = ZoneInfo(zone)
    days = [datetime(2026, month, 15, tzinfo=local) for month in (9, 10, 11)]
    fill(url, [entry(time=day.timestamp() + seconds) for day in days for seconds in (-1, 0, 60)])
    series = get("stats", start="2026-08-25", end="2026-11-20", time_zone=zone)["series"]
    counts = {
        datetime.fromtimestamp(point["time"], local): point["pass"] for point in series if point["pass"]
    }
    assert counts == {**dict.fromkeys(days, 2), **{day.replace(day=14): 1 for day in days}}


def test_a_cost_that_is_not_known_is_not_zero(url, get):
    fill(url, [entry(cost=None), entry(cost=0.0)])
    assert (get("stats")["cost_usd"], get("stats")["unpriced"]) == (None, 1)
    fill(url, [entry(cost=0.25)])
    assert get("stats")["cost_usd"] == 0.25


def test_filters_apply_to_an_id_too_and_old_checks_are_offered(url, get):
    run = "ab" * 16
    passed, failed = fill(url, [entry(score=score, run=run, tags={"tenant": "acme"}) for score in (90, 10)])
    fill(url, [entry(check="retired", policy_name="old", time=time.time() - 200 * DAY)])
    assert ids(get("verdicts", q=run)) == [failed.verdict.id, passed.verdict.id]
    assert ids(get("verdicts", q=run, outcome="pass", tag="tenant:acme")) == [passed.verdict.id]
    assert ids(get("verdicts", q=passed.verdict.id, tag="tenant:other")) == []
    assert get("filters") == {"policies": ["old"], "checks": ["polite", "retired"], "empty": False}


def test_a_parameter_that_is_unknown_or_malformed_is_refused(tmp_path):
    mistakes = [
        {"since": "2026-01-01"},
        {"tags": "tenant:acme"},
        {"tag": "acme"},
        {"start": "yesterday"},
        {"start": "0001-01-01"},
        {"start": "2026-01-01", "span": "day"},
        {"start": "2026-01-02", "end": "2026-01-01"},
        {"time_zone": "../etc/passwd"},
        {"time_zone": "Asia"},
    ]
    with api(f"{tmp_path}/log.db") as get:
        for path in ("verdicts", "stats", "shadows", "conversations/c7", "filters", "runs/1", "verdicts/1"):
            for mistake in mistakes:
                get(path, 422, **mistake)
        assert "key:value" in get("stats", 422, tag="acme")["error"]["message"]
        assert get("stats", start="2999-01-01")["pass"] == get("stats", start="1971-01-01")["pass"] == 0


def test_a_shadow_is_paired_with_its_live_verdict_and_is_never_traffic(url, get):
    guard = Guard(Forbid("old"), record=url, name="live", shadow=Guard(Forbid("new"), name="next"))
    texts = {"fine": "acme", "new": "acme", "new again": "other", "old": "acme", "old and new": "other"}
    live = {text: guard.check(text, tags={"tenant": tenant}).id for text, tenant in texts.items()}
    assert guard.flush(30)
    assert sorted(ids(get("verdicts"))) == sorted(row["id"] for row in read_log(url)) == sorted(live.values())
    assert (get("stats")["pass"], get("stats", tag="tenant:acme")["fail"]) == (3, 1)
    assert ids(get("verdicts", q="again")) == [live["new again"]]
    assert get("filters")["policies"] == ["live"]
    counts = {"pairs": 5, "live_blocks": 2, "shadow_blocks": 3, "would_block": 2, "would_allow": 1}
    [figures] = get("shadows")["shadows"]
    assert figures.items() >= {"policy": "live", "shadow": "next", "shadow_undecided": 0, **counts}.items()
    assert get("shadows", tag="tenant:acme")["shadows"][0]["would_block"] == 1
    first = get("shadows/would_block", limit=1)
    second = get("shadows/would_block", before=first["next"])
    assert ids(first) + ids(second) == [live["new again"], live["new"]]
    assert ids(get("shadows/would_allow", policy="live")) == [live["old"]]
    assert get(f"verdicts/{live['new']}")["shadow"]["outcome"] == "fail"


def test_a_conversation_is_found_by_its_id_with_its_calls_and_results(url, get):
    guard = guard_on(url)
    call = {"id": "1", "name": "refund", "arguments": {"amount": 40}}
    history = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "No"},
    ]
    with remand.tags(conversation="2026/c 7", tenant="acme"):
        guard.check("", input="Refund me", tool_calls=[call])
        guard.check("Sorry", input="Refund me", history=history, instructions="Be kind", context="A policy")
    guard.check("Another's", tags={"conversation": "2026/c 7", "tenant": "other"})
    assert guard.flush(30)
    first, second = get("conversations/2026%2Fc%207", tag="tenant:acme")["verdicts"]
    assert (first["tool_calls"], first["tags"]["tenant"]) == ([call], "acme")
    assert [(result["name"], result["content"]) for result in second["tool_results"]] == [("refund", "No")]
    assert [each["tool_calls"] for each in get("verdicts", tag="tenant:acme")["verdicts"]] == [[], [call]]
    row = list(read_log(url))[1]
    assert row["context"] == get(f"verdicts/{row['id']}")["context"] == ["Be kind", "No", "A policy"]
    again = Case(**{name: row[name] for name in ("context", "history", "instructions")})
    assert (again.passages, row["group"]) == (("Be kind", "No", "A policy"), "2026/c 7")


def test_labels_are_weighted_to_the_traffic_also_after_pruning(url):
    old = time.time() - 40 * DAY
    scores = [10] * 4 + [75] * 6 + [95] * 30
    entries = fill(url, [entry(score=score, time=old) for score in scores])
    guard = guard_on(url)
    for index in (0, 1, 4, 5, 10, 11):
        label(guard, entries[index].verdict, "fail")

    def weights():
        return [row["sample_weight"] for row in read_log(url) if row["label"]]

    assert weights() == [2, 2, 3, 3, 15, 15]
    prune(Database(url), datetime.now(UTC))
    assert weights() == [2, 2, 9, 9, 9, 9]  # the totals know the outcomes, but no longer the scores
