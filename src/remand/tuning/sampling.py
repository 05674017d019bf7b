"""A sheet of the judged rows that are most worth labelling."""

from __future__ import annotations

import random
from collections.abc import Iterable
from typing import Any

from remand.batch import Data, JudgedRow, Source, read_judged
from remand.batch.logged import masked_faults
from remand.datasets.columns import CHECK_LABEL, Columns, column_key
from remand.errors import ConfigError
from remand.tuning.strata import SMALLEST_SAMPLE, draw

WEIGHT_DECIMALS = 4


def sample(judged: Data, size: int = 100, *, seed: int = 0) -> list[dict[str, Any]]:
    """Rows of a judged file, shuffled, with their own columns, an empty `label` and a `sample_weight`.

    They are picked by strata of outcome and score. The verdicts are left off, so that they sway nobody.
    """
    if type(size) is not int or size < SMALLEST_SAMPLE:
        raise ConfigError(f"a sample needs at least {SMALLEST_SAMPLE} rows, not {size!r}")
    source = Source.of(judged)
    rows = [row for row in read_judged(source) if _can_be_labelled(row)]
    if not rows:
        raise ConfigError(f"{source.name} has no rows to label")

    chosen = draw([(row.outcome or "undecided", row.score) for row in rows], size, random.Random(seed))
    # A file that is itself a weighted sample passes its weights on.
    is_weighted = all(row.weight for row in rows)
    columns = Columns(source.columns)
    sheet = []
    for place, weight in chosen.items():
        row = rows[place]
        weight *= (row.weight or 1) if is_weighted else 1
        old_labels = _label_columns(row.fields, columns)
        own = {name: value for name, value in row.fields.items() if name not in old_labels}
        sheet.append(own | {"label": "", "sample_weight": round(weight, WEIGHT_DECIMALS)})
    return sheet


def _can_be_labelled(row: JudgedRow) -> bool:
    """A line that could not be read has no reply to look at, and a fault that is masked can't be seen."""
    return not masked_faults(row.fields) and (row.outcome != "undecided" or bool(row.output))


def _label_columns(names: Iterable[str], columns: Columns) -> set[str]:
    """Earlier labels and weights, which would be read in place of the new ones."""
    roles = {name: columns.role(name) or column_key(name) for name in names}
    return {
        name
        for name, role in roles.items()
        if role in ("label", "sample_weight") or role.startswith(CHECK_LABEL)
    }
