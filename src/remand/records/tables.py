"""The verdict log's tables as they are today. A change here needs a migration."""

from __future__ import annotations

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import TSVECTOR

REVISION = "3"
VERSION_TABLE = "remand_schema"

metadata = sa.MetaData()

verdicts = sa.Table(
    "remand_verdicts",
    metadata,
    sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True, index=True),
    sa.Column("time", sa.DateTime(timezone=True), nullable=False, index=True),  # UTC
    sa.Column("policy", sa.Text, nullable=False),  # its version
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("score", sa.Integer),
    sa.Column("cause", sa.Text),
    sa.Column("action", sa.Text),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("calls", sa.Integer, nullable=False),
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("cost_usd", sa.Double),
    sa.Column("run", sa.Text, index=True),
    sa.Column("step", sa.Text),
    sa.Column("blamed", sa.Text),
    sa.Column("label", sa.Text),
    sa.Column("images", sa.Integer, nullable=False),  # only their number, since they can't be masked
    sa.Column("fault_masked", sa.Boolean, nullable=False),  # it failed for a value that is now masked
    sa.Column("findings", sa.JSON, nullable=False),
    sa.Column("terms", sa.Text().with_variant(TSVECTOR, "postgresql"), nullable=False),  # see search.py
    sa.Column("output", sa.Text),  # null, as are the next two, where no text is kept
    sa.Column("input", sa.Text),
    sa.Column("evidence", sa.JSON(none_as_null=True)),  # the rest of the case
    sa.Column("policy_name", sa.Text),
    sa.Column("tags", sa.JSON(none_as_null=True)),
    sa.Column("turn", sa.Integer),
    sa.Column("blame", sa.Text),
    sa.Column("shadow_of", sa.Text),
    sa.Column("approved", sa.Boolean),
    sa.Column("approver", sa.Text),
    sa.Column("ending", sa.Text),
    sa.Column("cached_tokens", sa.BigInteger, nullable=False, server_default="0"),
    # False for a shadow's verdict and for a chain's unchecked step, which no list or figure counts.
    sa.Column("traffic", sa.Boolean, nullable=False, server_default=sa.true()),
    sa.Column("checks", sa.Text),  # JSON of each finding's check and outcome alone, which is quick to count
    sa.Column("request", sa.Text),
    # These three, like `ending`, are set on the last row of a request.
    sa.Column("delivered", sa.Text),
    sa.Column("withheld", sa.JSON(none_as_null=True)),
    sa.Column("error", sa.Text),
    sa.Column("marks", sa.JSON(none_as_null=True)),  # see marks.py
    sa.Column("would", sa.Text),  # what a shadow would have done
    sa.Column("note", sa.Text),  # why the label was given
    sa.Column("started", sa.DateTime(timezone=True)),  # when the request began
    sa.Column("criteria", sa.JSON(none_as_null=True)),  # the owner's words, by the name of the check
    # The migrations limit these three to the rows that have such a value.
    sa.Index("remand_requests", "request"),
    sa.Index("remand_policy_names", "policy_name"),
    sa.Index("remand_shadows", "shadow_of", "outcome", "policy_name"),
)

# Explained in approvals.py.
approvals = sa.Table(
    "remand_approvals",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, unique=True),  # a hash of what is asked for; null once it is used
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("time", sa.DateTime(timezone=True), nullable=False),
    sa.Column("expires", sa.DateTime(timezone=True), nullable=False, index=True),
    sa.Column("policy_name", sa.Text),
    sa.Column("tags", sa.JSON(none_as_null=True)),
    sa.Column("approver", sa.Text),
    sa.Column("shown", sa.JSON(none_as_null=True)),  # what the approver reads; null once answered
)

# The next three are explained in totals.py.
totals = sa.Table(
    "remand_totals",
    metadata,
    sa.Column("period", sa.Integer, primary_key=True),  # in seconds
    sa.Column("start", sa.BigInteger, primary_key=True),  # Unix time
    sa.Column("measure", sa.Text, primary_key=True),
    sa.Column("amount", sa.Double, nullable=False),
)

filters = sa.Table(
    "remand_filters",
    metadata,
    sa.Column("terms", sa.Text, primary_key=True),  # of a policy and tags, sorted
    sa.Column("through", sa.BigInteger, nullable=False),  # the last `seq` that its totals include
)

filter_totals = sa.Table(
    "remand_filter_totals",
    metadata,
    sa.Column("terms", sa.Text, primary_key=True),
    sa.Column("period", sa.Integer, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("measure", sa.Text, primary_key=True),
    sa.Column("amount", sa.Double, nullable=False),
)
