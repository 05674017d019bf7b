"""What every check has, and the three kinds of check."""

from __future__ import annotations

import copy
import inspect
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, ClassVar, Literal, Self

from remand.budget import Budget
from remand.case import EVIDENCE, PARTS, Case, Part, SensitiveValue
from remand.errors import Cause, ConfigError, Fault, unknown
from remand.image import Image
from remand.messages import Aside, ToolCall
from remand.values import items, unread_in
from remand.verdict import Finding, Span

DEFAULT_THRESHOLD = 70
MAX_REPEATED = 300  # characters of the owner's words; a longer rubric is only pointed to

# What may stand before a tool's own name: nothing, or a server's name, as in mcp__pay__ or in pay/.
_SERVER_PREFIXES = ("", "*__", "*[./:]")

logger = logging.getLogger("remand")


def tool_matches(patterns: Iterable[str], name: str) -> bool:
    """Whether any pattern names this tool, alone or under a server's prefix. `*` stands for any text."""
    for pattern in patterns:
        if "*" not in pattern and not name.endswith(pattern):
            continue
        only_stars = pattern.replace("[", "[[]").replace("?", "[?]")
        if any(fnmatchcase(name, prefix + only_stars) for prefix in _SERVER_PREFIXES):
            return True
    return False


def call_in(aside: Aside) -> ToolCall | None:
    """The call that an aside holds, as one does for a call just before the reply, in a message of its own."""
    if aside.parts != ("tools",):
        return None
    try:
        return ToolCall.from_dict(json.loads(aside.text))
    except (ValueError, RecursionError):
        return None


def brief(wording: str, instead: str) -> str:
    """The wording on one line if it is short enough to repeat, or else `instead`."""
    return " ".join(wording.split()) if len(wording) <= MAX_REPEATED else instead


def valid_threshold(threshold: Any) -> float:
    if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 <= threshold <= 100:
        raise ConfigError(f"threshold must be a number from 0 to 100, not {threshold!r}")
    if 0 < threshold < 1:
        raise ConfigError(f"scores run from 0 to 100: for threshold {threshold}, write {threshold * 100:g}")
    return threshold


