"""`remand prune`."""

from __future__ import annotations

from datetime import datetime

import click

from remand.cli.selection import ago
from remand.cli.show import echo_json
from remand.errors import ConfigError, require
from remand.tagging import valid_tags


@click.command("prune")
@click.option("--db", envvar="REMAND_DB", default="sqlite:///verdicts.db", metavar="URL", help="The log.")
@click.option("--older-than", "age", metavar="AGE", help="Such as 12h, 30d or 8w.")
@click.option(
    "--tag",
    "tags",
    multiple=True,
    metavar="KEY:VALUE",
    help="Erase the verdicts with this tag, labelled ones too; repeat it for those that have several.",
)
@click.option("--labelled", is_flag=True, help="Delete labelled verdicts too.")
@click.option("--dry-run", is_flag=True, help="Only count them.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    db: str, age: str | None, tags: tuple[str, ...], labelled: bool, dry_run: bool, as_json: bool
) -> None:
    """Delete old verdicts from the log, or erase one customer's.

    --tag rewrites the log's files, so that none of the text is left in them. Writers wait meanwhile.
    """
    require("log", "sqlalchemy", "alembic")
    from remand.records.database import Database
    from remand.records.erasing import erase
    from remand.records.pruning import prune

    database, before = Database(db, create=False), None if age is None else _cutoff(age)
    if tags:
        counts = erase(database, _tags(tags), before, dry_run=dry_run)
    elif before:
        counts = prune(database, before, labelled=labelled, dry_run=dry_run)
    else:
        raise click.UsageError("give --older-than AGE or --tag KEY:VALUE")
    if as_json:
        echo_json(counts)
        return
    verb = "Would have deleted" if dry_run else "Deleted"
    approvals = f" and {_counted(counts['approvals'], 'approval')}" if counts.get("approvals") else ""
    kept = f", and kept {counts['kept_labelled']:,} with a label" if counts["kept_labelled"] else ""
    click.echo(f"{verb} {_counted(counts['deleted'], 'verdict')}{approvals}{kept}.")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _tags(written: tuple[str, ...]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for tag in written:
        key, colon, value = tag.partition(":")
        if not colon:
            raise ConfigError(f"--tag is written KEY:VALUE, such as tenant:acme; not {tag!r}")
        if tags.setdefault(key, value) != value:
            raise ConfigError(f"no verdict has two values for the tag {key}; erase one at a time")
    return valid_tags(tags)


def _cutoff(age: str) -> datetime:
    if (moment := ago(age)) is None:
        raise ConfigError(f"--older-than takes hours, days or weeks, such as 12h, 30d or 8w; not {age!r}")
    return moment
