"""The policies that a gateway serves, and reading them again when their files change."""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from remand.errors import ConfigError, RemandError
from remand.guard import Guard
from remand.judges.cascade import as_judge
from remand.policy.reader import PolicyReader
from remand.records.entry import NO_LOG

DEFAULT_NAME = "default"
POLL_SECONDS = 0.5
SUFFIXES = (".yaml", ".yml", ".json")

Stamp = tuple[int, ...] | None  # what changes when a file does; None for a missing one
Order = Literal["poll", "reload", "stop"]

logger = logging.getLogger("remand.server")


@dataclass(frozen=True)
class Policy:
    name: str
    guard: Guard
    record: str | None = None  # the log that its file names
    store_text: bool = True


class Policies:
    """At most one policy, which never changes. A lone policy is the default, whatever its name."""

    def __init__(self, guard: Guard | None = None) -> None:
        self.served: dict[str, Policy] = {}
        self.errors: dict[str, str] = {}  # by name, why a file's latest version is not in force
        self.folder_error: str | None = None  # why the folder of policies can't be read
        self._is_lone = True
        if guard is not None:
            name = guard.name or DEFAULT_NAME
            self.served[name] = Policy(name, guard)

    def get(self, name: str) -> Policy | None:
        served = self.served
        if name == DEFAULT_NAME and self._is_lone:
            return next(iter(served.values()), None)
        return served.get(name)


NO_POLICIES = Policies()


@dataclass
class _Attempt:
    """The files that were read for a policy, as they were then."""

    paths: list[Path]  # of its own file; more than one is a mistake
    stamps: dict[Path, Stamp] = field(default_factory=dict)


class _Stamps(dict[Path, Stamp]):
    """Each file as it was when first asked about."""

    def __missing__(self, path: Path) -> Stamp:
        stamp = self[path] = _stamp(path)
        return stamp


class PolicyFiles(Policies):
    """One file, or the files of a folder. A mistake in any of them is raised at the start.

    `overrides` and `criteria` are laid over every policy.
    """

    def __init__(
        self, path: Path, overrides: Mapping[str, Any] | None = None, criteria: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self._path = path
        self._is_lone = not path.is_dir()
        self._overrides = dict(overrides or {})
        if self._overrides.get("judge", "local") != "local":
            self._overrides["judge"] = as_judge(self._overrides["judge"])  # one for all the policies
        self._criteria = criteria
        self._attempts: dict[str, _Attempt] = {}
        self._orders: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._last_listing, self._last_stamps = self._listing(), _Stamps()
        if not self._last_listing:
            raise ConfigError(f"{path} holds no policy; their names end in {', '.join(SUFFIXES)}")
        self._read(self._last_listing, self._last_stamps)
        if self.errors:
            first, *others = self.errors.values()
            raise ConfigError(f"{first} (and {len(others)} more are broken)" if others else first)

    def reload(self) -> None:
        """Have the watcher read every file again. A signal handler may call this."""
        self._orders.put("reload")

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Files are polled, since that also sees network mounts and swapped symlinks."""
        threading.Thread(target=self._watch, name="remand-policies", daemon=True).start()
        try:
            yield
        finally:
            self._orders.put("stop")

    def _watch(self) -> None:
        while (order := self._next_order()) != "stop":
            try:
                self.poll(everything=order == "reload")
                self.folder_error = None
            except ConfigError as error:
                if self.folder_error != str(error):
                    logger.error("the policies stay as they were: %s", error)
                self.folder_error = str(error)

    def _next_order(self) -> Order:
        try:
            return self._orders.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return "poll"

    def poll(self, everything: bool = False) -> None:
        """Act on each change that the last poll saw too, so that no file is read while it is written."""
        listing, stamps = self._listing(), _Stamps()
        due = {}
        for name, paths in listing.items():
            attempt = self._attempts.get(name, _Attempt([]))
            now = {path: stamps[path] for path in (*paths, *attempt.stamps)}
            has_changed = paths != attempt.paths or now != attempt.stamps
            is_settled = paths == self._last_listing.get(name) and now.items() <= self._last_stamps.items()
            if (has_changed and is_settled) or everything:
                due[name] = paths
        gone = self._attempts.keys() - listing.keys()
        self._remove(gone if everything else gone - self._last_listing.keys())
        if due:
            self._report(due, self._read(due, stamps))
        self._last_listing, self._last_stamps = listing, stamps

    def _listing(self) -> dict[str, list[Path]]:
        if self._is_lone:
            return {self._path.stem: [self._path]}
        try:
            files = sorted(os.listdir(self._path))
        except OSError as error:
            raise ConfigError(f"{self._path}: {error.strerror}") from None
        listing: dict[str, list[Path]] = {}
        for file in filter(_is_served, files):
            path = self._path / file
            listing.setdefault(path.stem, []).append(path)
        return listing

    def _read(self, listing: Mapping[str, list[Path]], stamps: _Stamps) -> list[str]:
        """Put these policies in force together, and give the names of those that were."""
        attempt = _Attempt([])

        def note(path: Path) -> None:
            attempt.stamps[path] = stamps[path]

        reader = PolicyReader(Guard, folder=None if self._is_lone else self._path, on_read=note)
        fresh, errors = {}, dict(self.errors)
        for name, paths in listing.items():
            attempt = self._attempts[name] = _Attempt(paths, {path: stamps[path] for path in paths})
            try:
                policy = self._policy(name, paths, reader)
            except Exception as error:  # no file may end the watcher
                is_ours = isinstance(error, RemandError)
                errors[name] = str(error) if is_ours else f"{paths[0]}: {type(error).__name__}: {error}"
                continue
            is_being_written = any(_stamp(path) != stamp for path, stamp in attempt.stamps.items())
            if not (is_being_written and name in self.served):
                fresh[name] = policy
                errors.pop(name, None)
        # Requests read these without a lock, so they are replaced and never changed.
        self.served, self.errors = self.served | fresh, errors
        return list(fresh)

    def _policy(self, name: str, paths: list[Path], reader: PolicyReader) -> Policy:
        if len(paths) > 1:
            raise ConfigError(f"{paths[0]} and {paths[1].name} would both be served as {name}")
        settings = reader.read(paths[0], self._overrides)
        record, store_text = settings.pop("record", None), settings.pop("store_text", True)
        try:
            guard = Guard([*settings.pop("checks"), *self._criteria], **settings, record=NO_LOG)
            guard.warm()
        except ConfigError as error:
            raise ConfigError(f"{paths[0]}: {error}") from None
        return Policy(name, guard, record, store_text)

    def _remove(self, names: set[str]) -> None:
        if not names:
            return
        self.served = {name: policy for name, policy in self.served.items() if name not in names}
        self.errors = {name: error for name, error in self.errors.items() if name not in names}
        for name in sorted(names):
            del self._attempts[name]
            logger.info("the policy %s is no longer served, since its file is gone", name)

    def _report(self, tried: Mapping[str, object], loaded: list[str]) -> None:
        for name in tried:
            if error := self.errors.get(name):
                effect = "stays as it was" if name in self.served else "is not served"
                logger.error("the policy %s %s: %s", name, effect, error)
        if len(loaded) == 1:
            logger.info("reloaded the policy %s: version %s", loaded[0], self.served[loaded[0]].guard.version)
        elif loaded:
            logger.info("reloaded %s policies", f"{len(loaded):,}")


def _is_served(file: str) -> bool:
    """A dot starts the names of editors' lock files and of Kubernetes' own folders."""
    name = file.lower()
    return name.endswith(SUFFIXES) and not name.startswith(("_", ".")) and not name.endswith(".schema.json")


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
