"""remand with its defaults, and the jobs that only it is given: the sync call, threads and a fork."""

import asyncio
import contextlib
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import harness
import openai
from loopback import JUDGES

from remand import Criterion, Guard


class Judge:
    def __init__(self, guard):
        self.guard = guard

    async def __call__(self, question, answer):
        verdict = await self.guard.acheck(answer, input=question)
        return [f"undecided ({f.cause})" if f.cause else f.outcome == "pass" for f in verdict.findings]

    def check(self, number):
        good = number % 10 != 1
        question, answer = harness.case(good)
        assert self.guard.check(answer, input=question).outcome == ("pass" if good else "fail")


@contextlib.asynccontextmanager
async def library(criteria, vendor):
    judge = f"openai:{harness.MODEL}" if vendor == "openai" else JUDGES[vendor]
    yield Judge(Guard([Criterion(text, name=name) for name, text in criteria.items()], judge))


@contextlib.asynccontextmanager
async def chat(criteria, stream, guarded=True):
    checks = [Criterion(text, name=name) for name, text in criteria.items()]
    checks.append(Criterion(harness.INPUT_CRITERION, name="asked", on="input"))
    guard = Guard(checks, JUDGES["openai"], parallel_screening=True)
    async with openai.AsyncOpenAI() as client:
        yield harness.through_openai(guard.wrap(client) if guarded else client, stream)


async def sync(judge, count):
    """The CPU and wall seconds of `check`, one call after another."""
    judge.check(0)
    cpu, wall = time.process_time(), time.perf_counter()
    for number in range(count):
        judge.check(number)
    return {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}


async def threads(judge, count, at_once):
    judge.check(0)
    started = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(judge.check, range(count)))
    return time.perf_counter() - started


async def forks(judge, count, children):
    """Fork with connections open. The children and their parent then judge at the same time."""
    judge.check(0)
    context = multiprocessing.get_context("fork")

    def work():
        for number in range(count):
            judge.check(number)

    processes = [context.Process(target=work) for _ in range(children)]
    for process in processes:
        process.start()
    work()
    for process in processes:
        await asyncio.to_thread(process.join, 60)
        assert process.exitcode == 0
    work()


harness.serve(library, chat=chat, sync=sync, threads=threads, forks=forks)
