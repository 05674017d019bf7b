"""The executor that judges on a Ray cluster, with one guard in each actor.

The scheduler stays on the driver, so the cache, the log and the limits on concurrency and cost are the
whole job's.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

from remand.batch.executors import LocalExecutor
from remand.batch.judging import Attempt
from remand.batch.limiter import MAX_CONCURRENCY, Stopped
from remand.batch.ray_connection import connected
from remand.datasets.turns import Turn
from remand.errors import ConfigError
from remand.guard import Guard
from remand.tagging import current_tags, tags
from remand.verdict import Usage

MAX_RESENDS = 3  # of a case whose worker died; a case that kills every worker must not do so for ever


class Worker:
    """The actor. Ray builds it again when its process has died."""

    def __init__(self, build: Callable[[], Guard], fingerprint: str) -> None:
        self._fault: ConfigError | None = None
        try:
            checker = build().checker
            if checker.fingerprint != fingerprint:
                raise ConfigError("its checks or its judge differ from the driver's")
            checker.warm(checker.checks)
            self._executor = LocalExecutor(checker)
        except Exception as error:
            self._fault = ConfigError(f"a Ray worker can't build the guard: {error}")

    async def ready(self) -> None:
        """It returns once the guard is built."""

    async def judge(self, turn: Turn, drivers_tags: dict[str, str]) -> Attempt | ConfigError:
        with tags(drivers_tags):
            return self._fault or await self._executor.judge(turn)  # Ray would wrap an error that is raised

    async def finish(self) -> Usage:
        return Usage() if self._fault else await self._executor.finish()


class RayExecutor:
    def __init__(self, build: Callable[[], Guard], fingerprint: str, workers: int, cpus_each: float) -> None:
        self._arguments = (build, fingerprint)
        self._workers, self._cpus_each = workers, cpus_each
        self._actors: list[Any] = []
        self._in_flight: dict[int, int] = {}  # by the place of each actor that is ready
        self._starting: list[asyncio.Task[None]] = []
        self._unanswered: set[Any] = set()  # Ray's references to the calls that have not returned

    async def start(self) -> None:
        """Work begins with the first actor that is ready, since a busy cluster may never start them all."""
        import ray

        actor: Any = ray.remote(Worker).options(
            num_cpus=self._cpus_each,
            max_concurrency=MAX_CONCURRENCY,
            max_restarts=-1,
            max_task_retries=MAX_RESENDS,
        )
        self._actors = [actor.remote(*self._arguments) for _ in range(self._workers)]
        self._starting = [asyncio.create_task(self._enlist(place)) for place in range(self._workers)]
        await asyncio.wait(self._starting, return_when=asyncio.FIRST_COMPLETED)

    async def _enlist(self, place: int) -> None:
        with contextlib.suppress(Stopped):  # its first case meets the same error, and reports it
            await self._result(self._actors[place].ready.remote())
        self._in_flight[place] = 0

    async def judge(self, turn: Turn) -> Attempt:
        place = min(self._in_flight, key=self._in_flight.__getitem__)
        self._in_flight[place] += 1
        try:
            result: Attempt | ConfigError = await self._result(
                self._actors[place].judge.remote(turn, current_tags())
            )
        finally:
            self._in_flight[place] -= 1
        if isinstance(result, ConfigError):
            raise result
        return result

    async def finish(self) -> Usage:
        spent = [await self._result(self._actors[place].finish.remote()) for place in list(self._in_flight)]
        return sum(spent, Usage())

    def close(self) -> None:
        import ray

        for task in self._starting:
            if not task.done():
                task.get_loop().call_soon_threadsafe(task.cancel)
        for reference in list(self._unanswered):
            ray.cancel(reference)  # or Ray would report the call as failed when its actor is killed
        for actor in self._actors:
            ray.kill(actor)

    async def _result(self, reference: Any) -> Any:
        from ray.exceptions import RayError

        self._unanswered.add(reference)
        try:
            result = await reference
        except RayError as error:
            raise Stopped(f"Ray gave up: {str(error).strip()[-300:]}") from None
        self._unanswered.remove(reference)
        return result


@contextlib.contextmanager
def ray_executor(
    build: Callable[[], Guard], fingerprint: str, address: str, workers: int | None, concurrency: int
) -> Iterator[RayExecutor]:
    """By default there is one actor for each CPU. More actors than that share the CPUs."""
    with connected(address):
        import ray

        cpus = int(ray.cluster_resources().get("CPU", 0))
        workers = workers or max(1, min(cpus, concurrency))
        cpus_each = min(1, math.floor(100 * cpus / workers) / 100) if cpus else 1
        with contextlib.closing(RayExecutor(build, fingerprint, workers, cpus_each)) as executor:
            yield executor
