"""The routes that say how the gateway is: its health, its figures and its policies."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import Response

from remand.records.database import LogUnavailable
from remand.records.health import failing_judges
from remand.records.log import VerdictLog
from remand.server.gate import METRICS_PATH
from remand.server.judging import Judging
from remand.server.metrics import Metrics
from remand.server.policies import NO_POLICIES, Policy
from remand.server.replies import Json


def health_routes(log: VerdictLog) -> APIRouter:
    router = APIRouter(tags=["status"])

    @router.get("/healthz")
    async def health() -> Response:
        """200, or 503 while verdicts can't be written to the log."""
        return Json({"status": "log down"}, 503) if log.outage else Json({"status": "ok"})

    @router.get("/livez")
    async def liveness() -> Response:
        """200 while the process is up, whatever is wrong with the log or a judge."""
        return Json({"status": "ok"})

    return router


def metrics_route(metrics: Metrics) -> APIRouter:
    router = APIRouter(tags=["status"])

    @router.get(METRICS_PATH, response_class=Response)
    def prometheus() -> Response:
        """This process's figures in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router


def status_routes(judging: Judging) -> APIRouter:
    router = APIRouter(tags=["status"])
    policies, log = judging.policies, judging.log

    @router.get("/v1/status")
    def status() -> Response:
        """`ok`, or `degraded` with what is wrong: the log, policy files, or judges that don't answer."""
        outage, judges = log.outage, []
        try:
            if not outage:
                with log.database.snapshot() as connection:
                    judges = failing_judges(connection)
        except LogUnavailable as error:
            outage = str(error)
        faults = {
            "log": outage,
            "folder": policies.folder_error,
            "policies": policies.errors,
            "judges": judges,
        }
        return Json(
            {"status": "degraded" if any(faults.values()) else "ok", **faults, "database": log.database.name}
        )

    @router.get("/v1/policy")
    async def policy(request: Request) -> Response:
        """The policy that `x-remand-policy` chooses: its version, and its checks' names and thresholds."""
        if policies is NO_POLICIES:
            return Json({"fingerprint": None, "checks": []})
        return Json(_described(judging.policy_of(request)))

    @router.get("/v1/policies")
    async def every_policy() -> Response:
        """The policies in force, and by name the mistake in each file that could not be read."""
        served = [_described(policy) for _, policy in sorted(policies.served.items())]
        return Json({"policies": served, "errors": policies.errors})

    return router


def _described(policy: Policy) -> dict[str, Any]:
    guard = policy.guard
    return {
        "name": policy.name,
        "version": guard.version,
        "fingerprint": guard.checker.fingerprint,
        "checks": [{"name": check.name, "threshold": check.threshold} for check in guard.checks],
        "demands": {check.name: check.demand for check in guard.checks},
    }
