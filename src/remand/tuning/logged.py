"""Choosing the verdicts of a log that a policy is measured on."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from remand.batch import Data, Source
from remand.errors import ConfigError, require
from remand.tuning.wording import listed

if TYPE_CHECKING:
    from remand.guard import Guard


def source_for(guard: Guard, data: Data) -> Source:
    """Of a log, the verdicts of this guard's policy. A label on another's says nothing about these checks."""
    source = Source.of(data)
    if not source.is_log or source.selection.policy is not None:
        return source
    require("log", "sqlalchemy", "alembic")
    from remand.records.examples import policy_names

    names = policy_names(str(source.data))
    if len(names) < 2:
        return source
    if guard.name not in names:
        choices = listed([name or '"" (no name)' for name in names])
        raise ConfigError(f"the log has verdicts of {choices}; say which to read with --from-policy NAME")
    return replace(source, selection=replace(source.selection, policy=guard.name))
