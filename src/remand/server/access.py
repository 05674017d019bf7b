"""The gateway's tokens, and what each one opens."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from remand.errors import CaseError, ConfigError, unknown
from remand.policy.document import load_document
from remand.tagging import valid_tags
from remand.values import items

MIN_TOKEN = 8

_SETTINGS = ("token", "policies", "tags")

logger = logging.getLogger("remand.server")


@dataclass(frozen=True)
class Client:
    """Whoever holds one token."""

    role: Literal["owner", "check", "metrics"]
    name: str = ""  # as the file of tokens has it
    policies: tuple[str, ...] = ()  # those that it may use, with its default first; empty for all
    tags: Mapping[str, str] = field(default_factory=dict)  # put on each of its verdicts


OWNER = Client("owner")


class TokenFile:
    """A file that gives each client its own token. A mistake in it is raised at the start."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.clients = self._read()  # by the digests of their tokens

    def reload(self) -> None:
        try:
            self.clients = self._read()
        except ConfigError as error:
            logger.error("the tokens stay as they were: %s", error)
        else:
            logger.info("reloaded the tokens of %s clients", f"{len(self.clients):,}")

    def check_policies(self, served: Iterable[str]) -> None:
        """Refuse a client that is bound to a policy which does not exist, since it could never ask."""
        names = set(served)
        for client in self.clients.values():
            for name in client.policies:
                if name not in names:
                    raise ConfigError(f"{self.path}: {client.name}: {unknown('policy', name, sorted(names))}")

    def _read(self) -> dict[bytes, Client]:
        document = load_document(self.path)
        if not isinstance(document, dict):
            raise ConfigError(f"{self.path} must map each client's name to its token, policies and tags")
        clients: dict[bytes, Client] = {}
        for name, settings in document.items():
            # No message names a client until it has settings, since a token may have been written as a name.
            if not isinstance(settings, dict) or "token" not in settings:
                raise ConfigError(f"{self.path}: each client needs a `token` and its `policies`")
            try:
                client = _client(str(name), settings)
            except (ConfigError, CaseError) as error:
                raise ConfigError(f"{self.path}: {name}: {error}") from None
            other = clients.setdefault(_digest(settings["token"]), client)
            if other is not client:
                raise ConfigError(f"{self.path}: {other.name} and {name} have the same token")
        return clients


def _client(name: str, settings: Mapping[Any, Any]) -> Client:
    for key in settings:
        if key not in _SETTINGS:
            raise unknown("setting", key, _SETTINGS)
    _check_token(settings["token"])
    policies = tuple(str(policy) for policy in items(settings.get("policies")))
    if not policies:
        raise ConfigError("`policies` must name the policies that it may use")
    tags = valid_tags(settings.get("tags"))
    if len(tags) < len(settings.get("tags") or ()):
        raise ConfigError("a tag has no value")
    return Client("check", name, policies, tags)


@dataclass(frozen=True)
class Access:
    """Who may ask, and how much. Without any token, only loopback is answered."""

    token: str | None = field(default=None, repr=False)  # opens every route
    max_body: int = 8_000_000  # bytes
    max_requests: int = 1000  # POSTs in progress
    check_token: str | None = field(default=None, repr=False)  # opens the routes that judge
    metrics_token: str | None = field(default=None, repr=False)  # opens `/metrics` alone
    tokens: TokenFile | None = None

    @property
    def needs_token(self) -> bool:
        return bool(self.token or self.check_token or self.metrics_token or self.tokens)

    def validate(self) -> None:
        variables = {
            "REMAND_TOKEN": self.token,
            "REMAND_CHECK_TOKEN": self.check_token,
            "REMAND_METRICS_TOKEN": self.metrics_token,
        }
        clients = self.tokens.clients if self.tokens else {}
        holders = {digest: f"the token of {client.name}" for digest, client in clients.items()}
        for variable, token in variables.items():
            if token is None:
                continue
            _check_token(token)
            other = holders.setdefault(_digest(token), variable)
            if other != variable:
                raise ConfigError(f"{variable} must differ from {other}, or one opens what the other does")

    def client_with(self, offered: Iterable[str]) -> Client | None:
        """The holder of the first of these tokens that is known.

        Digests are compared, so the time that it takes says nothing about a token.
        """
        shared = (self.token, OWNER), (self.check_token, _CHECKER), (self.metrics_token, _SCRAPER)
        holders = {_digest(token): client for token, client in shared if token}
        clients = self.tokens.clients if self.tokens else {}
        for digest in map(_digest, offered):
            if client := clients.get(digest) or holders.get(digest):
                return client
        return None


_CHECKER, _SCRAPER = Client("check"), Client("metrics")


def _check_token(token: object) -> None:
    if not isinstance(token, str):
        raise ConfigError("a token must be text; put it in quotes")
    if len(token.strip()) < MIN_TOKEN or not token.isascii() or not token.isprintable():
        raise ConfigError(f"a token needs at least {MIN_TOKEN} ASCII characters; try `openssl rand -hex 24`")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.strip().encode()).digest()
