"""Changing a policy's thresholds and judge, and leaving its comments and spelling as they were."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedMap, CommentedSeq

from remand.checks.criteria import Criterion
from remand.checks.kinds import CHECKS
from remand.errors import ConfigError
from remand.policy.document import Document, join_surrogates, key_in, load_document, round_trip_yaml
from remand.policy.extending import final_names
from remand.policy.reader import PolicyReader, with_folder
from remand.policy.spec import PolicySpec


def edited_policy(
    path: Path | None,
    destination: Path,
    *,
    settings: Mapping[str, Any] | None = None,
    criteria: Sequence[str] = (),
    thresholds: Mapping[str, float] | None = None,
    band: float | None = None,
) -> str:
    """The text of a policy, or of an empty one, after these changes and as it must read at `destination`.

    `settings` are top-level keys, with a judge's paths from the working directory and others from
    `destination`. `thresholds` go by check name.
    """
    written = PolicyReader(dict).written_checks(path) if path else []
    policy = load_document(path) if path else CommentedMap()
    if path:
        replaced = [name for name, value in (settings or {}).items() if value is not None]
        _move_paths(policy, path.parent, destination.parent, replaced)
    for name, value in (settings or {}).items():
        if value is not None:
            _put(policy, name, _moved_judge(value, Path(), destination.parent) if name == "judge" else value)

    places = [each.index if each.path == path else None for each in written]
    for text in criteria:
        places.append(_add_check(policy, CommentedMap(criterion=text)))
    names = final_names([*(each.check for each in written), *map(Criterion, criteria)])
    for name, threshold in (thresholds or {}).items():
        position = names.index(name)
        if (place := places[position]) is not None:
            _set_threshold(_checks(policy), place, threshold)
        else:
            entry = written[position].entry
            _add_check(policy, {entry.builds.kind: entry.given | {"name": name, "threshold": threshold}})

    if band is not None:
        if path and policy.get(_key(policy, "judge")) is None:
            _put(policy, "judge", _inherited_judge(path, destination.parent))
        _set_band(policy, band)
    return _text(policy, path.read_bytes() if path else b"", destination)


def _text(policy: Any, original: bytes, destination: Path) -> str:
    if destination.suffix.lower() == ".json":
        text = join_surrogates(json.dumps(policy, ensure_ascii=False, indent=2, default=str)) + "\n"
    else:
        has_flush_lists = re.search(rb"^- ", original, re.MULTILINE)
        stream = io.StringIO()
        round_trip_yaml(list_indent=0 if has_flush_lists else 2).dump(policy, stream)
        text = stream.getvalue().replace("\r\n", "\n")
    return text.replace("\n", "\r\n") if b"\r\n" in original else text


def _key(mapping: Mapping[Any, Any], name: str) -> Any:
    """The name as this mapping spells it."""
    return next((key for key in mapping if key_in(key, [name])), name)


def _put(mapping: CommentedMap, name: str, value: Any) -> None:
    """A new key goes first in a block, because the comments that follow a block belong to its last key."""
    key = _key(mapping, name)
    if key in mapping or mapping.fa.flow_style():
        mapping[key] = value
    else:
        mapping.insert(0, key, value)


def _on_one_line(collection: Any) -> Any:
    """A comment after a plain value stays in place if what replaces the value is on one line too."""
    collection.fa.set_flow_style()
    return collection


def _checks(policy: CommentedMap) -> CommentedSeq:
    key = _key(policy, "checks")
    checks = policy.get(key)
    if isinstance(checks, str):
        policy[key] = _on_one_line(CommentedSeq([checks]))
    elif not isinstance(checks, list):
        policy[key] = CommentedSeq([] if checks is None else [checks])
    listed: CommentedSeq = policy[key]
    return listed


def _add_check(policy: CommentedMap, entry: Any) -> int:
    checks = _checks(policy)
    checks.append(entry)
    return len(checks) - 1


def _set_threshold(checks: CommentedSeq, place: int, threshold: float) -> None:
    entry = checks[place]
    if isinstance(entry, str):
        if key_in(entry, CHECKS):
            longer = CommentedMap({entry: _on_one_line(CommentedMap(threshold=threshold))})
        else:
            longer = CommentedMap(criterion=str(entry), threshold=threshold)
        checks[place] = _on_one_line(longer) if place in checks.ca.items else longer
        return
    kind = next(key for key in entry if key_in(key, CHECKS))
    settings = entry[kind]
    if _key(entry, "threshold") in entry:  # one that stands beside the kind wins
        _put(entry, "threshold", threshold)
    elif settings is None:
        entry[kind] = _on_one_line(CommentedMap(threshold=threshold))
    elif isinstance(settings, CommentedMap) and not settings.anchor.value:  # other checks may use an anchor
        _put(settings, "threshold", threshold)
    elif list(entry)[-1] in entry.ca.items or isinstance(settings, list | dict):
        _put(entry, "threshold", threshold)
    else:
        entry["threshold"] = threshold


def _set_band(policy: CommentedMap, band: float) -> None:
    key = _key(policy, "judge")
    judge = policy.get(key)
    if isinstance(judge, CommentedMap):
        if band != judge.get(_key(judge, "band"), 0):
            _put(judge, "band", band)
    elif band and isinstance(judge, CommentedSeq):
        judge.ca.comment = None  # the key `judge` holds the same comments
        if judge.fa.flow_style():
            policy[key] = _on_one_line(CommentedMap(cascade=judge, band=band))
        else:
            policy[key] = CommentedMap(band=band, cascade=judge)


def _inherited_judge(path: Path, new_home: Path) -> Any:
    spec = PolicySpec.of(Document(path))
    if "judge" in spec.given or spec.extends is None:
        return _moved_judge(spec.to_data().get("judge"), path.parent, new_home)
    return _inherited_judge(path.parent / spec.extends, new_home)


def _moved(name: str, home: Path, new_home: Path) -> str:
    """A path that was relative to `home`, as a file in `new_home` must spell it."""
    if Path(name).expanduser().is_absolute() or home.resolve() == new_home.resolve():
        return name
    return Path(os.path.relpath(home.resolve() / name, new_home.resolve())).as_posix()


def _moved_judge(judge: Any, home: Path, new_home: Path) -> Any:
    """A list or a mapping from a file is changed in place, so that it keeps its comments."""
    if isinstance(judge, str):
        moved = with_folder(judge, home, partial(_moved, home=home, new_home=new_home))
        return judge if moved == judge else moved
    if isinstance(judge, list | tuple):
        judge = judge if isinstance(judge, CommentedSeq) else CommentedSeq(judge)
        members: list[Any] = list(range(len(judge)))
    elif isinstance(judge, dict):
        judge = judge if isinstance(judge, CommentedMap) else CommentedMap(judge)
        members = [key for key in judge if key_in(key, ("cascade", "panel"))]
    else:
        return judge
    for member in members:
        judge[member] = _moved_judge(judge[member], home, new_home)
    return judge


def _move_paths(policy: CommentedMap, home: Path, new_home: Path, replaced: Collection[str]) -> None:
    def move(holder: Any, name: str) -> str | None:
        if not isinstance(holder, dict) or not isinstance(holder.get(key := _key(holder, name)), str):
            return None
        moved = holder[key] = _moved(holder[key], home, new_home)
        return moved

    for name in ("extends", "shadow", "lessons"):
        moved = None if name in replaced else move(policy, name)
        if moved and not (new_home / moved).resolve().is_relative_to(new_home.resolve()):
            raise ConfigError(f"`{name}` can't lead outside a policy's folder, so write this one into {home}")
    if (key := _key(policy, "judge")) in policy:
        policy[key] = _moved_judge(policy[key], home, new_home)
    actions = policy.get(_key(policy, "on_fail"))
    for action in actions if isinstance(actions, list) else [actions]:
        if isinstance(action, dict) and (kind := _key(action, "recheck")) in action:
            move(action, "recheck")
            move(action, "guard")
            move(action[kind], "guard")
