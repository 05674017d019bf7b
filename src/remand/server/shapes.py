"""The replies of the HTTP API, as its OpenAPI description shows them."""

from __future__ import annotations

import operator
from typing import Any

from pydantic import BaseModel, Field

from remand.errors import Cause
from remand.verdict import Outcome


class Span(BaseModel):
    """Offsets into the output, in Unicode code points. `end` is exclusive."""

    start: int
    end: int


class Finding(BaseModel):
    check: str
    outcome: Outcome
    score: int | None
    threshold: float
    justification: str
    judge: str
    spans: list[Span]
    cause: Cause | None


class Usage(BaseModel):
    calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    cached_tokens: int = Field(0, exclude_if=operator.not_, description="Left out if there are none.")


class Verdict(BaseModel):
    id: str
    outcome: Outcome = Field(description="Use the output only on `pass`.")
    score: int | None
    cause: Cause | None
    justification: str
    findings: list[Finding]
    usage: Usage
    seconds: float
    tags: dict[str, str] = Field({}, exclude_if=operator.not_, description="Left out if there are none.")


class Fault(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class Error(BaseModel):
    error: Fault


ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": Error, "description": meaning}
    for status, meaning in {
        401: "The token is missing or wrong.",
        403: "The request came from another web page or host, or its token does not open this.",
        404: "There is no such policy, route or record.",
        413: "The body is too large.",
        415: "The body is declared as something other than JSON.",
        422: "The request is malformed.",
        503: "The gateway is overloaded, or its log is down. Try again.",
    }.items()
}
