"""The queue of approvals over HTTP, and its figures for Prometheus."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query
from prometheus_client.core import GaugeMetricFamily, Metric
from pydantic import Field, StrictBool, StringConstraints
from starlette.responses import Response

from remand.records.approvals import Approvals
from remand.records.database import Database, LogUnavailable
from remand.server.dashboard import Id, Strict
from remand.server.replies import Json, Refusal
from remand.server.shapes import ERRORS

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class ApprovalsQuery(Strict):
    limit: int = Field(100, ge=1, le=1000)


class ApprovalAnswer(Strict):
    approved: StrictBool
    by: Name | None = Field(None, description="The approver's name, for the log.")


def approval_routes(database: Database) -> APIRouter:
    router = APIRouter(prefix="/v1", responses=ERRORS, tags=["approvals"])
    approvals = Approvals(database)

    @router.get("/approvals")
    def pending(query: Annotated[ApprovalsQuery, Query()]) -> Response:
        """The pending approvals, oldest first. Each has its call unmasked, as it would run."""
        return Json({"approvals": approvals.pending(query.limit), "total": approvals.backlog().pending})

    @router.post("/approvals/{id}")
    def answer(id: Id, body: ApprovalAnswer) -> Response:
        """Approve or decline. The first answer stands."""
        state = approvals.answer(id, body.approved, body.by)
        if state is None:
            raise Refusal(404, "there is no such approval, or it has expired")
        if state != "pending":
            raise Refusal(409, f"it was {'declined' if state == 'declined' else 'approved'} already")
        return Json({"id": id, "approved": body.approved, "by": body.by})

    return router


class ApprovalMetrics:
    """They are read from the log, so every process that shares it gives the same."""

    def __init__(self, database: Database) -> None:
        self._approvals = Approvals(database)

    def collect(self) -> Iterator[Metric]:
        try:
            self._approvals.forget_expired()
            backlog = self._approvals.backlog()
        except LogUnavailable:
            return  # the other metrics are needed most while the log is down
        yield GaugeMetricFamily("remand_approvals_pending", "Approvals that wait.", backlog.pending)
        about = "How long the oldest approval has waited."
        yield GaugeMetricFamily("remand_approvals_oldest_seconds", about, backlog.oldest_seconds)
