"""Which column holds what."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from remand.datasets.cells import is_blank, parse_literal, to_passages
from remand.errors import ConfigError, unknown
from remand.values import items

# Each role, with the other names that its column is found by.
SYNONYMS = {
    "output": ("response", "answer", "completion", "reply", "actual_output", "model_output"),
    "input": ("prompt", "question", "query", "user_input"),
    "context": ("contexts", "retrieved_contexts", "retrieval_context", "passages"),
    "history": ("chat_history",),
    "tool_calls": ("tools_called",),
    "instructions": ("system_prompt",),
    "tool_specs": (),
    "asides": (),  # what a trace's messages held beside their text
    "reference": ("expected_output", "ground_truth"),
    "messages": ("conversations",),
    "system": (),  # these two are read only beside `messages`
    "tools": ("toolconfig",),
    "id": (),
    "group": ("trace_id",),
    "sample_weight": (),
    "label": (),
    "findings": ("remand_findings",),
}
REPLY_ROLES = frozenset(("output", "tool_calls", "messages"))  # a file needs a column for one of these
VERDICT_COLUMNS = ("outcome", "score", "justification", "findings")  # what `batch` adds, after any prefix
CHECK_LABEL = "label."
UNREAD = "unread"  # the column that keeps a line which can't be split into fields

MAX_LAYOUTS = 1000  # sets of JSON keys whose roles are remembered
SHOWN_NAMES, SHOWN_CHARACTERS = 20, 60  # in a message

_ROLES = {name: role for role, others in SYNONYMS.items() for name in (role, *others)}
_MUST_BE_UNAMBIGUOUS = ("output", "input", "context", "history", "tool_calls")
_INVISIBLE = re.compile("[\u200b-\u200f\u202a-\u202e\ufeff]")
_REPEAT_SUFFIX = re.compile(r" \(\d+\)$")


class Record(NamedTuple):
    """A row as its file has it."""

    number: int
    fields: Mapping[str, Any]
    error: str | None = None
    raw: str | None = None  # the JSON object as it was typed


def column_key(name: object) -> str:
    """A name without its letter case, spacing and invisible marks."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", str(name)))
    return re.sub(r"[\s-]+", "_", text.strip().casefold())


def distinct(names: Iterable[str]) -> list[str]:
    """The second `note` becomes `note (2)`."""
    taken: dict[str, int] = {}
    for name in names:
        free = name
        while free in taken:
            taken[name] += 1
            free = f"{name} ({taken[name]})"
        taken[free] = 1
    return list(taken)


@dataclass
class _Layout:
    """Where the roles are in rows that have the same columns."""

    columns: dict[str, str] = field(default_factory=dict)
    paths: dict[str, list[str]] = field(default_factory=dict)  # the steps from the column to the value
    spares: dict[str, list[str]] = field(default_factory=dict)  # other columns that are named for the role


