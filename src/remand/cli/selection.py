"""The options that pick verdicts from the log."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from remand.batch.progress import OUTCOMES
from remand.errors import ConfigError
from remand.records.selection import Selection

_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


def selection_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options; the command receives them as `selection`."""

    @click.option("--since", metavar="WHEN", help="Of a log: from a date, a time, or an age such as 7d.")
    @click.option("--until", metavar="WHEN", help="Of a log: up to then. A date includes its day.")
    @click.option("--tag", "tags", multiple=True, metavar="KEY:VALUE", help="Of a log; repeatable.")
    @click.option(
        "--outcome",
        "outcomes",
        multiple=True,
        type=click.Choice(OUTCOMES, case_sensitive=False),
        help="Of a log; repeatable.",
    )
    @click.option("--from-policy", metavar="NAME", help="Of a log: the verdicts of this policy.")
    @functools.wraps(command)
    def with_options(
        since: str | None,
        until: str | None,
        tags: tuple[str, ...],
        outcomes: tuple[str, ...],
        from_policy: str | None,
        **rest: Any,
    ) -> Any:
        for tag in tags:
            if ":" not in tag:
                raise ConfigError(f"--tag is written KEY:VALUE, such as tenant:acme; not {tag!r}")
        selection = Selection(
            since=None if since is None else _moment("--since", since),
            until=None if until is None else _moment("--until", until, end_of_day=True),
            tags=tags,
            outcomes=outcomes,
            policy=from_policy,
        )
        return command(selection=selection, **rest)

    return with_options


def ago(age: str) -> datetime | None:
    """The moment that lies an age such as 12h, 30d or 8w back. None if the text is no age."""
    match = re.fullmatch(r"(\d{1,4}) *(h|hours?|d|days?|w|weeks?)", age.strip().lower())
    return datetime.now(UTC) - timedelta(**{_UNITS[match[2][0]]: int(match[1])}) if match else None


def _moment(option: str, text: str, *, end_of_day: bool = False) -> datetime:
    if moment := ago(text):
        return moment
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        examples = "2027-01-31, 2027-01-31T09:30 or 7d"
        raise ConfigError(
            f"{option} takes a date, a time or an age, such as {examples}; not {text!r}"
        ) from None
    is_date = len(text.strip()) <= len("2027-01-31")
    return moment + timedelta(days=1) if is_date and end_of_day else moment
