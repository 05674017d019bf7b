"""A circuit breaker: while an endpoint is down, callers are told so at once, and don't wait for it.

The libraries for this count every call as a success or a failure. Here one request may make many calls,
and a failure may say more about its caller than about the endpoint. So it takes several requests to open the
circuit for everyone, and one request's failures open it for that request alone.
"""

from __future__ import annotations

import asyncio
import logging
import math
import statistics
import time
from collections import deque

from remand.apis.base import Json
from remand.budget import Budget
from remand.errors import JudgeError
from remand.providers.faults import CallFailed
from remand.providers.retries import Retries, Send
from remand.runtime.loop import submit

FAILURES_TO_OPEN = 5
PROBE_EVERY = 2  # seconds
PROBE_WAIT = 5  # seconds that a caller waits for its own request, when that is the probe
# A case is unusually long when it is past both of these.
LONG_CHARACTERS = 20_000
TIMES_THE_USUAL_SIZE = 4

logger = logging.getLogger("remand")


class CircuitBreaker:
    """Guards the calls to one model or service.

    Threads share it without a lock: the worst that a race can do is lose a count, or send one more probe.
    """

    def __init__(self, name: str, *, background_probes: bool = True) -> None:
        self._name = name
        self._background_probes = background_probes
        self._retries = Retries()
        # The requests that failed in a row, with the seconds that their calls waited, longest first.
        # An error counts as an infinite wait.
        self._failures: dict[object, list[float]] = {}
        self._last_error = ""
        self._sizes: deque[int] = deque(maxlen=50)  # of the latest calls that worked
        self._next_probe = 0.0
        self._last_refusal = -math.inf

    async def call(self, send: Send, budget: Budget, size: int) -> Json:
        """Send with retries, unless the circuit is open. `size` is the request's length in characters."""
        if self._is_open(budget) and time.monotonic() >= self._next_probe:
            reply = await self._probe(send, budget, size)
            if reply is not None:
                return reply
        if self._is_open(budget):
            self._last_refusal = time.monotonic()
            reason = f"{self._name} is down, so it was not asked. The last error: {self._last_error}"
            raise JudgeError("outage", reason, "circuit_open")
        return await self._count(send, budget, size, retry=True)

    def _is_open(self, budget: Budget) -> bool:
        """The timeouts of guards that allow little time say nothing to one that allows far more."""
        failures = self._failures
        of_all_requests = [waits[0] for waits in failures.values()]
        of_this_request = failures.get(budget.request, [])
        return any(
            len(waits) >= FAILURES_TO_OPEN and 2 * min(waits) >= budget.remaining
            for waits in (of_all_requests, of_this_request)
        )

    async def _probe(self, send: Send, budget: Budget, size: int) -> Json | None:
        """Send the caller's request once, to learn whether the endpoint is back."""
        now = time.monotonic()
        self._next_probe = now + PROBE_EVERY
        probe = self._try_once(send, Budget(budget.remaining * 0.95, request=budget.request), size)
        if not self._background_probes:
            reply = await probe
            self._next_probe = time.monotonic() + PROBE_EVERY
            return reply
        running = submit(probe)
        # Under steady traffic nobody waits. After a quiet spell the endpoint may long have been back.
        if now - self._last_refusal < PROBE_EVERY:
            return None
        done, _ = await asyncio.wait([asyncio.wrap_future(running)], timeout=PROBE_WAIT)
        return running.result() if done else None

    async def _try_once(self, send: Send, budget: Budget, size: int) -> Json | None:
        try:
            async with asyncio.timeout(budget.remaining):
                return await self._count(send, budget, size, retry=False)
        except (TimeoutError, JudgeError):
            return None

    async def _count(self, send: Send, budget: Budget, size: int, *, retry: bool) -> Json:
        """Make the call, and count how it ends."""
        allowed = budget.remaining
        try:
            reply = await (self._retries.call(send, budget) if retry else send(budget))
        except asyncio.CancelledError:
            timed_out = budget.remaining < 0.01  # otherwise the caller has gone away
            if timed_out and not budget.throttled and not self._is_long(size):
                self._note_failure(budget, allowed, f"no answer in {allowed:.3g} s.")
            raise
        except CallFailed as error:
            asked_to_wait = error.fault == "throttled" and (error.status != 529 or error.retry_after)
            if error.cause != "outage" or asked_to_wait:
                self._close()
            elif error.fault == "unreachable" or not self._is_long(size):
                self._note_failure(budget, math.inf, error.reason)
            raise
        except JudgeError:
            self._close()  # whatever is wrong, it is no outage, and callers must see its own cause
            raise
        self._sizes.append(size)
        self._close()
        return reply

    def _is_long(self, size: int) -> bool:
        usual = statistics.median(self._sizes.copy() or [0])
        return size > max(LONG_CHARACTERS, TIMES_THE_USUAL_SIZE * usual)

    def _note_failure(self, budget: Budget, waited: float, error: str) -> None:
        was_open = len(self._failures) >= FAILURES_TO_OPEN
        waits = sorted([*self._failures.get(budget.request, ()), waited], reverse=True)[:FAILURES_TO_OPEN]
        failures = self._failures | {budget.request: waits}
        longest = sorted(failures.items(), key=lambda failure: -failure[1][0])
        self._failures = dict(longest[:FAILURES_TO_OPEN])
        self._last_error = error
        if not was_open and len(self._failures) >= FAILURES_TO_OPEN:
            self._next_probe = time.monotonic() + PROBE_EVERY
            logger.warning("the circuit breaker of %s has opened: %r", self._name, error)

    def _close(self) -> None:
        if len(self._failures) >= FAILURES_TO_OPEN:
            logger.warning("the circuit breaker of %s has closed: it answers again", self._name)
        self._failures = {}
