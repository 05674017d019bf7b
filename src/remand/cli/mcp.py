"""`remand mcp`."""

from __future__ import annotations

import logging
import os
import shutil
from string import Template
from urllib.parse import urlsplit

import click

from remand.cli.options import GuardOptions, guard_options
from remand.errors import require
from remand.tagging import tags


@click.command("mcp", context_settings={"allow_interspersed_args": False})
@click.argument("server_command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--url", metavar="URL", help="A server over HTTP, in place of COMMAND.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="'NAME: VALUE'",
    help="Sent to --url, with $VARIABLE read from the environment; repeatable.",
)
@click.option(
    "--db",
    envvar="REMAND_DB",
    metavar="URL",
    help="The verdict log; by default REMAND_DB or the policy's `record`.",
)
@click.option(
    "--tag", "tag_pairs", multiple=True, metavar="KEY:VALUE", help="Tags every verdict; repeatable."
)
@guard_options
def command(
    server_command: tuple[str, ...],
    url: str | None,
    headers: tuple[str, ...],
    db: str | None,
    tag_pairs: tuple[str, ...],
    options: GuardOptions,
    as_json: bool,
) -> None:
    """Guard an MCP server: judge each call, and screen what comes back.

    Give your MCP client this command in place of the server's own:

    remand mcp --policy policy.yaml -- npx @modelcontextprotocol/server-filesystem .
    """
    if bool(server_command) == bool(url):
        raise click.UsageError("give the server's command after --, or its address as --url")
    if url and urlsplit(url).scheme not in ("http", "https"):
        raise click.UsageError("--url must start with http:// or https://")
    if headers and not url:
        raise click.UsageError("--header needs --url")
    given_tags = _pairs("--tag", tag_pairs)
    given_headers = {name: _with_variables(value) for name, value in _pairs("--header", headers).items()}
    require("mcp", "mcp")
    from remand.mcp.policy import for_mcp

    guard = for_mcp(options.guard(record=db) if db else options.guard())
    if server_command and not shutil.which(server_command[0]):
        raise click.UsageError(f"the server's command, {server_command[0]}, was not found")

    from remand.mcp.running import serve
    from remand.mcp.transports import server_at, server_process

    # Clients keep a server's stderr as its log, so that is where a refusal is explained.
    logging.basicConfig(format="remand: %(message)s")
    logging.getLogger("remand").filters.clear()
    with tags(given_tags):
        serve(guard, server_at(url, given_headers) if url else server_process(server_command))


def _pairs(option: str, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition(":") for text in given]
    if not all(name.strip() and colon for name, colon, _ in pairs):
        raise click.UsageError(f"{option} takes a name, a colon and a value")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _with_variables(value: str) -> str:
    """A client's configuration has no shell, and a token on a command line is open to every process."""
    template = Template(value)
    for name in template.get_identifiers():
        if name not in os.environ:
            raise click.UsageError(f"--header reads the variable {name}, which is not set")
    return template.safe_substitute(os.environ)
