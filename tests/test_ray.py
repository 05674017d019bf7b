"""`batch` on a real Ray cluster, started on this machine's loopback address."""

import asyncio
import contextlib
import json
import os
import pkgutil
import signal
import threading
import time
from collections import Counter
from unittest.mock import patch

import psutil
import pytest
from loopback import JUDGES, Loopback, error, scores

from remand import ConfigError, Guard, JudgeError, LLMJudge
from remand.batch import Stopped, ajudge_file, judge_file, ray_connection

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.xdist_group("ray")

ROWS = [{"id": n, "output": None if n == 7 else f"text {n % 100}"} for n in range(130)]
TURNS = [{"role": "assistant", "content": f"text {number}"} for number in (90, 20, 95)]
ROWS += [{"id": n, "output": "odd"} for n in (130, 131)]
POLITE = ["-c", "The reply is polite", "--judge", JUDGES["openai"]]


def answer(request):
    [text] = request.part("output")
    return "No score." if text == "odd" else scores(request, int(text.split()[1]), f"About {text}.")


@pytest.mark.parametrize("name", ["AUTO_START", "START_API_SERVER", "LISTEN_ON_NETWORK"])
def test_the_private_switches_that_keep_ray_from_calling_out_are_still_there(name):
    path = getattr(ray_connection, name)
    holder, _, attribute = path.rpartition(".")
    assert hasattr(pkgutil.resolve_name(holder), attribute), (
        f"Ray {ray.__version__} has no {path}. Find what replaces it, and set {name} in ray_connection.py."
    )


def test_ray_is_not_started_when_a_switch_has_moved(monkeypatch):
    monkeypatch.setattr(ray_connection, "START_API_SERVER", "ray._private.node.Node.gone")
    with patch("ray.init") as init, patch("ray.is_initialized", return_value=False):
        with pytest.raises(ConfigError, match="has moved a switch"), ray_connection.connected("local"):
            pass
        assert not init.called


def kill_this_tests_workers():
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.name().startswith("ray::Worker"):
                process.kill()


def test_the_command_gives_the_same_rows_and_output_on_a_cluster_whose_workers_die(remand, server, tmp_path):
    server.answer = answer
    (tmp_path / "in.json").write_text(json.dumps([*ROWS, {"messages": TURNS}]))
    (tmp_path / "policy.yaml").write_text("checks:\n  - forbid: {pattern: text 9}\n")
    alone = remand("batch", "in.json", "-o", "alone.csv", "--policy", "policy.yaml", *POLITE)
    assert len(server.requests) == 178

    def answer_and_kill(request):
        if request.part("output") == ["text 50"] and not killed.is_set():
            killed.set()
            kill_this_tests_workers()
        return answer(request)

    killed, server.answer = threading.Event(), answer_and_kill
    spread = remand("batch", "in.json", "-o", "ray.csv", "--policy", "policy.yaml", "--ray", "local", *POLITE)
    assert spread.returncode == 0 and "row 8: it has no output" in spread.stderr
    assert spread.stdout == alone.stdout.replace("alone.csv", "ray.csv")
    assert "(raylet)" in spread.stderr  # Ray's notice of the deaths
    assert (tmp_path / "ray.csv").read_bytes() == (tmp_path / "alone.csv").read_bytes()


@pytest.fixture(scope="module")
def connection():
    with ray_connection.connected("local"):
        yield
    with patch("ray.init") as init, pytest.raises(ray.exceptions.RaySystemError):
        ray.put(1)
    assert not init.called  # a late call must not start a default cluster


@pytest.fixture
def judge(connection, tmp_path):
    """The loopback judge, with `build` for its guard and `pids` for the processes that built one."""
    server = Loopback()
    url, folder = f"{server.url}/v1", tmp_path / "pids"
    folder.mkdir()

    def build():
        (folder / str(os.getpid())).touch()
        return Guard("Polite", LLMJudge(JUDGES["openai"], base_url=url, api_key="none", price=(100, 0)))

    server.answer, server.build = answer, build
    server.pids = lambda: {int(path.name) for path in folder.iterdir()} - {os.getpid()}
    yield server
    server.close()


