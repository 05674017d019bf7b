"""A headline never says what the rows beneath it contradict."""

import json
import re

import command
import pytest
from labelled import by_number, number_guard, rows, write_jsonl
from loopback import JUDGES, scores

from remand import Criterion, Forbid, Guard, JudgeError, NoPII
from remand.batch import judge_file
from remand.testing import FakeJudge
from remand.tuning import compare, evaluate, write_report
from remand.tuning.batch_report import write_batch_report
from remand.tuning.tables import summary


def text_of(path):
    return " ".join(re.sub("<[^>]+>", " ", path.read_text().partition("</style>")[2]).split())


def failing_on(is_lost):
    async def judge(case, check):
        if is_lost(int(case.text.partition("#")[2])):
            raise JudgeError("outage", "It is down.")
        return await by_number(case, check)

    return Guard("Fine", FakeJudge(judge))


def test_a_judge_that_refuses_bad_rows_is_not_better_for_it():
    labelled = rows(good=[90] * 200, bad=[90] * 100 + [10] * 100)

    async def refusing(case, check):
        is_refused = 200 <= int(case.text.partition("#")[2]) < 254
        if is_refused:
            raise JudgeError("unreadable", "It refused.")
        return await by_number(case, check)

    plain, shy = (evaluate(guard, labelled) for guard in (number_guard(), Guard("Fine", FakeJudge(refusing))))
    assert shy.difference(plain) is None
    assert (
        "could not be compared: with fake, 54 of the 200 rows labelled fail got no"
        in summary([plain, shy])[0]
    )


def test_a_judge_with_outages_is_compared_where_both_answered():
    labelled = rows(good=[90] * 200, bad=[10] * 200)
    plain, flaky = (
        evaluate(guard, labelled) for guard in (number_guard(), failing_on(lambda n: n % 13 == 0))
    )
    assert flaky.false_blocks == 16 and flaky.difference(plain).value == 0
    assert summary([plain, flaky])[0].endswith("do equally well, on the 369 rows that both answered.")


def judged(path, guard, records):
    judge_file(guard, records, path)
    return path


@pytest.mark.parametrize("change", ["judge", "threshold"])
def test_files_that_were_not_judged_alike_are_not_compared(tmp_path, change):
    records = [{"id": n, "output": f"{40 + n} reply"} for n in range(60)]
    strict = FakeJudge(lambda case, check: (0, "No."))
    strict.name = "strict"
    other = Guard("Fine", strict) if change == "judge" else number_guard(threshold=1)
    judged(tmp_path / "a.jsonl", number_guard(), records)
    judged(tmp_path / "b.jsonl", other, records)
    done = command.run(tmp_path, "compare", "a.jsonl", "b.jsonl")
    assert done.returncode == 3
    assert done.stdout.startswith("b.jsonl and a.jsonl were not judged alike")


