"""The gateway as an ASGI application."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Scope

from remand.errors import CaseError, ConfigError, RemandError
from remand.guard import Guard
from remand.records.database import LogUnavailable
from remand.records.log import VerdictLog
from remand.server.access import Access
from remand.server.approvals import ApprovalMetrics, approval_routes
from remand.server.check import CHECK_PATH, check_routes
from remand.server.dashboard import log_routes, page_routes
from remand.server.gate import Gate, require_full_access, require_metrics_access
from remand.server.judging import Judging
from remand.server.litellm import litellm_routes
from remand.server.metrics import Metrics
from remand.server.policies import NO_POLICIES, Policies
from remand.server.proxy import Proxy
from remand.server.recorder import log_is_down
from remand.server.replies import Refusal, no_such_route, vendor_of
from remand.server.status import health_routes, metrics_route, status_routes
from remand.server.upstream import Upstream
from remand.tagging import valid_tags
from remand.values import items

_REFUSED = (RemandError, RequestValidationError, HTTPException, RecursionError)

logger = logging.getLogger("remand")


def create_app(
    guard: Guard | Policies | None,
    log: VerdictLog,
    *,
    access: Access | None = None,
    upstream: Upstream | Sequence[Upstream] | None = None,
    hold: bool = False,
    metadata_tags: Sequence[str] = (),
    metric_tags: Sequence[str] = (),
) -> FastAPI:
    """Without a guard it only shows the log.

    `metadata_tags` are the keys of a vendor's request metadata that become tags, and `metric_tags` the tags
    that become Prometheus labels.
    """
    if (upstream and guard is None) or (isinstance(guard, Guard) and guard.watcher):
        raise ConfigError("the gateway needs a guard that blocks; give --policy FILE or -c CRITERION")
    for key in (*items(metadata_tags), *items(metric_tags)):
        valid_tags({key: ""})
    policies = Policies(guard) if isinstance(guard, Guard) else guard or NO_POLICIES
    access = access or Access()
    metrics = Metrics(log, policies, items(metric_tags))
    metrics.registry.register(ApprovalMetrics(log.database))
    judging = Judging(policies, log, metrics, items(metadata_tags))
    proxy = Proxy(judging, {each.vendor: each for each in items(upstream)}, hold)

    app = FastAPI(
        title="remand",
        summary="A judge between a model and whoever uses its output.",
        version=version("remand"),
        docs_url=None,  # these two pages load scripts from other hosts
        redoc_url=None,
        redirect_slashes=False,
        # FastAPI's own error events and the dashboard's addresses may hold judged text.
        telemetry={"logs": False, "operation_spans": False, "exclude": _is_untraced},
        exception_handlers=dict.fromkeys(_REFUSED, _refuse),
    )
    app.add_middleware(Gate, access=access, metrics=metrics)
    for router in (check_routes(judging), proxy.routes(), litellm_routes(judging), health_routes(log)):
        app.include_router(router)
    for router in (status_routes(judging), log_routes(log.database), approval_routes(log.database)):
        app.include_router(router, dependencies=[Depends(require_full_access)])
    app.include_router(metrics_route(metrics), dependencies=[Depends(require_metrics_access)])
    app.include_router(page_routes())
    if access.needs_token:
        _describe_token(app.openapi())
    return app


def _is_untraced(scope: Scope) -> bool:
    """Only the routes that judge are traced, and all of them are POSTs."""
    return scope.get("method") != "POST" or scope["path"].startswith(("/v1/verdicts/", "/v1/approvals/"))


def _describe_token(description: dict[str, Any]) -> None:
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}]
    for path in ("/healthz", "/livez"):
        description["paths"][path]["get"]["security"] = []


async def _refuse(request: Request, error: Exception) -> Response:
    return _refusal_for(error, request.scope["path"]).reply(vendor_of(request.scope))


def _refusal_for(error: Exception, path: str) -> Refusal:
    """No message repeats the body that was sent."""
    match error:
        case Refusal():
            return error
        case CaseError():
            return Refusal(422, str(error))
        case RequestValidationError():
            return Refusal(422, "; ".join(map(_mistake, error.errors()[:3])))
        case HTTPException(status_code=400) | RecursionError():
            return Refusal(422, "the body is not JSON in UTF-8, or is nested too deeply")
        case HTTPException(status_code=404):
            return no_such_route()
        case HTTPException(status_code=405) if path != CHECK_PATH:  # such as a GET of stored completions
            return no_such_route()
        case HTTPException():
            return Refusal(error.status_code, error.detail, error.headers)
    logger.error("%s", error)
    is_the_log = isinstance(error, LogUnavailable | ConfigError)
    return log_is_down() if is_the_log else Refusal(500, "the gateway failed")


def _mistake(error: Any) -> str:
    if error["type"] == "json_invalid":
        return f"the body is not JSON: {error['ctx']['error']} at character {error['loc'][1]}"
    place = ".".join(map(str, error["loc"][1:]))[:80] or "the body"
    reason = "there is no such field" if error["type"] == "extra_forbidden" else error["msg"]
    return f"{place}: {reason}"