def test_the_cluster_stays_on_this_machine(connection):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert "dashboard" not in ray._private.worker._global_node.all_processes  # that is its API server


async def test_a_job_that_is_cancelled_with_a_call_in_flight_raises_no_alarm(judge, tmp_path, capsys):
    asked, released = threading.Event(), threading.Event()

    def answer_late(request):
        asked.set()
        released.wait(60)
        return scores(request)

    judge.answer = answer_late
    job = asyncio.create_task(ajudge_file(judge.build, ROWS, tmp_path / "out.jsonl", ray="local", workers=1))
    assert await asyncio.to_thread(asked.wait, 60)
    job.cancel()
    with pytest.raises(asyncio.CancelledError):
        await job
    await asyncio.sleep(1)  # Ray prints its notices from another thread
    released.set()
    assert "ray.kill" not in capsys.readouterr().out


def test_a_cluster_makes_no_more_calls_than_one_process(judge, tmp_path):
    rows = [*ROWS, {"messages": TURNS}]
    judge_file(judge.build, rows, tmp_path / "alone.jsonl")
    calls = len(judge.requests)
    judge_file(judge.build, rows, tmp_path / "ray.jsonl", ray="local", workers=2)
    assert len(judge.requests) == 2 * calls > 0


def test_a_killed_worker_loses_no_row_and_one_cap_holds(judge, tmp_path):
    judge_file(judge.build, ROWS, tmp_path / "alone.jsonl")
    judge.requests.clear()
    lock, running, at_once, killed = threading.Lock(), set(), [], []

    def answer_and_kill(request):
        with lock:
            running.add(id(request))
            at_once.append(len(running))
            if len(at_once) == 30:  # both workers are this test's own
                killed.extend(judge.pids())
                for pid in killed:
                    os.kill(pid, signal.SIGKILL)
        time.sleep(0.03)
        running.remove(id(request))
        return answer(request)

    judge.answer = answer_and_kill
    judge_file(judge.build, ROWS, tmp_path / "ray.jsonl", ray="local", workers=2, concurrency=3)
    assert (tmp_path / "ray.jsonl").read_text() == (tmp_path / "alone.jsonl").read_text()
    assert killed and judge.pids() - set(killed)
    assert max(at_once) == 3
    scoring = [request for request in judge.requests if "You found fault" not in request.user]
    asked = Counter(text for request in scoring for text in request.part("output") if text != "odd")
    assert 100 < asked.total() <= 103


def test_the_cost_limit_holds_and_the_job_goes_on_without_ray(judge, tmp_path):
    judge.answer = scores  # every row passes, so each costs one call
    with pytest.raises(Stopped, match="cost limit"):
        judge_file(judge.build, ROWS[:100], tmp_path / "out.jsonl", ray="local", workers=1, max_cost=0.2)
    assert len(judge.requests) == 20
    assert judge_file(judge.build, ROWS[:100], tmp_path / "out.jsonl").reused == 20
    assert len(judge.requests) == 99


def test_refused_credentials_stop_every_worker(judge, tmp_path):
    judge.answer = error(401, "Incorrect API key")
    with pytest.raises(JudgeError, match="HTTP 401"):
        judge_file(judge.build, ROWS, tmp_path / "out.jsonl", ray="local", workers=2)
    assert len(judge.requests) == 1


def test_a_worker_must_build_the_drivers_guard(judge, tmp_path):
    def build():
        return Guard(f"Process {os.getpid()} likes it", JUDGES["openai"])

    with pytest.raises(ConfigError, match="differ from the driver's"):
        judge_file(build, ROWS, tmp_path / "out.jsonl", ray="local", workers=1)
    with pytest.raises(ConfigError, match="pass a function"):
        judge_file(build(), ROWS, tmp_path / "out.jsonl", ray="local")
