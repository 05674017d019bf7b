"""How many cases may be with the judge at once, when one is sent again, and when a job has to stop."""

from __future__ import annotations

import math
import time

from remand.batch.judging import Attempt
from remand.errors import ConfigError, JudgeError, RemandError
from remand.verdict import Finding, Usage, Verdict

DEFAULT_CONCURRENCY = 16
MAX_CONCURRENCY = 10_000

PAUSES = (1, 2, 4, 8, 15, 30)  # seconds before a throttled case is sent again; they outlast a minute's quota
BREAKER_PAUSE = 1.0  # seconds before a case that an open circuit breaker refused is sent again
BREAKER_PATIENCE = 10  # seconds in which no such case is given up
SPREAD = 4  # times as long as the first case that the next ones may take; conversations differ that much
OUTAGE_SECONDS = 300  # after which the job stops


class Stopped(RemandError):
    """The job ended early: at its cost limit, or in a long outage."""


def check_limits(concurrency: int, max_cost: float | None) -> None:
    if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
        raise ConfigError(f"concurrency must be from 1 to {MAX_CONCURRENCY:,}, not {concurrency!r}")
    if max_cost is not None and not 0 < max_cost < math.inf:
        raise ConfigError(f"the cost limit must be a number of dollars above 0, not {max_cost!r}")


class AdaptiveLimiter:
    """Halves the concurrency under strain, and wins it back by one for each clean round.

    Strain is a vendor that throttles, or verdicts that near their time-out, as they do in the queue of a
    judge that works on one case at a time.
    """

    def __init__(self, concurrency: int, max_cost: float | None, spent: Usage, timeout: float) -> None:
        check_limits(concurrency, max_cost)
        self.concurrency = concurrency
        self.spent = spent
        self.running = 0
        self.stop: RemandError | None = None  # why no further case is admitted
        self._max_cost, self._timeout = max_cost, timeout
        self._limit = 1.0  # the first case goes alone: it shows the credentials, the price and the speed
        self._highest_cost = (spent.cost_usd or 0) / max(spent.calls, 1)
        self._usual_seconds: float | None = None  # a moving average
        self._halved_at: float | None = None
        self._down_since: float | None = None
        self._breaker_open_since: float | None = None
        self._has_answered = False

    @property
    def slowed_to(self) -> int | None:
        return int(self._limit) if self._halved_at and self._limit < self.concurrency else None

    def acquire(self) -> bool:
        """Take a slot for one more case, if there is one now."""
        if self.stop or self.running >= int(self._limit):
            return False
        if self._max_cost is not None and not self._can_afford_one_more(self._max_cost):
            return False
        self.running += 1
        return True

    def release(self) -> None:
        self.running -= 1

    def _can_afford_one_more(self, max_cost: float) -> bool:
        """Each case in flight is counted at the highest cost so far."""
        spent = self.spent.cost_usd
        if spent is None:
            self.stop = ConfigError("the judge's price is unknown, so a cost limit can't be kept")
            return False
        if spent + (self.running + 1) * self._highest_cost <= max_cost * (1 + 1e-9):
            return self._highest_cost > 0 or not self.running  # one at a time until a cost is known
        if not self.running:
            self.stop = Stopped(f"stopped at the cost limit: ${spent:.4g} of ${max_cost:g} is spent")
        return False

    def record(self, attempt: Attempt, tries: int) -> float | None:
        """Learn from an attempt. Returns the seconds until the case is sent again, or None if it is not."""
        verdict = attempt.verdict
        self.spent += verdict.usage
        self._highest_cost = max(self._highest_cost, verdict.usage.cost_usd or 0)
        if attempt.refusal:
            self.stop = JudgeError("config", attempt.refusal)
        outages = [finding for finding in verdict.findings if finding.cause == "outage"]
        faults = {finding.fault for finding in outages}
        timed_out_in_a_queue = "timeout" in faults and max(self._limit, self.running) >= 2
        if "circuit_open" in faults:  # no call was made, so it says nothing of the judge's speed
            self._breaker_open_since = self._breaker_open_since or time.monotonic()
        else:
            self._adjust_limit(verdict)
        self._track_outage(verdict, outages)
        if not outages or verdict.usage.calls or self.stop:
            return None
        if verdict.throttled:
            return PAUSES[tries - 1] if tries <= len(PAUSES) else None
        if self._breaker_open_since:
            return BREAKER_PAUSE if self._waits_for_breaker(tries) else None
        return PAUSES[0] if timed_out_in_a_queue and tries == 1 else None

    def _waits_for_breaker(self, tries: int) -> bool:
        """An open breaker refuses at once, so without a wait a short outage would spoil the whole file.

        After the first seconds, each case waits once. So a small job ends soon, and a large one has lost few
        rows when the judge is back. A judge that has never answered is not waited for any longer.
        """
        return _seconds_since(self._breaker_open_since) < BREAKER_PATIENCE or (
            self._has_answered and tries == 1
        )

    def _adjust_limit(self, verdict: Verdict) -> None:
        now, seconds = time.monotonic(), verdict.seconds
        is_first = self._usual_seconds is None
        usual = seconds if self._usual_seconds is None else 0.8 * self._usual_seconds + 0.2 * seconds
        self._usual_seconds = usual
        if verdict.throttled or min(seconds, usual) > self._timeout / 2:
            sent_since_last_halving = now - seconds >= (self._halved_at or 0)
            if sent_since_last_halving:
                self._limit, self._halved_at = max(1, self._limit / 2), now
        elif is_first:
            # As many as could wait in turn for half the time-out, should they take far longer than this one.
            slow_case = SPREAD * max(seconds, 1e-6)
            self._limit = max(1, min(self.concurrency, self._timeout / 2 / slow_case))
        else:
            slow_start = self._halved_at is None and usual < self._timeout / 4
            self._limit = min(self.concurrency, self._limit + (1 if slow_start else 1 / self._limit))

    def _track_outage(self, verdict: Verdict, outages: list[Finding]) -> None:
        if not outages:
            if verdict.usage.calls:
                self._down_since = self._breaker_open_since = None
                self._has_answered = True
        elif self._down_since is None:
            self._down_since = time.monotonic()
        elif _seconds_since(self._down_since) > OUTAGE_SECONDS:
            reason = outages[0].justification.rstrip(".")
            self.stop = self.stop or Stopped(f"stopped after {OUTAGE_SECONDS} s of outage: {reason}")


def _seconds_since(moment: float | None) -> float:
    return 0 if moment is None else time.monotonic() - moment