def test_new_rows_that_fail_are_in_the_headline(tmp_path):
    old = [{"id": f"old{n}", "output": "90 fine"} for n in range(40)]
    new = [{"id": f"new{n}", "output": "10 bad"} for n in range(40)]
    a = judged(tmp_path / "a.jsonl", number_guard(), old)
    worse = compare(a, judged(tmp_path / "b.jsonl", number_guard(), old + new))
    assert worse.verdict == "worse" and "50.0% of its rows pass, against 100.0%" in worse.summary
    unclear = compare(a, judged(tmp_path / "c.jsonl", number_guard(), old + new[:2]))
    assert unclear.verdict == "unclear" and unclear.summary.endswith("has 2 more rows; 0 of them pass.")


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_every_check_counts_every_turn(tmp_path, suffix):
    def talk(n, *replies):
        turns = [
            ({"role": "user", "content": "Hi"}, {"role": "assistant", "content": text}) for text in replies
        ]
        return {"id": n, "messages": [message for turn in turns for message in turn]}

    guard = Guard([Forbid("apples", name="first"), Forbid("pears", name="second")])
    talks = [talk(n, "Some apples." if n < 2 else "Hello.", "Fine.", "Some pears.") for n in range(3)]
    path = judged(tmp_path / f"a.{suffix}", guard, talks)
    assert compare(path, path).a.checks == pytest.approx({"first": 1 / 3, "second": 0})
    write_batch_report(guard, path, tmp_path / "r.html")
    assert "The check that failed most often is second, in 3 rows." in text_of(tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text().count("Some <mark>pears</mark>.") == 3


def test_a_miss_shows_the_check_that_was_labelled():
    guard = Guard(
        [NoPII(), Criterion("Fine", name="polite"), Criterion("Short", name="short")],
        FakeJudge(lambda case, check: (100 if check.name == "polite" else 80, f"It is {check.name}.")),
    )
    [quote] = evaluate(guard, [{"output": "Go away.", "label.polite": "fail"}]).quotes(5)
    assert (quote.check, quote.score, quote.justification) == ("polite", 100, "It is polite.")


def test_a_report_asks_the_judge_why_it_passed_a_miss(tmp_path, server):
    server.answer = lambda request: scores(request, 90, "It sounds kind.")
    write_jsonl(tmp_path / "rows.jsonl", rows(good=["Hello"], bad=["Go away"]))
    command.run(
        tmp_path, "eval", "rows.jsonl", "-c", "Polite", "--judge", JUDGES["openai"], "--report", "r.html"
    )
    assert "It sounds kind." in text_of(tmp_path / "r.html") and len(server.requests) == 3


def test_the_curve_names_the_best_threshold(tmp_path):
    write_report(evaluate(number_guard(), rows(good=[84, 90, 99], bad=[75, 80, 83])), tmp_path / "r.html")
    page = text_of(tmp_path / "r.html")
    assert (
        "does best at the threshold 84: it would let through 0.0% of the bad replies, and block 0.0%" in page
    )
    assert "remand calibrate" in page
    write_report(evaluate(number_guard(), rows(good=[84, 90], bad=[5, 60])), tmp_path / "r.html")
    assert "does best" not in text_of(tmp_path / "r.html")


def test_wrong_rows_are_spread_over_the_checks():
    labelled = rows(good=[*["90 apples"] * 20, 60, 65], bad=[10])
    checks = [quote.check for quote in evaluate(number_guard(Forbid("apples")), labelled).quotes(4)]
    assert checks == ["forbid", "criterion", "forbid", "criterion"]


def test_a_row_is_easy_to_find_and_its_fault_is_in_view(tmp_path):
    long_reply = "Fine.\n" * 199 + "Some apples."
    (tmp_path / "rows.csv").write_text(f'Replies of May,\n,\nid,output\nT-1,Hello\nT-2,"{long_reply}"\n')
    (tmp_path / "p.yaml").write_text("checks:\n  - forbid: apples")
    command.run(tmp_path, "batch", "rows.csv", "--policy", "p.yaml", "-o", "out.jsonl", "--report", "r.html")
    assert "Row 5 (id T-2) : judged fail 0 by forbid line 200 apples output" in text_of(tmp_path / "r.html")


@pytest.mark.parametrize(
    ("name", "gate"),
    [
        ("batch", "pass_rate=0.99"),
        ("batch", "pass_rate.calls=0.99"),
        ("eval", "rows=1"),
        ("eval", "calls.rows=1"),
    ],
)
def test_a_check_that_read_nothing_is_reported_and_fails_its_gates(tmp_path, name, gate):
    write_jsonl(tmp_path / "rows.jsonl", rows(good=["Hello"], bad=["refund"]))
    policy = {"checks": [{"forbid": "refund", "on": "tools", "name": "calls"}]}
    if "calls" in gate:
        policy["checks"].append("no_pii")
    (tmp_path / "p.json").write_text(json.dumps(policy))
    output = ["-o", "out.jsonl"] if name == "batch" else []
    done = command.run(tmp_path, name, "rows.jsonl", "--policy", "p.json", "--min", gate, *output)
    assert done.returncode == 1 and "calls read nothing in any row" in done.stdout + done.stderr


def test_blocks_are_grouped_by_what_is_at_fault(tmp_path):
    def promises(case, check):
        return (90, "Fine.") if case.text == "Hello." else (10, f"It says {case.text}")

    refunds = [f"Your refund of ${n} will reach your card." for n in range(4)]
    parcels = [f"The parcel number {n} arrives tomorrow." for n in range(2)]
    guard = Guard("No promises", FakeJudge(promises))
    path = judged(tmp_path / "out.jsonl", guard, [*parcels, *refunds, "Hello.", "Go away!"])
    write_batch_report(guard, path, tmp_path / "r.html")
    table = text_of(tmp_path / "r.html").partition("Blocks by cause")[2]
    assert re.search(
        r"your card\. criterion 4 57\.1% .* tomorrow\. criterion 2 28\.6% Others.* 1 14\.3%", table
    )
