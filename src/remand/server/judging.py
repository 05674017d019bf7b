"""What every route that judges starts with: the request's policy, its tags and its recorder."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from starlette.requests import Request

from remand.errors import CaseError
from remand.guard import Guard
from remand.records.log import VerdictLog
from remand.server.gate import client_of
from remand.server.metrics import Metrics
from remand.server.policies import DEFAULT_NAME, NO_POLICIES, Policies, Policy
from remand.server.recorder import RequestRecorder
from remand.server.replies import Refusal
from remand.tagging import valid_tags

POLICY_HEADER = "x-remand-policy"
TAGS_HEADER = "x-remand-tags"


@dataclass
class Judging:
    policies: Policies
    log: VerdictLog
    metrics: Metrics
    metadata_tags: Sequence[str] = ()  # the keys of a vendor's request metadata that become tags

    def policy_of(self, request: Request) -> Policy:
        """The policy that the request names, if its token may use it."""
        name, allowed = _header(request, POLICY_HEADER), client_of(request).policies
        if allowed:
            name = name or allowed[0]
            # A lone policy also answers to `default`. Policies that don't exist are refused alike.
            chosen = self.policies.get(name)
            if name not in allowed and not (chosen and chosen.name in allowed):
                raise Refusal(403, f"this token may not use the policy {name[:100]!r}")
        if policy := self.policies.get(name or DEFAULT_NAME):
            return policy
        if self.policies is NO_POLICIES:
            raise Refusal(404, "this gateway only shows its log; start it with --policy to judge")
        if name:
            raise Refusal(404, f"there is no policy named {name[:100]!r}")
        raise Refusal(404, f"there is no policy named {DEFAULT_NAME}; choose one with {POLICY_HEADER}")

    def begin(self, policy: Policy) -> tuple[Guard, RequestRecorder]:
        """The guard that one request keeps to its end, whatever is reloaded meanwhile."""
        recorder = RequestRecorder(self.log if policy.store_text else self._log_without_text, self.metrics)
        return policy.guard.recording_to(recorder), recorder

    @cached_property
    def _log_without_text(self) -> VerdictLog:
        log = copy.copy(self.log)  # it shares the writer
        log.store_text = False
        return log


def header_tags(request: Request) -> dict[str, str]:
    """The header's tags, with those of the client's token laid over them. They win over a body's."""
    return parse_tags(_header(request, TAGS_HEADER)) | dict(client_of(request).tags)


def client_name(request: Request) -> str:
    """The client's name in the file of tokens. It is empty for every other token."""
    return client_of(request).name


def parse_tags(text: str) -> dict[str, str]:
    """Tags that are written as `tenant=acme,conversation=c7`."""
    tags: dict[str, str] = {}
    for pair in filter(str.strip, text.split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise CaseError(f"{TAGS_HEADER} must look like tenant=acme,conversation=c7")
        if tags.setdefault(key, value) != value:
            raise CaseError(f"{TAGS_HEADER} gives the tag {key[:70]!r} two values")
    return valid_tags(tags)


def _header(request: Request, name: str) -> str:
    """Starlette reads a header's bytes as Latin-1, but clients send UTF-8."""
    try:
        return ",".join(request.headers.getlist(name)).encode("latin-1").decode().strip()
    except UnicodeError:
        raise CaseError(f"the header {name} is not UTF-8") from None
