"""The record of a request: its id, what the caller got, what was withheld on the way in, and its error."""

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
    ):
        op.add_column("remand_verdicts", column)
