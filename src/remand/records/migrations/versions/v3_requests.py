"""The record of a request, a label's note, the criteria's words, and the queue of approvals."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    for column in (
        sa.Column("request", sa.Text),
        sa.Column("delivered", sa.Text),
        sa.Column("withheld", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("marks", sa.JSON),
        sa.Column("would", sa.Text),
        sa.Column("note", sa.Text),
        sa.Column("started", sa.DateTime(timezone=True)),
        sa.Column("criteria", sa.JSON),
    ):
        op.add_column("remand_verdicts", column)
    which = sa.text("request IS NOT NULL")
    op.create_index(
        "remand_requests", "remand_verdicts", ["request"], sqlite_where=which, postgresql_where=which
    )
    op.create_table(
        "remand_approvals",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, unique=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires", sa.DateTime(timezone=True), nullable=False, index=True),
        sa.Column("policy_name", sa.Text),
        sa.Column("tags", sa.JSON),
        sa.Column("approver", sa.Text),
        sa.Column("shown", sa.JSON),
    )
