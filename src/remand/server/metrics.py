"""One process's figures, for Prometheus. No label holds what a request chose, but for the owner's tags."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from remand.errors import Cause, ConfigError
from remand.records.entry import Entry, ReplyEnding
from remand.records.log import VerdictLog
from remand.server.policies import DEFAULT_NAME, Policies
from remand.verdict import Outcome, Usage

MAX_TAG_COMBINATIONS = 2000
OTHER = "other"  # in place of the tags of any further combination

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """`tag_keys` names the tags that label `remand_replies_total`."""

    def __init__(self, log: VerdictLog, policies: Policies, tag_keys: Sequence[str] = ()) -> None:
        self.registry = registry = CollectorRegistry()
        self._log = log
        self._policies = policies
        self._tag_keys = tuple(dict.fromkeys(tag_keys))
        self._tag_labels = [f"tag_{re.sub('[^A-Za-z0-9_]', '_', key)}" for key in self._tag_keys]
        if len(set(self._tag_labels)) < len(self._tag_labels):
            raise ConfigError(f"the tags {', '.join(self._tag_keys)} would share a Prometheus label")
        self._endings: dict[tuple[str, ...], collections.Counter[str]] = {}  # by policy and tags

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"remand_{name}", about, labels, registry=registry)

        def seconds(name: str, about: str, *labels: str) -> Histogram:
            return Histogram(f"remand_{name}_seconds", about, labels, registry=registry, buckets=_SECONDS)

        self._verdicts = counter("verdicts", "Verdicts.", "outcome")
        self._causes = counter("undecided", "Undecided verdicts.", "cause")
        self._findings = counter("findings", "Findings.", "check", "outcome")
        self._actions = counter("actions", "What was done about a verdict.", "action")
        self._calls = counter("judge_calls", "Answered calls to judges and services.")
        self._tokens = counter("judge_tokens", "Tokens that judges read and wrote.", "direction")
        self._cost = counter("judge_cost_usd", "The cost of the verdicts whose price is known.")
        self._judging = seconds("verdict", "Time to a verdict.")
        self._requests = counter("http_requests", "Answered requests.", "route", "status")
        self._answering = seconds("http_request", "Time to the first byte of an answer.", "route")
        self.in_progress = Gauge("remand_http_requests_in_progress", "POSTs in progress.", registry=registry)
        # A rate misses the first events of a series unless the series was there before, at zero.
        for outcome in get_args(Outcome):
            self._verdicts.labels(outcome)
        for cause in get_args(Cause):
            self._causes.labels(cause)
        registry.register(self)
        ProcessCollector(registry=registry)

    def judged(self, entry: Entry) -> None:
        verdict = entry.verdict
        if entry.ending:
            self._endings.setdefault(self._labels(entry), collections.Counter())[entry.ending] += 1
        self.spent(verdict.usage)
        if not entry.counts_as_verdict:
            return
        self._verdicts.labels(verdict.outcome).inc()
        if cause := verdict.cause:
            self._causes.labels(cause).inc()
        for finding in verdict.findings:
            self._findings.labels(finding.check, finding.outcome).inc()
        if entry.action:
            self._actions.labels(entry.action).inc()
        self._judging.observe(verdict.seconds)

    def spent(self, usage: Usage) -> None:
        self._calls.inc(usage.calls)
        self._tokens.labels("input").inc(usage.input_tokens)
        self._tokens.labels("output").inc(usage.output_tokens)
        self._cost.inc(usage.cost_usd or 0)

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._answering.labels(route).observe(seconds)

    def _labels(self, entry: Entry) -> tuple[str, ...]:
        policy = entry.policy_name or DEFAULT_NAME
        labels = (policy, *(entry.verdict.tags.get(key, "") for key in self._tag_keys))
        if labels in self._endings or len(self._endings) < MAX_TAG_COMBINATIONS:
            return labels
        return (policy, *(OTHER for _ in self._tag_keys))

    def collect(self) -> Iterator[Metric]:
        yield self._replies()
        yield self._broken_policies()
        log = self._log
        yield CounterMetricFamily("remand_log_written", "Verdicts committed to the log.", log.written)
        yield CounterMetricFamily("remand_log_dropped", "Verdicts that the log gave up on.", log.dropped)
        yield CounterMetricFamily("remand_log_failures", "Writes that found the log down.", log.failures)
        yield GaugeMetricFamily("remand_log_waiting", "Verdicts on their way to the log.", log.waiting)

    def _replies(self) -> Metric:
        names = ["policy", *self._tag_labels, "ending"]
        family = CounterMetricFamily("remand_replies", "Replies, by how they ended.", labels=names)
        untagged = [(policy, *("" for _ in self._tag_keys)) for policy in self._policies.served]
        at_zero = {labels: collections.Counter[str]() for labels in untagged}
        for labels, counts in (at_zero | self._endings).items():
            for ending in get_args(ReplyEnding):
                family.add_metric([*labels, ending], counts[ending])
        return family

    def _broken_policies(self) -> Metric:
        about = "Policies whose latest file could not be read."
        return GaugeMetricFamily("remand_policies_broken", about, len(self._policies.errors))