class Columns:
    """Gives columns their roles.

    `chosen` has a column's name for a role, or a path into a column: `choices.0.text`. An empty name leaves
    the role unread. A `judged` file needs its verdicts' columns, and any other needs one for the reply.
    """

    def __init__(self, chosen: Mapping[str, str], *, labelled: bool = False, judged: bool = False) -> None:
        self.needed = frozenset(["outcome"]) if judged else REPLY_ROLES
        self.chosen = {column_key(role): name for role, name in chosen.items()}
        for role in self.chosen:
            if role not in SYNONYMS and not role.startswith(CHECK_LABEL):
                raise unknown("column role", role, SYNONYMS)
        if self.chosen.get("messages"):  # or an output column would win over what was asked for
            self.chosen.setdefault("output", "")
        self.unseen = {role: name for role, name in self.chosen.items() if name}
        self._taken = set(map(column_key, self.unseen.values()))
        self._labelled = labelled
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._not_outputs: set[str] = set()  # `answer` beside `output` is something else, in every row

    def role(self, name: object) -> str | None:
        """The role that a column of this name fills, or holds somewhere inside it."""
        key = column_key(name)
        if "outcome" in self.needed and key.endswith("outcome"):
            return "outcome"
        paths = {role: f"{column_key(path)}." for role, path in self.chosen.items() if path}
        roles = [role for role, path in paths.items() if path.startswith(f"{key}.")]
        if by_name := self._role_by_name(key):
            roles.append(by_name)
        return next((role for role in roles if role in self.needed), roles[0] if roles else None)

    def roles(self, names: Iterable[str]) -> dict[str, str]:
        """The column of each role that these names fill."""
        return self._layout(names).columns

    def values(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """A row's value for each role that it has a column for."""
        layout = self._layout(fields)
        values = {role: fields[name] for role, name in layout.columns.items()}
        for role, steps in layout.paths.items():
            values[role] = follow_path(values[role], steps)
        for role, names in layout.spares.items():
            if role != "output":  # a right answer must never stand in for a missing reply
                values[role] = _combined(role, [values[role], *(fields[name] for name in names)])
        for role in list(self.unseen):
            if role in values and (role not in layout.paths or values[role] is not None):
                del self.unseen[role]
        return values

    def why_no_output(self, fields: Mapping[str, Any]) -> str:
        layout = self._layout(fields)
        filled = [name for name in layout.spares.get("output", ()) if not is_blank(fields[name])]
        if not filled:
            return "it has no output"
        blank, other = layout.columns["output"], filled[0]
        return f"it has no output: {blank!r} is blank (to judge {other!r}, give --column output={other})"

    def missing(self, role: str, where: str, names: Iterable[object]) -> ConfigError:
        # With no header, the names are cells. Half of an address would escape a mask, so none is cut.
        first = [str(name) for name in list(names)[:SHOWN_NAMES]]
        shown = ", ".join(repr(name) if len(name) <= SHOWN_CHARACTERS else "a long text" for name in first)
        has = f" (it has {shown})" if shown else ""
        if self.chosen.get(role) and (role in self.unseen or role in self.needed):
            return ConfigError(f"{where} has no column {self.chosen[role]!r}{has}")
        if "outcome" in self.needed:
            return ConfigError(f"{where} has no outcome column{has}; judge it first with `remand batch`")
        return ConfigError(f"{where} has no {role} column{has}; name it with --column {role}=NAME")

    def _role_by_name(self, key: str) -> str | None:
        role = key if key.startswith(CHECK_LABEL) else _ROLES.get(key)
        return None if role in self.chosen or key in self._taken else role

    def _layout(self, names: Iterable[str]) -> _Layout:
        names = tuple(names)
        if names not in self._layouts:
            if len(self._layouts) == MAX_LAYOUTS:
                self._layouts.clear()
            self._layouts[names] = layout = _Layout()
            self._find_by_name(names, layout)
            self._find_chosen(names, layout)
            self._find_verdict(names, layout)
        return self._layouts[names]

    def _find_by_name(self, names: tuple[str, ...], layout: _Layout) -> None:
        candidates: dict[str, list[str]] = {}
        for name in names:
            role = self._role_by_name(column_key(_first_of_its_name(name, names)))
            if role and name not in self._not_outputs:
                candidates.setdefault(role, []).append(name)
        for role, found in candidates.items():
            own = [name for name in found if column_key(_first_of_its_name(name, names)) == role]
            layout.columns[role] = best = self._only(role, own or found)
            if spares := [name for name in found if name != best]:
                layout.spares[role] = spares
        self._not_outputs.update(layout.spares.get("output", ()))

    def _find_chosen(self, names: tuple[str, ...], layout: _Layout) -> None:
        """A column may have dots in its own name, so the longest start of a path that names one wins."""
        for role, path in self.chosen.items():
            steps = path.split(".") if path else []
            for length in range(len(steps), 0, -1):
                start = ".".join(steps[:length])
                alike = [name for name in names if column_key(name) == column_key(start)]
                if alike:
                    layout.columns[role] = start if start in alike else self._only(role, alike)
                    if steps[length:]:
                        layout.paths[role] = steps[length:]
                    break

    def _find_verdict(self, names: tuple[str, ...], layout: _Layout) -> None:
        """The columns that `batch` added, whatever their prefix. A file judged twice gives the later ones."""
        by_key = {column_key(name): name for name in names}
        prefixes = [key.removesuffix("outcome") for key in reversed(by_key) if key.endswith("outcome")]
        if chosen := self.chosen.get("findings"):
            prefixes = [
                prefix for prefix in prefixes if column_key(chosen) == f"{prefix}findings"
            ] or prefixes
        verdicts = [
            {role: by_key[prefix + role] for role in (*VERDICT_COLUMNS, "turn") if prefix + role in by_key}
            for prefix in prefixes
        ]
        verdict = max(verdicts, key=lambda found: len(found.keys() - {"turn"}), default={})
        if "findings" in self.chosen:
            verdict.pop("findings", None)
        if "messages" not in layout.columns:
            verdict.pop("turn", None)
        if len(verdict) > 1 or "outcome" in self.needed:  # an `outcome` alone may be the user's own
            layout.columns |= verdict
            layout.spares.pop("findings", None)

    def _only(self, role: str, names: list[str]) -> str:
        is_label = role.startswith("label") or role in ("group", "findings", "sample_weight")
        if len(names) > 1 and (role in _MUST_BE_UNAMBIGUOUS or (is_label and self._labelled)):
            raise ConfigError(
                f"both {names[0]!r} and {names[1]!r} could be the {role}; choose with --column {role}=NAME"
            )
        return names[0]


def _first_of_its_name(name: str, names: tuple[str, ...]) -> str:
    """`note`, for the `note (2)` that `distinct` made."""
    first = _REPEAT_SUFFIX.sub("", str(name))
    return first if first in names else name


def _combined(role: str, values: list[Any]) -> Any:
    """One value from several columns of a role: all the passages of a context, else the first that is set."""
    filled = [value for value in values if not is_blank(value) and to_passages(value) != []]
    if role != "context" or len(filled) < 2:
        return filled[0] if filled else values[0]
    passages: list[Any] = []
    for value in filled:
        passages += [passage for passage in items(to_passages(value)) if passage not in passages]
    return passages


def follow_path(value: Any, steps: list[str]) -> Any:
    """The value at the end of a path, or None."""
    while steps:
        if isinstance(value, str):
            value = parse_literal(value)
        if isinstance(value, Mapping):
            keys = ((".".join(steps[:length]), length) for length in range(len(steps), 0, -1))
            key, length = next(((key, length) for key, length in keys if key in value), (None, 1))
            value, steps = value.get(key), steps[length:]
            continue
        try:
            value, steps = None if isinstance(value, str) else value[int(steps[0])], steps[1:]
        except (TypeError, ValueError, IndexError):
            return None
    return value
