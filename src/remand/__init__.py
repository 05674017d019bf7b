"""A guard for LLM output: a cheap second model scores it, and the score drives the flow."""

from remand.budget import Budget
from remand.case import Case
from remand.chain.chain import Chain
from remand.chain.feedback import feedback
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
from remand.checks.rules import Forbid, Rule
from remand.checks.secrets import NoSecrets
from remand.checks.services import BedrockGuardrail, OpenAIModeration
from remand.clients.verdict_ids import verdict_id
from remand.errors import CaseError, ConfigError, JudgeError, RemandError
from remand.flow.actions import Allow, Approve, Fallback, Recheck, Redact, Restart, Retry, Rewind
from remand.guard import Guard
from remand.image import Image
from remand.judges.base import Judge
from remand.judges.cascade import Cascade
from remand.judges.llm import LLMJudge
from remand.judges.panel import Panel
from remand.tagging import tags
from remand.verdict import Finding, Rejected, Span, Usage, Verdict

__all__ = [
    "Allow",
    "Approve",
    "BedrockGuardrail",
    "Budget",
    "Cascade",
    "Case",
    "CaseError",
    "Chain",
    "ConfigError",
    "Correct",
    "Criterion",
    "Fallback",
    "Finding",
    "Forbid",
    "Grounded",
    "Guard",
    "Harmless",
    "Image",
    "Judge",
    "JudgeError",
    "LLMJudge",
    "NoCompetitors",
    "NoInjection",
    "NoPII",
    "NoSecrets",
    "OnTopic",
    "OpenAIModeration",
    "Panel",
    "Recheck",
    "Redact",
    "Rejected",
    "Relevant",
    "RemandError",
    "Requested",
    "Require",
    "Restart",
    "Retry",
    "Rewind",
    "Rule",
    "Span",
    "Usage",
    "Verdict",
    "feedback",
    "tags",
    "verdict_id",
]
