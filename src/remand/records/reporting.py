"""Sending an entry to the logger, the verdict log and OpenTelemetry."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from remand.case import Case
from remand.checks.masking import Mask
from remand.errors import ConfigError, require
from remand.records.entry import NO_LOG, Entry, Recorder, VerdictsLost

if TYPE_CHECKING:
    from remand.records.log import VerdictLog

__all__ = ["VerdictsLost", "commit", "has_log", "recorder_for", "report", "wait_for_room"]

ROOM_POLL_SECONDS = 0.05

logger = logging.getLogger("remand")


def recorder_for(record: str | Recorder | None, store_text: bool) -> Recorder | None:
    """The verdict log at a URL, or the caller's own recorder."""
    if record is None or record is NO_LOG:
        return None
    if isinstance(record, str | os.PathLike):
        require("log", "sqlalchemy", "alembic")
        from remand.records.log import VerdictLog

        return VerdictLog(os.fspath(record), store_text=store_text)
    if not callable(getattr(record, "write", None)):
        raise ConfigError(f"record must be a database URL such as sqlite:///verdicts.db, not {record!r}")
    if not store_text and getattr(record, "store_text", True):
        raise ConfigError("store_text=False needs a URL as record, or a VerdictLog that was given it")
    return record


def has_log(recorder: Recorder | None) -> bool:
    """Whether it writes to a verdict log, and not only to something of the caller's own."""
    return hasattr(recorder, "database")


def commit(recorder: Recorder | None) -> None:
    """Wait until the log has stored every verdict so far, or raise `VerdictsLost`.

    A caller's own recorder is left alone.
    """
    if log := _as_log(recorder):
        log.commit()


async def wait_for_room(recorder: Recorder | None) -> None:
    """Let background work slow down to the log's pace, without holding up its event loop."""
    log = _as_log(recorder)
    while log and log.is_behind:
        await asyncio.sleep(ROOM_POLL_SECONDS)


def _as_log(recorder: Recorder | None) -> VerdictLog | None:
    module = sys.modules.get("remand.records.log")  # without it there is no log, and it is slow to import
    return cast("VerdictLog", recorder) if module and isinstance(recorder, module.VerdictLog) else None


def report(entry: Entry, recorder: Recorder | None) -> None:
    if not entry.verdict and logger.isEnabledFor(logging.WARNING):
        _warn(entry, entry.store_text and getattr(recorder, "store_text", True))
    if recorder is not None:
        recorder.write(entry)
    if "opentelemetry.trace" in sys.modules:  # otherwise nobody can be listening
        _trace(entry)


def _warn(entry: Entry, may_quote: bool) -> None:
    """A reason may quote the judged text, so it is shown only as far as the log would keep it."""
    verdict = entry.verdict
    if entry.quoted or not may_quote:
        mask = Mask(entry.quoted, Case())
        reasons = [mask.text(finding.justification) if may_quote else "" for finding in verdict.findings]
        findings = (
            replace(f, justification=reason) for f, reason in zip(verdict.findings, reasons, strict=True)
        )
        verdict = replace(verdict, findings=tuple(findings))
    then = f", then {entry.action}" if entry.action else ""
    reason = f": {verdict.justification!r}" if may_quote else ""
    logger.warning("%s%s%s [%s]", verdict, then, reason, verdict.id, extra={"verdict": verdict})


def _trace(entry: Entry) -> None:
    try:
        from remand.records.telemetry import emit

        emit(entry)
    except Exception as error:
        logger.warning("the verdict could not be traced: %s", type(error).__name__)
