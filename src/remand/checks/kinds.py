"""The checks that a policy file can name. `Rule` is not among them: a policy never runs code."""

from remand.checks.base import Check
from remand.checks.competitors import NoCompetitors
from remand.checks.criteria import (
    Correct,
    Criterion,
    Grounded,
    Harmless,
    NoInjection,
    OnTopic,
    Relevant,
    Requested,
)
from remand.checks.pii import NoPII
from remand.checks.require import Require
from remand.checks.rules import Forbid
from remand.checks.secrets import NoSecrets
from remand.checks.services import BedrockGuardrail, OpenAIModeration

_CRITERIA = (Criterion, OnTopic, Relevant, Grounded, Harmless, NoInjection, Requested, Correct)
_RULES = (NoCompetitors, NoPII, NoSecrets, Forbid, Require)
_SERVICES = (BedrockGuardrail, OpenAIModeration)

CHECKS: dict[str, type[Check]] = {check.kind: check for check in (*_CRITERIA, *_RULES, *_SERVICES)}
