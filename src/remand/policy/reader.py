"""From a policy file to the arguments of `Guard`, following `extends`, `shadow` and `recheck`."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from remand.checks.cel import ExpressionError
from remand.errors import ConfigError
from remand.flow.actions import Action, Recheck
from remand.judges.cascade import Cascade, as_judge
from remand.judges.llm import LLMJudge
from remand.judges.panel import Panel
from remand.policy.document import Document, Location
from remand.policy.entries import Entry
from remand.policy.extending import WrittenCheck, merged_checks
from remand.policy.spec import CascadeSpec, HostedJudgeSpec, JudgeList, PanelSpec, PolicySpec
from remand.records.entry import NO_LOG

MAX_DEPTH = 20  # files that lead to one another

_PLAIN_KEYS = ("threshold", "timeout", "explain", "parallel_screening", "record", "store_text")
_LOG_KEYS = ("record", "store_text")

Settings = dict[str, Any]  # arguments of `Guard`


def read_policy(
    path: str | os.PathLike[str], new_guard: Callable[..., Any], overrides: Mapping[str, Any]
) -> Settings:
    """The arguments for `Guard`. What is overridden is not built, so it needs no extra or key."""
    return PolicyReader(new_guard).read(Path(path), overrides)


@dataclass(frozen=True)
class _Trail:
    """How a file was reached. The paths are resolved."""

    folder: Path  # no name may lead out of it
    guards: tuple[Path, ...] = ()  # the policies that led here by `shadow` or `recheck`
    extending: tuple[Path, ...] = ()  # this guard's own file, and those that it extends so far
    not_inherited: tuple[str, ...] = ()


class PolicyReader:
    """Policies that one reader reads share their judges.

    With `folder`, no file outside it is read. `on_read` is told of each file before it is opened.
    """

    def __init__(
        self,
        new_guard: Callable[..., Any],
        *,
        folder: Path | None = None,
        on_read: Callable[[Path], None] = lambda path: None,
    ) -> None:
        self._new_guard = new_guard
        self._folder = folder and _resolved(folder)
        self._judges: dict[str, Any] = {}
        self._on_read = on_read
        self._documents: dict[Path, Document] = {}  # only those that policies share

    def read(self, path: Path, overrides: Mapping[str, Any]) -> Settings:
        self._on_read(path)
        if self._folder and not _resolved(path).is_relative_to(self._folder):
            raise ConfigError(f"{path}: it is a link that leads outside the folder")
        trail = _Trail(self._folder or _resolved(path.parent))
        return self._arguments(Document(path), trail, overrides, overrides) | dict(overrides)

    def written_checks(self, path: Path) -> list[WrittenCheck]:
        """A policy's checks, the inherited ones too. Nothing else of it is built."""
        trail = _Trail(_resolved(path.parent))
        settings = self._settings(Document(path), trail, ("judge", "on_fail", "shadow", "lessons"), {})
        return list(settings.get("checks", ()))

    def _arguments(
        self, document: Document, trail: _Trail, ignored: Collection[str], overrides: Mapping[str, Any]
    ) -> Settings:
        settings = self._settings(document, trail, ignored, overrides)
        checks = [written.check for written in settings.get("checks", ())]
        return settings | {"checks": checks, "name": document.path.stem}

    def _settings(
        self, document: Document, trail: _Trail, ignored: Collection[str], overrides: Mapping[str, Any]
    ) -> Settings:
        """What a file and those that it extends set, but for the `ignored` keys."""
        trail = replace(trail, extending=(*trail.extending, _resolved(document.path)))
        spec = PolicySpec.of(document, ignored)
        own = {key: value for key, value in spec.given.items() if key in _PLAIN_KEYS}
        if "judge" in spec.given:
            own["judge"] = self._judge(spec.judge, document, ("judge",))
        if "checks" in spec.given:
            own["checks"] = [_check(entry, document, index) for index, entry in enumerate(spec.checks)]
        if "on_fail" in spec.given:
            own["on_fail"] = [
                self._action(entry, document, index, trail) for index, entry in enumerate(spec.on_fail)
            ]
        if "shadow" in spec.given:
            with document.at("shadow"):
                own["shadow"] = self._shadow(spec.shadow, document, trail, overrides) if spec.shadow else None
        if "lessons" in spec.given:
            with document.at("lessons"):
                own["lessons"] = (
                    self._path("lessons", spec.lessons, document, trail.folder) if spec.lessons else None
                )
        if spec.extends is None:
            return own
        with document.at("extends"):
            base = self._follow("extends", spec.extends, document, trail.extending, trail.folder)
            overridden = {*ignored, *trail.not_inherited, *own.keys() - {"checks"}}
            inherited = self._settings(base, trail, overridden, overrides)
            if "checks" in own:
                own["checks"] = merged_checks(inherited.get("checks", ()), own["checks"])
        return inherited | own

    def _path(self, key: str, name: str, source: Document, folder: Path | None) -> Path:
        """Where a file that a policy names is."""
        path = source.path.parent / name
        target = _resolved(path)
        self._on_read(path)
        if folder and not target.is_relative_to(folder):
            raise ConfigError(f"{key} can't name a file outside the policy's folder, as {name} is")
        if not target.is_file():
            raise ConfigError(f"{key} names {path}, but there is no such file")
        return path

    def _follow(
        self, key: str, name: str, source: Document, visited: Sequence[Path], folder: Path | None
    ) -> Document:
        """The policy that a policy names."""
        path = self._path(key, name, source, folder)
        if _resolved(path) in visited:
            raise ConfigError(f"{key} leads back to {path}, which makes a cycle")
        if len(visited) >= MAX_DEPTH:
            raise ConfigError(f"{key} is past the limit of {MAX_DEPTH} files that lead to one another")
        if path not in self._documents:
            self._documents[path] = Document(path)
        return self._documents[path]

    def _shadow(self, name: str, source: Document, trail: _Trail, overrides: Mapping[str, Any]) -> Any:
        """It usually extends the live policy, so it doesn't inherit `shadow`, and is not its own shadow."""
        is_inherited = len(trail.extending) > 1
        if is_inherited and _resolved(source.path.parent / name) in trail.extending[:-1]:
            return None
        guards = (*trail.guards, trail.extending[0])
        document = self._follow("shadow", name, source, guards, trail.folder)
        # For a fair comparison the overrides hold for the shadow too, unless its own file sets those keys.
        left_open = {"judge", "threshold", "timeout"} - PolicySpec.of(document).given.keys()
        kept = {key: value for key, value in overrides.items() if key in left_open}
        onward = _Trail(trail.folder, guards, not_inherited=("shadow",))
        arguments = self._arguments(document, onward, (*kept, *_LOG_KEYS), kept) | kept
        arguments.pop("shadow", None)  # it was followed only to find a cycle
        return self._new_guard(**arguments, record=NO_LOG)

    def _action(self, entry: Entry, document: Document, index: int, trail: _Trail) -> Action:
        settings = entry.given
        with document.at("on_fail", index):
            if entry.builds is Recheck:
                settings["guard"] = self._rechecking_guard(settings["guard"], document, trail)
            action: Action = entry.builds(**settings)
        return action

    def _rechecking_guard(self, name: str, source: Document, trail: _Trail) -> Any:
        """Only its checks and its judge are used. It may lie anywhere, unless a whole folder is served."""
        guards = (*trail.guards, trail.extending[0])
        document = self._follow("recheck", name, source, guards, self._folder)
        is_inside = _resolved(document.path).is_relative_to(trail.folder)
        folder = trail.folder if is_inside else _resolved(document.path.parent)
        onward = _Trail(folder, guards, not_inherited=("on_fail",))
        return self._new_guard(**self._arguments(document, onward, ("shadow", *_LOG_KEYS), {}), record=NO_LOG)

    def _judge(self, spec: Any, document: Document, location: Location) -> Any:
        def members(specs: list[Any], *key: str) -> list[Any]:
            return [self._judge(each, document, (*location, *key, n)) for n, each in enumerate(specs)]

        with document.at(*location):
            match spec:
                case JudgeList():
                    return Cascade(members(spec.root))
                case CascadeSpec():
                    return Cascade(members(spec.cascade, "cascade"), band=spec.band)
                case PanelSpec():
                    return Panel(members(spec.panel, "panel"))
                case HostedJudgeSpec():
                    return self._shared(repr(spec.given), lambda: LLMJudge(**spec.given))
                case "local":
                    return spec  # a guard of rules alone never builds it
            home = document.path.parent
            name = with_folder(spec, home, lambda folder: home / os.path.expanduser(folder))
            return self._shared(name, lambda: as_judge(name))

    def _shared(self, key: str, build: Callable[[], Any]) -> Any:
        if (judge := self._judges.get(key)) is None:
            judge = self._judges[key] = build()
        return judge


def _resolved(path: Path) -> Path:
    try:
        return Path(os.path.realpath(path))
    except ValueError:
        raise ConfigError(f"{str(path)!r} is not a path") from None


def with_folder(judge: str, home: Path, spell: Callable[[str], object]) -> str:
    """A judge's name with its folder spelt anew, if it is an apprentice or a local model in `home`."""
    kind, _, folder = judge.partition(":")
    is_local_model = kind == "local" and (home / os.path.expanduser(folder)).is_dir()
    return f"{kind}:{spell(folder)}" if folder and (kind == "apprentice" or is_local_model) else judge


def _check(entry: Entry, document: Document, index: int) -> WrittenCheck:
    with document.at("checks", index):
        try:
            check = entry.builds(**entry.given)
        except ExpressionError as error:
            raise document.error(("checks", index, entry.builds.kind, "that"), error, error.line) from None
    return WrittenCheck(check, entry, document.path, index)
