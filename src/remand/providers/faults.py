"""What a vendor's error means: its cause, and whether another attempt may help."""

from __future__ import annotations

import contextlib
import email.utils
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from remand.apis.http import ApiError, read_error
from remand.errors import Cause, Fault, JudgeError

# Vendors send HTTP 429 for a rate limit, for an empty account and for an input that is too large.
# Few give a code that tells these apart, so their words have to.
_NO_MONEY = re.compile(
    r"insufficient.(quota|balance|credit|funds)|spend(ing)?.limit|usage limits|billing_|credit balance",
    re.IGNORECASE,
)
_LIMIT_FOR_THE_DAY = re.compile(r"per.?(day|month)|daily|monthly", re.IGNORECASE)
_RATE_LIMIT = re.compile(r"per.?(second|min)|too many requests|rate.?(limit|exceeded)", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"too (long|large)|too many (\w+ ){0,2}(tokens|bytes|characters)|context.?(length|window|size|limit)"
    r"|input tokens? exceed|exceeds? the max.{0,40}(tokens|characters|length|size)"
    r"|maximum (\w+ ){1,2}(length|size)|text units",
    re.IGNORECASE,
)
_OVER_ONE_REQUESTS_LIMIT = re.compile(r"request too large|text units(?! per)", re.IGNORECASE)
_BAD_KEY = re.compile("ExpiredToken|UnrecognizedClient|InvalidSignature|IncompleteSignature")
_NEEDS_PROFILE = re.compile("of an inference profile")
# Google names the limit that was reached only in the error's details, which a proxy may pass on as text.
_QUOTA_ID = re.compile(r"quota_?id\W{1,12}([\w-]{1,100})", re.IGNORECASE)
_KEY_LIKE = re.compile(r"(?=[\w+/=*-]{0,200}[\d*])[\w+/=*-]{20,}")

_OUTAGES: tuple[Fault, ...] = ("timeout", "throttled", "unreachable", "server_error")
_BY_STATUS: dict[int, Fault] = {
    0: "unreachable",
    401: "bad_credentials",
    402: "quota",
    403: "no_access",
    404: "not_found",
    408: "timeout",
    409: "server_error",
    413: "too_long",
    504: "timeout",
    529: "throttled",
}
MODEL_ERROR = 424  # Bedrock's status for a model whose output it could not parse


class CallFailed(JudgeError):
    """A vendor's error reply or, with status 0, no reply at all."""

    def __init__(self, who: str, status: int, error: ApiError, headers: Mapping[str, str] | None = None):
        headers = headers or {}
        message = error.message
        if status in (401, 403):  # these may echo the key or the signed request
            message = _KEY_LIKE.sub("[hidden]", message.partition("\n")[0][:1000])
        self.status = status
        self.error = replace(error, message=message[:1000])
        self.detail = ": ".join(filter(None, [error.code or error.type, message[:400]]))
        self.retry_after = _retry_after(headers)
        fault = _classify(status, self.error)
        self.retryable = fault in _OUTAGES and headers.get("x-should-retry") != "false"
        cause: Cause = "outage" if fault in _OUTAGES else "unreadable" if status == MODEL_ERROR else "config"
        happened = f"answered HTTP {status}" if status else "could not be reached"
        super().__init__(cause, f"{who} {happened}: {self.detail}", fault)


def _classify(status: int, error: ApiError) -> Fault | None:
    said = f"{error.type} {error.code} {error.message}"
    if status in (400, 403, 429) and _NO_MONEY.search(said):
        return "quota"
    if status == 429:
        if _LIMIT_FOR_THE_DAY.search(said):
            return "quota"
        return "too_long" if _OVER_ONE_REQUESTS_LIMIT.search(said) else "throttled"
    if status in (400, 422):
        if error.type in ("ThrottlingException", "ServiceQuotaExceededException") and _RATE_LIMIT.search(
            said
        ):
            return "throttled"
        if _NEEDS_PROFILE.search(said):
            return "needs_profile"
        return "too_long" if _TOO_LONG.search(said) else "bad_request"
    if status == 403 and _BAD_KEY.match(error.type):
        return "bad_credentials"
    return _BY_STATUS.get(status, "server_error" if status >= 500 else None)


def _retry_after(headers: Mapping[str, str]) -> float:
    with contextlib.suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)  # NaN becomes 0
    with contextlib.suppress(KeyError, ValueError):
        after = headers["retry-after"]
        if after[:1].isdigit():
            return float(after)
        return max(0.0, email.utils.parsedate_to_datetime(after).timestamp() - time.time())
    return 0.0


def failure(
    who: str, status: int, body: str, headers: Mapping[str, str], secrets: Iterable[Any]
) -> CallFailed:
    """The error for a reply's body, with every secret taken out."""
    error = read_error(body, headers)
    message = error.message or body
    if limits := ", ".join(dict.fromkeys(_QUOTA_ID.findall(body))):
        message = f"{limits}: {message}"
    for secret in secrets:
        if isinstance(secret, str) and len(secret) > 4:
            message = message.replace(secret, "[hidden]")
    return CallFailed(who, status, replace(error, message=message), headers)
