"""Many cases at once: order, cost, strain, and going on after a stop."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import command
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loopback import JUDGES, error, scores

from remand import Case, ConfigError, Forbid, Guard, JudgeError, LLMJudge
from remand.batch import Progress, Stopped, ajudge_file, ajudge_rows, judge_file, judge_rows, limiter
from remand.testing import FakeJudge

POLITE = ["-c", "The reply is polite", "--judge", JUDGES["openai"]]


async def by_words(case, check):
    return None if "odd" in case.text else 10 if "bad" in case.text else 80


def hosted(**settings):
    """Each call costs a cent."""
    return Guard("The reply is polite", LLMJudge(JUDGES["openai"], price=(100, 0)), **settings)


def jsonl(path, texts):
    path.write_text("".join(json.dumps({"id": n, "output": text}) + "\n" for n, text in enumerate(texts)))
    return path


def load(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def judged_texts(server):
    return [request.part("output")[0] for request in server.requests]


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from(["good", "bad", "odd", None]), st.integers(0, 9)), max_size=80),
    st.integers(1, 9),
)
def test_results_keep_their_order_and_each_case_is_paid_once(rows, concurrency):
    running, most = set(), []

    async def score(case, check):
        running.add(token := object())
        most.append(len(running))
        await asyncio.sleep(int(case.input) / 5000)
        running.remove(token)
        return await by_words(case, check)

    judge = FakeJudge(score)
    data = [{"output": text, "input": str(delay)} for text, delay in rows]
    results = list(judge_rows(Guard("Fine", judge), data, concurrency=concurrency))
    outcomes = {"good": "pass", "bad": "fail"}
    assert [(j.row.fields, j.verdict.outcome) for j in results] == [
        (row, outcomes.get(row["output"], "undecided")) for row in data
    ]
    paid = len({row for row in rows if row[0] in outcomes}) + sum(text == "odd" for text, _ in rows)
    assert len(judge.calls) == sum(j.verdict.usage.calls for j in results) == paid
    assert max(most, default=0) <= concurrency


def test_only_cases_that_are_alike_in_every_part_share_a_verdict():
    turn, call = {"role": "user", "content": "Hi"}, {"name": "pay", "arguments": {}}
    cases = [Case("a"), Case("a", "q"), Case("a", context="c"), Case("a", context="")]
    cases += [Case("a", history=[turn]), Case("a", tool_calls=[call]), {"answer": "a", "id": 9}, "a"]
    results = judge_rows(Guard("Fine", FakeJudge(by_words)), cases)
    assert [judged.reused for judged in results] == [False] * 6 + [True] * 2


async def test_a_slow_row_does_not_idle_the_others():
    last = asyncio.Event()

    async def score(case, check):
        if case.text == "1":
            await last.wait()
        elif case.text == "499":
            last.set()
        return 90

    results = [
        j async for j in ajudge_rows(Guard("Fine", FakeJudge(score)), map(str, range(500)), concurrency=2)
    ]
    assert len(results) == 500 and all(judged.verdict for judged in results)


def test_an_endless_source_is_read_lazily_in_the_callers_thread():
    threads = []

    def endless():
        while True:
            threads.append(threading.current_thread())
            yield str(len(threads))

    results = judge_rows(Guard("Fine", FakeJudge(by_words)), endless())
    assert [next(results).row.number for _ in range(3)] == [1, 2, 3]
    results.close()
    assert len(threads) < 500 and set(threads) == {threading.current_thread()}


async def test_both_forms_work_inside_a_running_loop(tmp_path):
    guard = Guard(["Fine", Forbid("bad")], FakeJudge(by_words))
    judge_file(guard, iter(["good", "bad"]), tmp_path / "a.jsonl")
    totals = await ajudge_file(guard, iter(["good", "bad"]), tmp_path / "b.jsonl")
    assert load(tmp_path / "a.jsonl") == load(tmp_path / "b.jsonl")
    assert totals.outcomes == {"pass": 1, "fail": 1}
    assert [f["outcome"] for f in load(tmp_path / "b.jsonl")[1]["findings"]] == ["fail", "fail"]


def test_a_data_frame_gives_its_rows():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"response": ["good", None], "prompt": [None, "q"]})
    first, second = judge_rows(Guard("Fine", FakeJudge(by_words)), frame)
    assert (first.row.case, second.row.error) == (Case("good"), "it has no output")


def test_the_command_judges_a_file_and_shows_the_judge_only_the_case(remand, server, tmp_path):
    server.answer = lambda request: scores(request, 10 if "rude" in request.user else 90)
    (tmp_path / "in.csv").write_text(
        "id,Bot,label,spans\nid-1,kind,giveaway,clue\n2,rude,?,\n3,,,\n4,kind,,\n"
    )
    done = remand("batch", "in.csv", "-o", "out.jsonl", "--column", "output=Bot", "--json", *POLITE)
    assert (done.returncode, done.stderr) == (0, "row 4: it has no output\n")
    totals = json.loads(done.stdout)
    expected = {"rows": 4, "pass": 2, "fail": 1, "undecided": 1, "calls": 3, "reused": 1}
    assert totals.items() >= expected.items()
    assert totals["cost_usd"] > 0
    assert [row["score"] for row in load(tmp_path / "out.jsonl")] == [90, 10, None, 90]
    assert not any(word in r.raw for r in server.requests for word in (b"giveaway", b"clue", b"id-1"))


def test_nothing_is_overwritten_by_default(tmp_path):
    guard = Guard("Fine", FakeJudge(by_words))
    source = jsonl(tmp_path / "in.jsonl", ["good"])
    for name in ("old.jsonl", "mine.partial.jsonl"):
        (tmp_path / name).write_text("precious")
    (tmp_path / "link.jsonl").symlink_to(source)
    late = [{"output": "a"}] * 2000 + [{"output": "b", "Score": 3}]
    for data, name, overwrite, message in [
        (source, "old.jsonl", False, "old.jsonl exists"),
        (source, "mine.jsonl", False, "mine.partial.jsonl exists"),
        (source, "link.jsonl", True, "is the input"),
        (late, "new.jsonl", True, "already has a column 'Score'.*--prefix remand_"),
    ]:
        with pytest.raises(ConfigError, match=message):
            judge_file(guard, data, tmp_path / name, overwrite=overwrite)
    assert not guard.judge.calls
    assert (tmp_path / "old.jsonl").read_text() == (tmp_path / "mine.partial.jsonl").read_text() == "precious"
    judge_file(guard, late, tmp_path / "old.jsonl", overwrite=True, prefix="remand_")
    last = load(tmp_path / "old.jsonl")[-1]
    assert (last["Score"], last["remand_score"]) == (3, 80)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv", "-o", "o.csv"], "absent.csv: No such file"),
        (["in.jsonl", "-o", "o.txt"], "o.txt: the name must end in"),
        (["in.jsonl", "-o", "no/o.csv"], "there is no folder no"),
        (["in.jsonl", "-o", "o.csv", "--column", "text"], "ROLE=NAME"),
        (["in.jsonl", "-o", "o.csv", "--concurrency", "0"], "concurrency must be from 1"),
        (["in.jsonl", "-o", "o.csv", "--max-cost", "nan"], "cost limit must be"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(tmp_path, arguments, message):
    jsonl(tmp_path / "in.jsonl", ["a"])
    done = command.run(tmp_path, "batch", *arguments, *POLITE)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and message in done.stderr
    assert os.listdir(tmp_path) == ["in.jsonl"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_after_a_kill_only_calls_in_flight_are_paid_again(remand, server, tmp_path, how):
    texts = [f"text {n}" for n in range(60)]
    jsonl(tmp_path / "in.jsonl", texts)
    held, release = threading.Semaphore(0), threading.Event()

    def answer(request):  # row 3 hangs, so later rows finish that can't be written yet
        if not release.is_set() and (request.part("output") == ["text 3"] or len(server.requests) > 30):
            held.release()
            release.wait(60)
        return scores(request)

    server.answer = answer
    arguments = ["batch", "in.jsonl", "-o", "out.csv", "--concurrency", "4", *POLITE]
    with subprocess.Popen([sys.executable, "-m", "remand", *arguments], cwd=tmp_path) as job:
        assert all(held.acquire(timeout=60) for _ in range(4))
        rival = remand(*arguments)
        job.send_signal(how)
    release.set()
    assert "another job is using out.csv.resume" in rival.stderr
    assert job.returncode == (130 if how == signal.SIGINT else -how) and not (tmp_path / "out.csv").exists()
    assert remand(*arguments).returncode == 0
    assert Counter(Counter(judged_texts(server)).values()) == {1: 56, 2: 4}
    lines = (tmp_path / "out.csv").read_text().splitlines()[1:]
    assert [line.split(",")[1:3] for line in lines] == [[text, "pass"] for text in texts]
    assert sorted(os.listdir(tmp_path)) == ["in.jsonl", "out.csv"]


def test_the_cost_limit_is_never_passed_and_covers_every_run(server, tmp_path):
    source, output = jsonl(tmp_path / "in.jsonl", map(str, range(40))), tmp_path / "out.json"
    for _ in range(2):
        with pytest.raises(
            Stopped, match=r"\$0.1 of \$0.105 is spent. 10 of 40 rows are in .*out.partial.json"
        ):
            judge_file(hosted(), source, output, max_cost=0.105)
        assert len(server.requests) == len(json.loads((tmp_path / "out.partial.json").read_text())) == 10
    totals = judge_file(hosted(), source, output, max_cost=0.4)
    assert (totals.rows, totals.reused, len(server.requests)) == (40, 10, 40)


def test_a_cost_limit_stops_the_command_and_needs_a_price(server, tmp_path):
    jsonl(tmp_path / "in.jsonl", map(str, range(40)))
    done = command.run(tmp_path, "batch", "in.jsonl", "-o", "a.csv", "--max-cost", "0.0001", *POLITE)
    assert done.returncode == 3 and "cost limit" in done.stderr and len(server.requests) < 10
    with pytest.raises(ConfigError, match="price is unknown"):
        list(judge_rows(Guard("Fine", "openai:unlisted-model"), ["a", "b"], max_cost=1))


def test_a_changed_policy_or_input_reuses_nothing_stale(server, tmp_path):
    source, output = jsonl(tmp_path / "in.jsonl", "abcd"), tmp_path / "out.jsonl"
    with pytest.raises(Stopped):
        judge_file(hosted(), source, output, max_cost=0.02)
    with pytest.raises(Stopped):
        judge_file(hosted(threshold=95), source, output, max_cost=0.04)
    assert [row["outcome"] for row in load(tmp_path / "out.partial.jsonl")] == ["fail", "fail"]
    judge_file(hosted(), jsonl(source, "xa"), output)
    assert judged_texts(server) == list("abaabbx")  # a failure takes a second call, for its reason
    assert [(row["output"], row["outcome"]) for row in load(output)] == [("x", "pass"), ("a", "pass")]


def test_an_input_that_changes_under_the_job_gives_no_output(tmp_path):
    source = jsonl(tmp_path / "in.jsonl", map(str, range(3000)))

    async def append(case, check):
        if case.text == "0":
            with source.open("a") as file:
                file.write('{"output": "late"}\n')
        return 90

    with pytest.raises(ConfigError, match="changed while it was read"):
        judge_file(Guard("Fine", FakeJudge(append)), source, tmp_path / "out.jsonl")
    assert judge_file(Guard("Fine", FakeJudge(by_words)), source, tmp_path / "out.jsonl").reused == 3001


def test_a_second_run_asks_only_for_what_an_outage_left_open(server, tmp_path):
    server.answer = lambda r: (
        error(500, "Down", x_should_retry="false") if r.part("output") == ["b"] else scores(r)
    )
    source, output = jsonl(tmp_path / "in.jsonl", "abc"), tmp_path / "out.jsonl"
    assert judge_file(hosted(), source, output).outcomes == {"pass": 2, "undecided": 1}
    assert (tmp_path / "out.jsonl.resume").stat().st_mode & 0o077 == 0
    server.answer, server.requests[:] = scores, []
    assert judge_file(hosted(), source, output, overwrite=True).outcomes == {"pass": 3}
    assert judged_texts(server) == ["b"] and not (tmp_path / "out.jsonl.resume").exists()


def test_refused_credentials_stop_the_job_at_once(server, tmp_path):
    server.answer = error(401, "Incorrect API key")
    jsonl(tmp_path / "in.jsonl", map(str, range(100)))
    done = command.run(tmp_path, "batch", "in.jsonl", "-o", "out.csv", *POLITE)
    assert (done.returncode, len(server.requests), os.listdir(tmp_path)) == (2, 1, ["in.jsonl"])
    assert "HTTP 401" in done.stderr


def test_credentials_that_expire_midway_stop_it_too_even_under_a_failed_rule(server, tmp_path):
    server.queue, server.answer = [scores] * 5, error(403, "Expired")
    guard = Guard([Forbid("text"), "Polite"], JUDGES["bedrock"])
    rows = [f"text {n}" for n in range(20)]
    with pytest.raises(JudgeError, match="HTTP 403"):
        judge_file(guard, rows, tmp_path / "out.jsonl", concurrency=1)
    assert len(server.requests) == 6
    server.answer = scores
    assert judge_file(guard, rows, tmp_path / "out.jsonl").reused == 5


def test_a_request_that_the_vendor_rejects_stops_the_job_only_if_any_would_be(server):
    server.answer = lambda r: error(400, "Invalid text") if r.part("output") == ["poison"] else scores(r)
    assert [j.verdict.outcome for j in judge_rows(hosted(), ["poison", "a"])] == ["undecided", "pass"]
    server.answer = error(400, "The provided model identifier is invalid")
    with pytest.raises(JudgeError, match="model identifier"):
        list(judge_rows(hosted(), ["a", "b"]))


def test_it_slows_down_under_throttling_and_loses_no_row(server, monkeypatch):
    monkeypatch.setattr(limiter, "PAUSES", (0.05, 0.2, 1))
    quota = threading.Semaphore(3)

    def answer(request):
        if not quota.acquire(blocking=False):
            return error(429, "Slow down", "ThrottlingException")
        time.sleep(0.03)
        quota.release()
        return scores(request)

    server.answer, progress = answer, Progress()
    assert all(
        j.verdict for j in judge_rows(hosted(), map(str, range(120)), concurrency=32, progress=progress)
    )
    assert progress.slowed_to <= 12
    server.answer, server.queue = scores, [error(429, "Later", retry_after="600")]
    assert all(judged.verdict for judged in judge_rows(hosted(), ["a"]))


def test_a_judge_that_takes_cases_in_turn_is_not_crowded_past_the_timeout():
    turn = asyncio.Lock()

    async def score(case, check):
        async with turn:
            await asyncio.sleep(0.04)
        return 90

    guard = Guard("Fine", FakeJudge(score), timeout=0.8)
    assert all(judged.verdict for judged in judge_rows(guard, map(str, range(50)), concurrency=50))


def test_a_short_first_case_does_not_let_the_longer_ones_crowd_the_judge():
    turn = asyncio.Lock()

    async def score(case, check):
        async with turn:
            await asyncio.sleep(0.02 if case.text == "0" else 0.08)
        return 90

    guard = Guard("Fine", FakeJudge(score), timeout=1)
    assert all(judged.verdict for judged in judge_rows(guard, map(str, range(20)), concurrency=20))


def test_a_long_outage_stops_the_job(server, monkeypatch):
    monkeypatch.setattr(limiter, "OUTAGE_SECONDS", 0)
    server.answer = error(503, "Down", x_should_retry="false")
    with pytest.raises(Stopped, match=r"outage.*HTTP 503"):
        list(judge_rows(hosted(), map(str, range(1000))))
    assert len(server.requests) < 100


def test_a_terminal_shows_the_bar_and_the_running_cost(server, tmp_path):
    jsonl(tmp_path / "in.jsonl", "ab")
    screen, terminal = os.openpty()
    pytest.importorskip("termios").tcsetwinsize(terminal, (24, 80))
    seen, release = b"", threading.Event()
    server.queue = [scores, lambda request: release.wait(60) and scores(request)]
    command = [sys.executable, "-m", "remand", "batch", "in.jsonl", "-o", "out.csv", *POLITE]
    with subprocess.Popen(command, cwd=tmp_path, stderr=terminal):
        os.close(terminal)
        while b"1 pass, 0 fail, 0 undecided, $0.000027" not in seen:
            seen += os.read(screen, 1000)
        release.set()
    os.close(screen)
    assert b" 1/2 " in seen


def test_text_files_need_no_heavy_library(tmp_path):
    jsonl(tmp_path / "in.jsonl", "ab")
    script = """
import sys, remand, remand.batch, remand.tuning
remand.batch.judge_file(remand.Guard(remand.Forbid("a")), "in.jsonl", "out.csv")
print(*sys.modules.keys() & {"numpy", "pyarrow", "openpyxl", "sklearn", "jinja2", "ray"})
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "\n")
