"""The review queue: the log's verdicts that are most worth labelling, drawn as `remand sample` draws them."""

from __future__ import annotations

import random
from collections import Counter
from typing import Any

import sqlalchemy as sa

from remand.records import search
from remand.records.examples import CAN_BE_LABELLED, why_label_is_unused
from remand.records.queries import fetch
from remand.records.search import LAST_SEQ, Scope
from remand.records.tables import verdicts
from remand.tuning.strata import draw

MAX_VERDICTS = 10_000  # the latest that a queue is drawn from

_FACTS = sa.select(*verdicts.c["id", "policy_name", "outcome", "score", "label"]).where(CAN_BE_LABELLED)


def queue(connection: sa.Connection, scope: Scope, limit: int) -> dict[str, Any]:
    """Unlabelled verdicts in random order, so that a person may stop anywhere and still have a fair sample.

    Labels are weighted within a policy, so where the scope has several, the commonest is taken.
    """
    latest = search.newest(connection, "", [], scope, LAST_SEQ, MAX_VERDICTS)
    usable = fetch(connection, _FACTS.where(verdicts.c.seq.in_(latest)))
    policies = Counter(row["policy_name"] for row in usable)
    policy = max(policies, key=policies.__getitem__, default=scope.policy)
    rows = [row for row in usable if row["policy_name"] == policy]
    labelled = sum(row["label"] is not None for row in rows)
    # The labelled verdicts take part in the draw, so that its bands are those by which labels are weighted.
    results = [(row["outcome"], row["score"]) for row in rows]
    drawn = draw(results, labelled + limit, random.Random()) if rows else {}
    ids = [rows[place]["id"] for place in drawn if rows[place]["label"] is None][:limit]
    # It takes the whole text to tell that masking has hidden another rule's fault.
    whole = fetch(connection, verdicts.select().where(verdicts.c.id.in_(ids)))
    unused = {row["id"] for row in whole if why_label_is_unused(row)}
    return {
        "policy": policy,
        "ids": [id for id in ids if id not in unused],
        "labelled": labelled,
        "unlabelled": len(rows) - labelled - len(unused),
    }
