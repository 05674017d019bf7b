"""The `remand` command. Each subcommand is the click command of its name, in the module of its name."""

from __future__ import annotations

import io
import logging
import sys
from importlib import import_module
from typing import Any

import click

from remand.cli.show import printable
from remand.errors import JudgeError, RemandError

COMMANDS = (
    "demo",
    "init",
    "doctor",
    "ask",
    "check",
    "batch",
    "compare",
    "sample",
    "eval",
    "calibrate",
    "learn",
    "serve",
    "mcp",
    "prune",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"remand.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        """Any mistake is one line and status 2; 1 is kept for a failed verdict."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            raise
        except click.ClickException as error:
            message, status = error.format_message(), 2
        except JudgeError as error:
            message, status = str(error), 2 if error.cause == "config" else 3
        except OSError as error:
            message, status = f"{error.filename}: {error.strerror}" if error.filename else str(error), 2
        except RemandError as error:
            message, status = str(error), 2
        click.echo(f"remand: {printable(' '.join(message.split()))}", err=True)
        sys.exit(status)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="remand", prog_name="remand")
def main() -> None:
    """Judge what a model wrote, and act on the score.

    Exit status: 0 pass, 1 fail, 2 a mistake in the call or its files, 3 undecided.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows a pipe would get a code page
        sys.stdout.reconfigure(encoding="utf-8")
    logger = logging.getLogger("remand")
    logger.addFilter(_not_a_verdict)
    click.get_current_context().call_on_close(lambda: logger.removeFilter(_not_a_verdict))


def _not_a_verdict(record: logging.LogRecord) -> bool:
    """The commands show verdicts themselves."""
    return not hasattr(record, "verdict")
