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
from remand.records.entry import CAPTURE, NO_LOG, Entry, Recorder, VerdictsLost
from remand.runtime.loop import in_thread
from remand.verdict import Usage

if TYPE_CHECKING:
    from remand.records.log import VerdictLog

__all__ = [
    "VerdictsLost",
    "commit",
    "has_log",
    "keeps_text",
    "recorder_for",
    "report",
    "report_reasons",
    "takes_late_reasons",
    "wait_for_room",
]

ROOM_POLL_SECONDS = 0.05
ROW_POLLS = 200  # for a row that is still in the writer's queue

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


def report(entry: Entry, recorder: Recorder | None, *, warns: bool = True) -> None:
    if warns:
        _warn(entry, recorder)
    if recorder is not None:
        recorder.write(entry)
    if "opentelemetry.trace" in sys.modules:  # otherwise nobody can be listening
        _trace(entry)


def takes_late_reasons(recorder: Recorder | None) -> bool:
    """Whether each reader of a reason can get it later. A span or the caller's own recorder can't."""
    return (recorder is None or has_log(recorder)) and os.environ.get(CAPTURE, "false").lower() == "false"


def keeps_text(entry: Entry, recorder: Recorder | None) -> bool:
    return entry.store_text and getattr(recorder, "store_text", True)


async def report_reasons(entry: Entry, recorder: Recorder | None, spent: Usage) -> None:
    """Give the logger and the log the reasons of an entry that was reported without them."""
    _warn(entry, recorder)
    if recorder is None:
        return
    from remand.records.amending import add_reasons

    if note_spending := getattr(recorder, "note_spending", None):
        note_spending(spent)
    for _ in range(ROW_POLLS):
        if await in_thread(add_reasons, cast("VerdictLog", recorder).database, entry, spent):
            return
        await asyncio.sleep(ROOM_POLL_SECONDS)
    logger.warning("the verdict log had no row to add a reason to [%s]", entry.verdict.id)


def _warn(entry: Entry, recorder: Recorder | None) -> None:
    """A reason may quote the judged text, so it is shown only as far as the log would keep it."""
    verdict, may_quote = entry.verdict, keeps_text(entry, recorder)
    if verdict or not logger.isEnabledFor(logging.WARNING):
        return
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
