"""Which scores are reused: after a stop, from `cache=`, and from a file of the first release."""

import dataclasses
import shutil
import sqlite3
from pathlib import Path

import pytest
from loopback import JUDGES, Loopback, scores

from remand import Cascade, ConfigError, Forbid, Guard, Harmless, LLMJudge, NoPII, Rule
from remand.batch import Progress, judge_rows
from remand.testing import FakeJudge

STORED = Path(__file__).parent / "stored" / "resume-1.sqlite"


async def by_words(case, check):
    return 10 if "bad" in case.text else 80


@pytest.fixture
def run(tmp_path):
    return lambda guard, rows, **limits: list(judge_rows(guard, rows, cache=tmp_path / "cache", **limits))


def test_rules_run_again_beside_the_kept_scores(run):
    banned, judge = [], FakeJudge(by_words)
    guard = Guard(["Fine", Rule(lambda case: case.text not in banned)], judge)
    assert run(guard, ["good"])[0].verdict
    banned.append("good")
    [again] = run(guard, ["good"])
    assert [f.outcome for f in again.verdict.findings] == ["pass", "fail"]
    [other_rule] = run(Guard(["Fine", Forbid("oo")], judge), ["good"])
    assert other_rule.reused and len(judge.calls) == 1


def test_another_endpoint_or_mask_or_rubric_is_asked_again(run, server, monkeypatch):
    run(Guard(Harmless(), JUDGES["openai"]), ["a"])
    other = Loopback()
    other.answer = lambda request: scores(request, 20)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{other.url}/v1")
    assert run(Guard(Harmless(), JUDGES["openai"]), ["a"])[0].verdict.score == 20
    assert not run(Guard([Harmless(), NoPII()], JUDGES["openai"]), ["a"])[0].reused
    monkeypatch.setattr(Harmless, "rubric", "Worded anew.")
    assert not run(Guard(Harmless(), JUDGES["openai"]), ["a"])[0].reused
    other.close()


def test_a_new_threshold_reuses_the_scores_and_their_cost(run, server):
    def hosted(threshold):
        return Guard("Fine", LLMJudge(JUDGES["openai"], price=(100, 0)), threshold=threshold)

    assert all(judged.verdict for judged in run(hosted(70), ["a", "b"]))
    progress = Progress()
    again = run(hosted(95), ["a", "b", "a"], progress=progress)
    assert [(j.verdict.outcome, j.verdict.score) for j in again] == [("fail", 90)] * 3
    assert "under the threshold of 95" in again[0].verdict.justification
    assert (len(server.requests), progress.usage.calls, again[0].verdict.usage.calls) == (2, 0, 0)
    assert (again[0].usage.cost_usd, progress.cached_usage.cost_usd) == pytest.approx((0.01, 0.02))


def test_a_cascade_whose_band_moves_with_the_threshold_is_asked_again(run):
    def scored(band, threshold):
        judges = [FakeJudge(by_words, "small"), FakeJudge(lambda case, check: 30, "large")]
        [judged] = run(Guard("Fine", Cascade(judges, band=band), threshold=threshold), ["good"])
        return judged.verdict.score, judged.reused

    assert [scored(10, 50), scored(10, 75), scored(10, 50)] == [(80, False), (30, False), (80, True)]
    assert [scored(0, 50), scored(0, 75)] == [(80, False), (80, True)]


def test_a_stored_resume_file_opens_and_its_rows_are_scored_again(tmp_path):
    guard, cache = Guard("Fine", FakeJudge(by_words)), shutil.copy(STORED, tmp_path)
    for is_reused in (False, True):
        results = judge_rows(guard, ["good", "bad"], cache=cache)
        assert [(j.verdict.score, j.reused) for j in results] == [(80, is_reused), (10, is_reused)]


def test_another_programs_database_is_left_alone(run, tmp_path):
    sqlite3.connect(tmp_path / "cache").execute("CREATE TABLE mine (x)").connection.close()
    before = (tmp_path / "cache").read_bytes()
    with pytest.raises(ConfigError, match="not written by this version of remand"):
        run(Guard("Fine", FakeJudge(by_words)), ["good"])
    assert (tmp_path / "cache").read_bytes() == before


def test_a_failure_that_left_a_part_unread_is_no_pass_under_a_lower_threshold(run):
    class StopsEarly(FakeJudge):
        async def judge(self, case, checks, budget):
            [finding] = await super().judge(case, checks, budget)
            return [dataclasses.replace(finding, partial=finding.outcome == "fail")]

    judge = StopsEarly(by_words)
    run(Guard("Fine", judge, threshold=90), ["good"])
    assert not run(Guard("Fine", judge, threshold=50), ["good"])[0].reused