@dataclass(frozen=True, kw_only=True)
class Check:
    """A check is data: its fields are its settings, in Python and in a policy file alike."""

    kind: ClassVar[str]  # its default name, and its key in a policy file
    # Whether a case passes just when each of its texts does, so that they can be judged one by one.
    reads_separately: ClassVar[bool] = False
    reads: ClassVar[tuple[Part, ...]] = ("output", "tools")
    # Whether a text that fails is unsafe as a whole, so that masking a span of it would not mend it.
    fails_whole_text: ClassVar[bool] = False
    # Whether it objects to harmful text, which no rule can find in reasoning that the judge does not read.
    finds_harm: ClassVar[bool] = False

    name: str = ""
    threshold: float | None = None
    on: str | Sequence[str] | None = None
    tools: Sequence[str] | None = field(default=None, repr=False)  # read only the calls of these tools

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ConfigError(f"a check's name must be text, not {self.name!r}")
        if self.threshold is not None:
            valid_threshold(self.threshold)
        for part in self.parts:
            if part not in PARTS:
                raise unknown("part", part, PARTS)
        if not self.parts:
            raise ConfigError(f"`on` is empty, so {self.kind} would read nothing")
        if self.tools is not None:
            names = tuple(
                sorted(self.tools) if isinstance(self.tools, set | frozenset) else items(self.tools)
            )
            if not names or not all(isinstance(name, str) and name.strip() for name in names):
                raise ConfigError(f"`tools` must be the names of one or more tools, not {self.tools!r}")
            if "tools" not in self.parts:
                raise ConfigError('a check with `tools` reads tool calls, so its `on` must include "tools"')
            object.__setattr__(self, "tools", names)
        self._warned_of: set[str]
        self.__dict__["_warned_of"] = set()  # shared with the copies that `but` makes

    @property
    def demand(self) -> str:
        """What it asks for, in one line for a person."""
        return (inspect.getdoc(self) or self.kind).partition("\n")[0]

    @property
    def parts(self) -> tuple[Part, ...]:
        """What this check reads."""
        if self.on is not None:
            return tuple(items(self.on))
        return self.reads if self.tools is None else ("tools",)

    def calls(self, case: Case) -> list[ToolCall]:
        """The case's tool calls that this check is about."""
        return [call for call in case.own_calls if self.reads_call(call)]

    def reads_call(self, call: ToolCall) -> bool:
        return self.tools is None or tool_matches(self.tools, call.name)

    @property
    def tools_named(self) -> Sequence[str]:
        """Every tool that its settings name."""
        return self.tools or ()

    def warn_of_unknown_tools(self, case: Case) -> None:
        """Warn, once, of a name that fits none of the offered tools. A misspelt one would guard nothing."""
        if not case.tool_specs or "tools" not in self.parts:
            return
        for pattern in self.tools_named:
            offered = (spec["name"] for spec in case.tool_specs)
            if pattern not in self._warned_of and not any(tool_matches([pattern], each) for each in offered):
                self._warned_of.add(pattern)
                logger.warning(
                    "the check %s names the tool %r, which fits none of the tools that the model is offered",
                    self.name or self.kind,
                    pattern,
                )

    def texts_of(self, case: Case, part: Part) -> Sequence[str]:
        """What this check reads of one part."""
        main = self.main_texts(case, part)
        return [*main, *self.asides_of(case, part)] if case.asides else main

    def main_texts(self, case: Case, part: Part) -> Sequence[str]:
        return [call.text for call in self.calls(case)] if part == "tools" else case.texts(part)

    def asides_of(self, case: Case, part: Part) -> list[str]:
        """An aside that belongs to several of this check's parts is read with the first of them."""
        return [aside.text for aside in case.asides if self.part_with(aside) == part]

    def part_with(self, aside: Aside) -> Part | None:
        """The part with which this check reads an aside, if it does."""
        if self.tools is not None and "tools" in aside.parts:
            call = call_in(aside)
            if call is None or not self.reads_call(call):
                return None  # nothing says that it is about one of these tools
        parts = (part for part in self.parts if part in aside.parts)
        return next(parts, None) if self.reads_aside(aside) else None

    def reads_aside(self, aside: Aside) -> bool:
        """A check that weighs a case as a whole would be misled by texts that are not the reply."""
        if aside.kind == "reasoning":
            return self.finds_harm
        return self.reads_separately and aside.kind != "detail"

    def unread(self, case: Case) -> Finding | None:
        """An undecided finding, if this check reads a part that holds something unreadable."""
        for part, text in self.texts(case):
            if part in EVIDENCE and (what := unread_in(text)):
                reason = f"The {part} holds {what}, which can't be read. Give its text instead."
                return self.undecided("unsupported", reason, "rule")
        return None

    def texts(self, case: Case) -> list[tuple[Part, str]]:
        return [(part, text) for part in self.parts for text in self.texts_of(case, part)]

    def images(self, case: Case) -> list[Image]:
        """The images that must be seen to decide this check."""
        return [image for part in self.parts for image in case.images(part)]

    def applies(self, case: Case) -> bool:
        return any(self.texts_of(case, part) or case.images(part) for part in self.parts)

    def but(self, **settings: Any) -> Self:
        """A copy with another name, threshold or `on`; whatever it has compiled is shared."""
        changed = copy.copy(self)
        changed.__dict__.update(settings)
        return changed

    def warm(self) -> None:
        """Load what the first verdict would otherwise wait for."""

    def finding(self, score: int, reason: str, judge: str, spans: Iterable[Span] = ()) -> Finding:
        return Finding(self.name or self.kind, score, self._threshold, reason, judge, tuple(spans))

    def undecided(self, cause: Cause, reason: str, judge: str, fault: Fault | None = None) -> Finding:
        return Finding(self.name or self.kind, None, self._threshold, reason, judge, cause=cause, fault=fault)

    @property
    def _threshold(self) -> float:
        return DEFAULT_THRESHOLD if self.threshold is None else self.threshold


