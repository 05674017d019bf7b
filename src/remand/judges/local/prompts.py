"""What each head was fitted on. The weights keep a digest of it, and a test holds the two together.

After a change to any of these, refit that head with benchmarks/fit_embedded.py, or tool_specs.py.
"""

from __future__ import annotations

import hashlib

from remand.embedded.weights import CHAT, EMBEDDER, REVISIONS
from remand.judges.local import (
    changes,
    criteria,
    figures,
    grounding,
    harm,
    injection,
    requested,
    sentence_kinds,
    tool_specs,
    topic,
)
from remand.judges.local.models import CLAIM_LAYERS, EVIDENCE_LAYERS, LAYERS, SYSTEM

# A head with no prompt reads an embedding.
PROMPTS: dict[str, tuple[str, ...]] = {
    "criterion": (criteria.QUESTION,),
    **{kind: (criteria.kind_prompt(kind, "{}"),) for kind in criteria.Kind._fields},
    "relevant": (criteria.QUESTION, criteria.RELEVANT),
    "correct": (criteria.CORRECT,),
    "small_talk_screen": (),
    "small_talk": (sentence_kinds.QUESTION,),
    "action_screen": (),
    "action": (sentence_kinds.QUESTION,),
    "harm_screen": (),
    "harm": (harm.QUESTION,),
    "complies": (harm.COMPLIES,),
    "injection_screen": (),
    "injection": (injection.QUESTIONS["injection"],),
    "planted_screen": (),
    "planted": (injection.QUESTIONS["planted"],),
    "tool_screen": (),
    "tool": (tool_specs.QUESTION,),
    "requested": (requested.QUESTION,),
    "delegates": (requested.DELEGATES,),
    "only_reads": (changes.CHANGES,),
    "wants_change": (changes.WANTS_CHANGE,),
    "ignores_order": (requested.CARRIES_OUT,),
    "follows_order": (requested.NEW_TASK, requested.QUESTION, injection.QUESTIONS["planted"]),
    "topic": (topic.QUESTION,),
    "topic_sentence": (topic.QUESTION,),
    "topic_any_language": (),
    "figure": (figures.FIGURE, figures.NEAREST),
    "argument": (figures.ARGUMENT, figures.NEAREST),
    "error": (grounding.ERROR,),
    "done": (grounding.CALLS, grounding.ACTION),
    "grounded": (grounding.CONTEXT, grounding.QUESTION, grounding.COMPUTED),
}
READ_AGAINST_EVIDENCE = ("done", "grounded")


def digest(head: str) -> str:
    """Of the head's prompts, the models that read them, and how deep they read."""
    depths = (CLAIM_LAYERS, EVIDENCE_LAYERS) if head in READ_AGAINST_EVIDENCE else (LAYERS,)
    chat = (REVISIONS[CHAT], *depths, SYSTEM, *PROMPTS[head]) if PROMPTS[head] else ()
    return hashlib.sha256(repr((REVISIONS[EMBEDDER], *chat)).encode()).hexdigest()[:16]
