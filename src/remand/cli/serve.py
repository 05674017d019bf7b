"""`remand serve`."""

from __future__ import annotations

import contextlib
import json
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from remand.cli.options import GuardOptions, guard_options
from remand.errors import ConfigError, require

if TYPE_CHECKING:
    from remand.server.policies import Policies

DEFAULT_LOG = "sqlite:///verdicts.db"

_AT_LEAST_ONE = click.IntRange(1)


@click.command("serve")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Any but loopback needs a token.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535), metavar="N", help="8000 by default.")
@click.option(
    "--db",
    envvar="REMAND_DB",
    metavar="URL",
    help=f"The verdict log; by default REMAND_DB, the policy's `record`, or {DEFAULT_LOG}.",
)
@click.option(
    "--upstream",
    "upstreams",
    multiple=True,
    metavar="URL",
    help="An API to guard: URL (OpenAI's), anthropic=URL, bedrock=REGION or bedrock=URL; repeatable.",
)
@click.option("--hold", is_flag=True, help="Release nothing of a stream until all of it has passed.")
@click.option("--token", envvar="REMAND_TOKEN", help="What clients must send; better set as REMAND_TOKEN.")
@click.option(
    "--tokens",
    "token_file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="A token for each client, bound to its policies and tags.",
)
@click.option(
    "--metadata-tag",
    "metadata_tags",
    multiple=True,
    metavar="KEY",
    help="A key of the vendor's request metadata to keep as a tag; repeatable.",
)
@click.option(
    "--metric-tag",
    "metric_tags",
    multiple=True,
    metavar="KEY",
    help="A tag to count replies by in Prometheus; repeatable.",
)
@click.option(
    "--max-body", default=8_000_000, type=_AT_LEAST_ONE, metavar="BYTES", help="8000000 by default."
)
@click.option(
    "--max-requests", default=1000, type=_AT_LEAST_ONE, metavar="N", help="At once; 1000 by default."
)
@click.option("--drain", default=60, type=_AT_LEAST_ONE, metavar="SECONDS", help="On SIGTERM; 60 by default.")
@guard_options
def command(
    host: str,
    port: int,
    db: str | None,
    upstreams: tuple[str, ...],
    hold: bool,
    token: str | None,
    token_file: Path | None,
    metadata_tags: tuple[str, ...],
    metric_tags: tuple[str, ...],
    max_body: int,
    max_requests: int,
    drain: int,
    options: GuardOptions,
    as_json: bool,
) -> None:
    """Run the gateway and its dashboard.

    --policy may be a folder, with a file for each policy. Files are read again when they change, and on
    SIGHUP. With no policy and no criterion, it only shows the log.

    A client that sends REMAND_CHECK_TOKEN may check and use the proxy, but not read the log. So may
    one in --tokens, which is read again on SIGHUP. REMAND_METRICS_TOKEN opens /metrics alone.
    """
    require("server", "fastapi", "uvicorn", "prometheus_client", "sqlalchemy", "alembic", "aiohttp")
    from remand.records.log import VerdictLog
    from remand.records.masked import always_masked
    from remand.server.access import Access, TokenFile
    from remand.server.app import create_app
    from remand.server.policies import PolicyFiles
    from remand.server.running import listen, on_hangup, serve, url_of
    from remand.server.upstream import upstreams_named

    on_hangup()
    tokens = TokenFile(token_file) if token_file else None
    access = Access(
        token and token.strip(),
        max_body,
        max_requests,
        check_token=_variable("REMAND_CHECK_TOKEN"),
        metrics_token=_variable("REMAND_METRICS_TOKEN"),
        tokens=tokens,
    )
    models = upstreams_named(upstreams)
    policies = _policies(options)
    if policies is None and not db:
        raise click.UsageError("give --policy FILE or -c CRITERION to judge, or --db URL to show a log")
    if tokens:
        tokens.check_policies(policies.served if policies else ())
    log = VerdictLog(db or _log_named_by(policies), create=policies is not None)
    app = create_app(
        policies,
        log,
        access=access,
        upstream=models,
        hold=hold,
        metadata_tags=metadata_tags,
        metric_tags=metric_tags,
    )
    with listen(host, port, access) as listener, contextlib.ExitStack() as running:
        log.database.open()
        url = url_of(listener)
        lines = {"dashboard": f"{url}/"}
        if policies is not None:
            always_masked()  # now, and not in the first request
            lines["check"] = f"POST {url}/v1/check"
        if isinstance(policies, PolicyFiles):
            running.enter_context(policies.watching())
            lines["policies"] = f"{len(policies.served):,}, from {options.policy}"
        on_hangup(
            *(files.reload for files in (policies, tokens) if isinstance(files, PolicyFiles | TokenFile))
        )
        lines |= {model.vendor.name: f"base_url={url}{model.client_base}" for model in models}
        lines["log"] = log.database.name
        if as_json:
            click.echo(json.dumps({"url": url, "log": log.database.name}))
        click.echo("\n".join(f"  {title:<11}{text}" for title, text in lines.items()), err=True)
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("remand.server").setLevel(logging.INFO)  # it says what was reloaded
        serve(app, listener, drain)


def _variable(name: str) -> str | None:
    value = os.environ.get(name)
    return value.strip() if value else None


def _policies(options: GuardOptions) -> Policies | None:
    from remand.server.policies import Policies, PolicyFiles

    if options.policy:
        return PolicyFiles(options.policy, options.overrides, options.criteria)
    if not options.criteria:
        return None
    guard = options.guard()
    guard.warm()
    return Policies(guard)


def _log_named_by(policies: Policies | None) -> str:
    served = policies.served.values() if policies else ()
    naming = {policy.record: policy.name for policy in served if policy.record}
    if len(naming) > 1:
        first, second, *_ = naming.values()
        raise ConfigError(f"the policies {first} and {second} name different logs; choose one with --db")
    return next(iter(naming), DEFAULT_LOG)