@dataclass(frozen=True, kw_only=True)
class Question(Check):
    """A check that the judge answers, in the one call."""

    needs_reference: ClassVar[bool] = False  # only such a check is shown the case's right answer
    needs_results: ClassVar[bool] = True  # whether a judge must be shown the results that it doesn't read
    needs_requests: ClassVar[bool] = False  # whether it must be shown what the user asked for even so
    # How the windows of a long case add up: "each" must pass, "any" one may support it, or None: they don't.
    windows: ClassVar[Literal["each", "any"] | None] = None
    passed: ClassVar[str] = "It meets the criterion."  # the reason for a pass, from a judge that writes none

    # Whether a reason is wanted on a pass too. The guard sets it.
    explain: bool = field(default=False, init=False, repr=False, compare=False)
    # What `calibrate` taught each judge about this check, by the judge's key. The guard sets it.
    lessons: Mapping[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def rubric(self) -> str:
        """What a judge is told to score."""
        raise NotImplementedError

    @property
    def requirement(self) -> str:
        """The rubric in brief. A small model forgets a rubric that is far above the case."""
        return brief(self.rubric, "It passes its check above")

    def closing_question(self, subject: str) -> str:
        """The question about this check that ends a judge's prompt."""
        return f'{self.name}: Does {subject} meet this requirement: "{self.requirement}"?'

    @property
    def reminder(self) -> str:
        """The owner's own words, added to a reason so that a retry knows what to aim for."""
        return ""

    @property
    def definition(self) -> str:
        """What the owner asked for. Stored labels and apprentices hold only while this stays the same."""
        return self.rubric if self.tools is None else f"{self.rubric} {sorted(self.tools)}"

    def unanswerable(self, case: Case) -> str | None:
        """Why no judge could decide this case, if so."""
        return None


@dataclass(frozen=True, kw_only=True)
class RuleCheck(Check):
    """A check that runs in process, before anything is paid for."""

    # Whether it is given all calls of the turn, and not only those that its `tools` name.
    reads_other_calls: ClassVar[bool] = False
    # Whether it is given the values that `Redact` hides from the model and the judge.
    reads_real_values: ClassVar[bool] = False

    def reads_aside(self, aside: Aside) -> bool:
        """A model that thinks "I must not name Acme" has done nothing wrong."""
        return self.reads_separately and aside.kind != "reasoning"

    @property
    def may_ask_judge(self) -> bool:
        return False

    def open_header(self, text: str) -> str:
        """If the text ends inside a table whose header this rule needs for the rows to come, that line."""
        return ""

    def apply(self, case: Case) -> Finding | Question:
        """The finding or, where only the judge can tell, a question under this check's name."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class SensitiveRule(RuleCheck):
    """A rule whose matches must not leave the process: they are masked in all that does."""

    def reads_aside(self, aside: Aside) -> bool:
        return True

    def matches(self, text: str) -> Iterable[tuple[Span, str, str]]:
        """Each match's span, its kind ("email"), and its value in one spelling."""
        raise NotImplementedError

    def covers(self, known: SensitiveValue) -> bool:
        """Whether a value that some rule found elsewhere is one that this rule objects to."""
        return False


@dataclass(frozen=True, kw_only=True)
class Service(Check):
    """A check that a safeguard service answers, beside the judge call."""

    reads_separately = True
    finds_harm = True

    async def inspect(self, case: Case, budget: Budget) -> Finding:
        """The finding. Raise `JudgeError` on any fault."""
        raise NotImplementedError
