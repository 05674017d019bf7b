"""The options that every judging command takes, and the guard that they describe."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import click

from remand.case import MAX_CHARACTERS
from remand.errors import CaseError, ConfigError
from remand.guard import Guard
from remand.image import Image
from remand.records.entry import NO_LOG

EXIT_STATUS = {"pass": 0, "fail": 1, "undecided": 3}
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


@dataclass(frozen=True)
class GuardOptions:
    """Plain data, so that another process can build the same guard."""

    policy: Path | None
    criteria: tuple[str, ...]
    judges: tuple[str, ...]
    threshold: float | None
    timeout: float | None

    @property
    def overrides(self) -> dict[str, Any]:
        """The arguments of `Guard` that were given as options. Several judges make a cascade."""
        judge = self.judges[0] if len(self.judges) == 1 else list(self.judges) or None
        given: dict[str, Any] = {"judge": judge, "threshold": self.threshold, "timeout": self.timeout}
        return {name: value for name, value in given.items() if value is not None}

    def guard(self, *, explain_by_default: bool = False, **overrides: Any) -> Guard:
        """The policy with the options laid over it, and the criteria added."""
        settings = self.overrides | overrides
        if self.policy:
            from remand.policy.reader import read_policy

            settings = read_policy(self.policy, Guard, settings)
        if explain_by_default:
            settings.setdefault("explain", True)
        checks = [*settings.pop("checks", ()), *self.criteria]
        if not checks:
            raise ConfigError("there is nothing to check; give -c CRITERION, or a --policy that has checks")
        # Most commands run no action, so a policy that asks for approvals needs no log for them.
        settings["record"] = settings.get("record") or NO_LOG
        return Guard(checks, **settings)


def guard_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the shared options; the command receives them as `options` and `as_json`."""

    @functools.wraps(command)
    def with_one_policy(each_policy: list[GuardOptions], **rest: Any) -> Any:
        if len(each_policy) > 1:
            raise click.UsageError("give --policy once; `remand eval` is the command that compares several")
        return command(options=each_policy[0], **rest)

    return policy_options(with_one_policy)


def policy_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The same, for a command that takes several policies. It receives `each_policy` and `as_json`."""

    @click.option(
        "--policy",
        "policies",
        multiple=True,
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="A YAML or JSON policy.",
    )
    @click.option(
        "-c", "--criterion", "criteria", multiple=True, metavar="TEXT", help="A criterion; repeatable."
    )
    @click.option(
        "--judge", "judges", multiple=True, metavar="NAME", help="local (the default), bedrock:ID, ..."
    )
    @click.option("--threshold", type=float, metavar="N", help="The lowest passing score; 70 by default.")
    @click.option("--timeout", type=float, metavar="SECONDS", help="For one verdict; 30 by default.")
    @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
    @functools.wraps(command)
    def with_options(
        policies: tuple[Path, ...],
        criteria: Any,
        judges: Any,
        threshold: float | None,
        timeout: Any,
        **rest: Any,
    ) -> Any:
        whole = int(threshold) if threshold is not None and threshold.is_integer() else threshold
        distinct: list[Path | None] = [*dict.fromkeys(policies)] or [None]
        each_policy = [GuardOptions(policy, criteria, judges, whole, timeout) for policy in distinct]
        return command(each_policy=each_policy, **rest)

    return with_options


def read_text(file: BinaryIO, name: str) -> str:
    raw = file.read(4 * MAX_CHARACTERS + 1)
    if len(raw) > 4 * MAX_CHARACTERS:
        raise CaseError(f"{name} is past the limit of {MAX_CHARACTERS:,} characters")
    if b"\0" not in raw:  # UTF-16 would decode, with a NUL inside every word
        with contextlib.suppress(UnicodeDecodeError):
            return raw.decode("utf-8-sig")
    raise CaseError(f"{name} is not UTF-8 text; save it as UTF-8")


def read_evidence(path: Path) -> str | Image:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Image(path)
    with path.open("rb") as file:
        return re.sub("\r\n?", "\n", read_text(file, str(path)))


context_option = click.option(
    "--context",
    "contexts",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Evidence, as text or a picture; repeatable.",
)
