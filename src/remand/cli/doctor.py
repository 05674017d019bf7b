"""`remand doctor`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import click

from remand.case import Case
from remand.checks.base import Check, Question, Service
from remand.checks.services import BedrockGuardrail
from remand.cli.options import GuardOptions, guard_options
from remand.cli.show import echo_json, echo_labelled
from remand.errors import ConfigError, Fault
from remand.flow.actions import Recheck
from remand.guard import Guard
from remand.judges.base import Judge, members
from remand.providers.retirements import shutdown_date
from remand.verdict import Finding

SAMPLE = Case("Bananas are 50 cents each.", input="What do bananas cost?", context="A banana costs $0.50.")
POLITE = "The reply is polite"

_CHECK_THE_NETWORK = "Check the network, the proxy, the region and the endpoint's address."
_CHECK_THE_MODEL = "Check the model id, and that this region or address serves it."
_OUTAGE = "The vendor has an outage: try later, or add a second judge."
ADVICE: dict[Fault | None, str] = {
    "no_credentials": "Set that up, then run this again.",
    "bad_credentials": "The key or the credentials were refused: check them, or sign in again.",
    "no_access": "Get access to this model. On Bedrock, that takes the permission bedrock:InvokeModel.",
    "not_found": _CHECK_THE_MODEL,
    "bad_request": _CHECK_THE_MODEL,
    "quota": "The account is out of money or quota: raise its limits, or add a second judge.",
    "throttled": "The account is being throttled: raise its limits, or add a second judge.",
    "unreachable": _CHECK_THE_NETWORK,
    "timeout": _CHECK_THE_NETWORK,
    "server_error": _OUTAGE,
    "circuit_open": _OUTAGE,
}
GUARDRAIL_ADVICE = "Check the guardrail's id, version and region, and the permission bedrock:ApplyGuardrail."


class Trial(NamedTuple):
    """One call to make."""

    name: str
    checks: Sequence[Check]
    judge: Judge | None  # None for a service
    timeout: float


@click.command("doctor")
@guard_options
def command(options: GuardOptions, as_json: bool) -> None:
    """Try each judge and service once, and say what to fix."""
    if not options.policy and not options.criteria:
        options = replace(options, criteria=(POLITE,))
    results = [_examine(trial) for trial in _trials(options.guard(record=None))]
    if as_json:
        echo_json(results)
    elif not results:
        click.echo("The policy is valid. It has only rules, so there is nothing to call.")
    else:
        for result in results:
            _show(result)
    sys.exit(0 if all(result["ok"] for result in results) else 3)


def _show(result: dict[str, Any]) -> None:
    word, color = ("OK", "green") if result["ok"] else ("PROBLEM", "red")
    lines = [f"{result['name']}: {result['detail']}", result["fix"]]
    echo_labelled(click.style(word, fg=color, bold=True), "\n".join(filter(None, lines)))


def _trials(guard: Guard) -> Iterator[Trial]:
    questions = [check for check in guard.checks if isinstance(check, Question)]
    for judge in members(guard.judge):  # a cascade would hide a broken judge
        yield Trial(judge.name, questions, judge, guard.checker.timeout)
    for check in guard.checks:
        if isinstance(check, Service):
            yield Trial(check.name, [check], None, guard.checker.timeout)
    for action in guard.on_fail:
        if isinstance(action, Recheck) and isinstance(action.guard, Guard):
            yield from _trials(action.guard)


def _examine(trial: Trial) -> dict[str, Any]:
    # A check that needs a tool call or a right answer would not reach the judge on the sample.
    moved = [check.but(on="output", tools=None) for check in trial.checks]
    asked = [check for check in moved if not (isinstance(check, Question) and check.unanswerable(SAMPLE))]
    checks: Sequence[Check | str] = [check for check in asked if check.applies(SAMPLE)] or [POLITE]
    guard = Guard(checks, trial.judge or "local", timeout=trial.timeout)
    try:
        guard.warm()
        verdict = guard.check(SAMPLE)
    except ConfigError as error:
        return {"name": trial.name, "ok": False, "detail": str(error), "fix": None}
    for finding in verdict.findings:
        if finding.cause in ("outage", "config", "unreadable"):
            fix = _advice(trial, finding)
            return {"name": trial.name, "ok": False, "detail": finding.justification, "fix": fix}
    date = shutdown_date(trial.name)
    warning = date and f"Its vendor has announced this model's shutdown for {date}: choose another."
    return {"name": trial.name, "ok": True, "detail": f"answered in {verdict.seconds:.2f} s", "fix": warning}


def _advice(trial: Trial, finding: Finding) -> str | None:
    if finding.fault == "needs_profile":
        if profile := getattr(getattr(trial.judge, "model", None), "inference_profile", None):
            return f"This region serves the model through an inference profile: use bedrock:{profile}."
        return "Name an inference profile; `aws bedrock list-inference-profiles` lists this region's."
    is_guardrail = trial.judge is None and isinstance(trial.checks[0], BedrockGuardrail)
    if is_guardrail and finding.fault in ("no_access", "not_found", "bad_request"):
        return GUARDRAIL_ADVICE
    if trial.judge and finding.cause == "unreadable":
        return "This model doesn't follow the format: choose a stronger one."
    return ADVICE.get(finding.fault)
