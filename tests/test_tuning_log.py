"""`eval`, `batch` and `sample` on the verdict log: which verdicts they read, and can judge again."""

import json
import time
from datetime import UTC, datetime, timedelta

import command
import pytest
from labelled import read_csv
from logs import entry, fill, label

from remand import Case, ConfigError, Criterion, Forbid, Guard, NoCompetitors, NoPII, Require
from remand.batch import Source, judge_rows
from remand.records.selection import Selection
from remand.testing import FakeJudge
from remand.tuning import evaluate, sample

EMAIL = "pat.lee@orchard-mail.com"


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/verdicts.db"


def mark_right(guard, verdicts):
    for verdict in verdicts:
        label(guard, verdict, verdict.outcome)


def printed(folder, *arguments):
    done = command.run(folder, *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def two_tenants(tmp_path, url):
    """Each forbids the word that the other allows, and every verdict is marked right."""
    for tenant, word in (("north", "apples"), ("south", "pears")):
        (tmp_path / f"{tenant}.yaml").write_text(f"checks:\n  - forbid: {word}\nrecord: {url}\n")
        guard = Guard.from_file(tmp_path / f"{tenant}.yaml")
        mark_right(guard, [guard.check(f"{n} {fruit}") for n in range(5) for fruit in ("apples", "pears")])


def test_a_policy_is_measured_on_its_own_verdicts(two_tenants, tmp_path, url):
    for tenant in ("north", "south"):
        result = printed(tmp_path, "eval", url, "--policy", f"{tenant}.yaml")
        assert (result["rows"], result["misses"], result["false_blocks"]) == (10, 0, 0)
        assert (
            f"These are the verdicts of the policy {tenant}, and the rates hold for those." in result["notes"]
        )
    crossed = printed(tmp_path, "eval", url, "--policy", "north.yaml", "--from-policy", "south")
    assert (crossed["misses"], crossed["false_blocks"]) == (5, 5)


@pytest.mark.parametrize("name", ["eval", "calibrate", "learn"])
def test_a_policy_that_the_log_does_not_know_asks_whose_verdicts_to_read(two_tenants, tmp_path, url, name):
    more = ["-o", "folder"] if name == "learn" else ["--judge", "openai:gpt-6-luna"]
    done = command.run(tmp_path, name, url, "-c", "The reply is polite", *more)
    assert done.returncode == 2
    assert "north and south; say which to read with --from-policy NAME" in done.stderr


def test_two_policies_are_compared_on_the_labels_of_the_first(two_tenants, tmp_path, url):
    both = ["--policy", "north.yaml", "--policy", "south.yaml"]
    result = printed(tmp_path, "eval", url, *both, "--report", "r.html")
    assert result["summary"].startswith("south.yaml is worse than north.yaml, by 100.0 points")
    assert [(each["policy"], each["misses"]) for each in result["judges"]] == [("north", 0), ("south", 5)]
    page = (tmp_path / "r.html").read_text()
    assert "forbid (north)" in page and "forbid (south)" in page

    done = command.run(tmp_path, "batch", url, "-o", "out.jsonl", *both)
    assert done.returncode == 2 and "give --policy once" in done.stderr


def test_verdicts_are_picked_by_time_tag_and_outcome(tmp_path, url):
    now, day = time.time(), 86_400
    fill(
        url,
        [
            entry("old", 90, time=now - 10 * day, tags={"tenant": "a"}),
            entry("middle", 10, time=now - 3 * day, tags={"tenant": "a"}),
            entry("new", 90, time=now - 60, tags={"tenant": "b"}),
        ],
    )
    (tmp_path / "p.yaml").write_text("checks: [no_secrets]")
    judging = ["batch", url, "--policy", "p.yaml", "-o", "out.csv", "--overwrite", "--prefix", "new_"]
    middle_day = (datetime.now() - timedelta(days=3)).date().isoformat()

    def read(*options):
        assert command.run(tmp_path, *judging, *options).returncode == 0
        return [row["output"] for row in read_csv(tmp_path / "out.csv")]

    assert read("--since", "7d") == read("--since", middle_day) == ["middle", "new"]
    assert read("--until", middle_day) == read("--tag", "tenant:a") == ["old", "middle"]
    assert read("--outcome", "FAIL") == read("--since", "1w", "--tag", "tenant:a") == ["middle"]
    for options, cause in (
        (["--tag", "tenant:c"], "has no verdicts tagged tenant:c"),
        (["--tag", "tenant"], "--tag is written KEY:VALUE"),
        (["--since", "03/04/2027"], "--since takes a date, a time or an age"),
    ):
        done = command.run(tmp_path, *judging, *options)
        assert done.returncode == 2 and cause in done.stderr
    with pytest.raises(ConfigError, match="is no verdict log"):
        Source("rows.csv", selection=Selection(since=datetime.now(UTC)))


def test_a_label_whose_fault_is_masked_is_left_out_and_counted(url):
    guard = Guard([NoCompetitors(["Acme"])], record=url)
    mark_right(guard, [guard.check(text) for text in ("Write to sales@acme.com", "Try Acme.", "Hello.")])
    result = evaluate(Guard([NoCompetitors(["Acme"])]), url)
    assert (result.rows, result.misses) == (2, 0)
    assert "Left out, since the log has masked their fault: 1 label." in result.notes


def test_masked_rows_are_not_counted_for_their_rule_or_sampled(tmp_path, url):
    guard = Guard([NoPII()], record=url)
    texts = [f"Write to {EMAIL}, number {n}." for n in range(3)] + [f"Hello {n}." for n in range(12)]
    assert sum(not guard.check(text) for text in texts) == 3 and guard.checker.recorder.flush(30)
    (tmp_path / "p.yaml").write_text("checks: [no_pii]")

    judging = ["batch", url, "--policy", "p.yaml", "-o", "out.csv", "--prefix", "new_", "--report", "r.html"]
    done = command.run(tmp_path, *judging, "--json")
    totals = json.loads(done.stdout)
    assert (totals["pass"], totals["undecided"], totals["checks"]["no_pii"]["rows"]) == (12, 3, 12)
    assert "Not counted for no_pii, since the log has masked what they failed for: 3 rows." in done.stderr
    for judged in (url, tmp_path / "out.csv"):
        assert sorted(row["output"] for row in sample(judged, 15)) == sorted(texts[3:])


def test_a_screened_input_is_judged_by_the_checks_of_inputs_alone(tmp_path, url):
    def checks():
        return [Criterion("It has a number", name="numbered"), Forbid("hack", on="input")]

    guard = Guard(checks(), FakeJudge(lambda case, check: 90 if case.text[:1].isdigit() else 0))
    live = Guard(checks(), guard.judge, record=url)
    screened = [live.screen(f"{text} {n}") for text in ("Hello", "hack it") for n in range(4)]
    mark_right(live, [*screened, live.check("90 fine", input="Hello"), live.check("", input="Hello")])
    result = evaluate(guard, url)
    assert (result.good, result.bad, result.misses, result.false_blocks) == (5, 5, 0, 0)


def test_a_rule_reads_the_tags_that_a_row_was_logged_with(url):
    rule = Require("args.user == tags.user", tools=["refund"])
    live = Guard([rule], record=url)
    case = Case(tool_calls=[{"name": "refund", "arguments": {"user": "u1"}}])
    outcomes = [live.check(case, tags={"user": user}).outcome for user in ("u1", "u2")]
    assert outcomes == ["pass", "fail"] and live.checker.recorder.flush(30)
    assert [judged.verdict.outcome for judged in judge_rows(Guard([rule]), url)] == outcomes
