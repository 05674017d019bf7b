"""Lessons: what `calibrate` learned from labels that a threshold can't express, and their file."""

from __future__ import annotations

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from remand.case import Case
from remand.checks.base import Check, Question
from remand.checks.fingerprints import fingerprint
from remand.errors import ConfigError
from remand.judges.base import Judge, members

MAX_BYTES = 50_000_000
MAX_EXAMPLES = 8  # for one check; more would cost more than they teach
MAX_TEXT = 600  # characters of each text of an example

logger = logging.getLogger("remand")


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Example(_Data):
    """A labelled case that an LLM judge got wrong. Its texts are masked."""

    input: str = Field(max_length=MAX_TEXT)
    judged: str = Field(max_length=MAX_TEXT)  # what the check read
    label: Literal["pass", "fail"]
    note: str = Field(default="", max_length=MAX_TEXT)


class Correction(_Data):
    """A linear function that is added to the embedded judge's log-odds."""

    bias: FiniteFloat
    slope: FiniteFloat  # on the judge's own log-odds
    weights: dict[str, list[FiniteFloat]]  # for each head: on its signals, the part's embedding, and 1


class Lesson(_Data):
    """What one judge is taught about one check."""

    check: str
    wording: str  # the check's fingerprint
    judge: str  # see `judge_key`
    examples: tuple[Example, ...] = Field(default=(), max_length=MAX_EXAMPLES)
    correction: Correction | None = None


class Lessons(_Data):
    """A file of lessons. `seen` holds a key for each row that they were learned from."""

    format: Literal[1] = 1
    lessons: tuple[Lesson, ...]
    seen: tuple[str, ...]

    @classmethod
    def read(cls, given: Lessons | str | os.PathLike[str]) -> Lessons:
        if isinstance(given, Lessons):
            return given
        path = Path(given)
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ConfigError(f"the lessons in {path} are past the limit of {MAX_BYTES:,} bytes")
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise ConfigError(f"the lessons in {path} can't be read: {error.strerror}") from None
        except ValidationError as error:
            mistake = error.errors()[0]
            place = ".".join(map(str, mistake["loc"])) or "its JSON"
            raise ConfigError(f"{path} is not a file of lessons: {place}: {mistake['msg']}") from None

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    def attached(self, checks: Sequence[Check], judge: Judge | None) -> tuple[Check, ...]:
        """The checks with their lessons. Those for another judge or wording are left out, with a warning."""
        judges = {judge_key(member) for member in members(judge)}
        wordings = {check.name: fingerprint(check) for check in checks if isinstance(check, Question)}
        taught: dict[str, dict[str, Lesson]] = {}
        for lesson in self.lessons:
            if lesson.judge not in judges:
                _ignore(lesson, f"another judge ({lesson.judge})")
            elif wordings.get(lesson.check) != lesson.wording:
                _ignore(lesson, "another wording of that check")
            else:
                taught.setdefault(lesson.check, {})[lesson.judge] = lesson
        return tuple(
            check.but(lessons=taught[check.name]) if check.name in taught else check for check in checks
        )


def _ignore(lesson: Lesson, why: str) -> None:
    logger.warning(
        "the lesson for %s is ignored, since it is for %s; run `remand calibrate`", lesson.check, why
    )


def judge_key(judge: Judge) -> str:
    """Examples hold for a model at any address, but a correction only for the weights it was fitted on."""
    return getattr(judge, "identity", judge.name) if judge.name.startswith("local") else judge.name


def row_key(case: Case) -> str:
    """Tells a labelled row again in another file, and holds none of its text."""
    return hashlib.sha256(json.dumps([case.question, case.text, case.calls]).encode()).hexdigest()[:16]


def examples_of(checks: Iterable[Question], judge_name: str) -> list[tuple[str, Example]]:
    """What an LLM judge is shown for these checks, each with its check's name."""
    taught = ((check.name, check.lessons.get(judge_name)) for check in checks)
    return [(name, example) for name, lesson in taught if lesson for example in lesson.examples]
