"""Writing fitted thresholds into a policy file, and its lessons beside it."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from remand.apis.json_tools import omit
from remand.errors import ConfigError
from remand.guard import Guard
from remand.judges.cascade import Cascade
from remand.judges.lessons import Lessons
from remand.policy.editing import edited_policy
from remand.policy.reader import read_policy
from remand.tuning.checks_only import checks_only


class PolicyCopy:
    """A policy, or none, on its way to `out`. Building it refuses a place that it can't be written to.

    `settings` and `criteria` are what the command line laid over the policy.
    """

    def __init__(
        self,
        policy: Path | None,
        out: Path,
        overwrite: bool,
        settings: Mapping[str, Any] | None = None,
        criteria: Sequence[str] = (),
    ) -> None:
        if out.is_dir() or not out.parent.is_dir():
            raise ConfigError(f"{out} can't be written: give the path of a file in a folder that exists")
        self._policy, self._out, self._settings, self._criteria = policy, out, settings, criteria
        self._text()
        if out.exists() and not overwrite and not (policy and out.samefile(policy)):
            raise ConfigError(
                f"{out} exists and is not the policy being fitted; give --overwrite to replace it"
            )

    def write(self, fitted: Guard) -> None:
        """The file is replaced only once the new text has been read back and found right."""
        wanted = {check.name: check.threshold or 0 for check in fitted.checks}
        band = fitted.judge.band if isinstance(fitted.judge, Cascade) else None
        target = self._out.resolve()
        draft = target.with_name(f".{target.name}.new")
        self._name_lessons(fitted.checker.lessons)
        try:
            before = _thresholds_in(self._text(), draft)
            if list(before) != list(wanted):
                raise ConfigError("the policy does not have the checks that were fitted")
            changed = {name: threshold for name, threshold in wanted.items() if threshold != before[name]}
            after = _thresholds_in(self._text(changed, band), draft)
            if wrong := [
                f"{name}: {threshold}" for name, threshold in wanted.items() if threshold != after[name]
            ]:
                raise ConfigError(
                    f"checks that share an alias can't have thresholds of their own: {', '.join(wrong)}"
                )
            self._write_lessons(fitted.checker.lessons)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    @property
    def lessons_path(self) -> Path:
        """Its name starts with `_`, so that a gateway that serves the folder doesn't take it for a policy."""
        return self._out.with_name(f"_{self._out.stem}.lessons.json")

    def _name_lessons(self, lessons: Lessons | None) -> None:
        """Earlier lessons are switched off where none are kept, since the thresholds were fitted without."""
        policy = self._policy and read_policy(self._policy, Guard, omit(checks_only(), "lessons"))
        if lessons or (policy and policy.get("lessons")):
            self._settings = {**(self._settings or {}), "lessons": bool(lessons) and self.lessons_path.name}

    def _write_lessons(self, lessons: Lessons | None) -> None:
        if lessons:
            draft = self.lessons_path.with_name(f".{self.lessons_path.name}.new")
            draft.write_text(lessons.model_dump_json(exclude_none=True), encoding="utf-8")
            draft.replace(self.lessons_path)

    def _text(self, thresholds: Mapping[str, float] | None = None, band: float | None = None) -> str:
        return edited_policy(
            self._policy,
            self._out,
            settings=self._settings,
            criteria=self._criteria,
            thresholds=thresholds,
            band=band,
        )


def _thresholds_in(policy: str, draft: Path) -> dict[str, float | None]:
    """Write the policy's text to `draft`, and read it as a guard would."""
    draft.write_text(policy, encoding="utf-8", newline="")
    return {check.name: check.threshold for check in Guard.from_file(draft, **checks_only()).checks}
