"""From a file, a verdict log or Python objects to records."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from remand.case import Case
from remand.datasets.columns import Columns, Record
from remand.datasets.formats import format_of
from remand.datasets.formats.base import InputFile
from remand.errors import ConfigError, require, unknown
from remand.records.selection import Selection

Data: TypeAlias = "Source | str | os.PathLike[str] | Iterable[Any]"

_LOG = re.compile(r"^[\w+]{2,}://|\.(?:db|sqlite3?)$")


@dataclass(frozen=True)
class Source:
    """A path, a verdict log's URL or an iterable, and how to read it: `columns={"output": "Bot text"}`."""

    data: str | os.PathLike[str] | Iterable[Any]
    _: KW_ONLY
    columns: Mapping[str, str] = field(default_factory=dict)
    sheet: str | None = None
    encoding: str | None = None
    turns: Literal["all", "last"] = "all"  # which of the assistant's turns in `messages` are judged
    selection: Selection = field(default_factory=Selection)  # which verdicts of a log are read

    def __post_init__(self) -> None:
        if self.turns not in ("all", "last"):
            raise unknown("choice of turns", self.turns, ("all", "last"))
        if self.selection and not self.is_log:
            raise ConfigError(
                f"{self.name} is no verdict log, so its rows can't be picked by time, tag, outcome or policy"
            )

    @classmethod
    def of(cls, data: Data) -> Source:
        return data if isinstance(data, Source) else cls(data)

    @property
    def is_log(self) -> bool:
        return isinstance(self.data, str | os.PathLike) and _LOG.search(str(self.data)) is not None

    @property
    def path(self) -> Path | None:
        return Path(self.data) if isinstance(self.data, str | os.PathLike) and not self.is_log else None

    @property
    def has_cells(self) -> bool:
        return self.path is not None and format_of(self.path).has_cells

    @property
    def may_hold_traces(self) -> bool:
        return self.path is None or format_of(self.path).may_hold_traces

    @property
    def name(self) -> str:
        """For messages. A URL may hold a password."""
        return str(self.path or ("the verdict log" if self.is_log else "the data"))

    def read(self, columns: Columns) -> Iterator[Any]:
        """A `Record` for each row, dict or text. Other objects of an iterable come as they are."""
        if self.path:
            yield from format_of(self.path).read(InputFile(self.path, columns, self.sheet, self.encoding))
            return
        for number, item in enumerate(self._objects(), 1):
            if isinstance(item, str):
                yield Record(number, {"output": item})
            else:
                yield Record(number, item) if isinstance(item, Mapping) else item

    def _objects(self) -> Iterable[Any]:
        if not self.is_log:
            return rows_of_table(self.data)
        require("log", "sqlalchemy", "alembic")
        from remand.records.log import read_log

        return read_log(str(self.data), self.selection)


def rows_of_table(data: Any) -> Iterable[Any]:
    """The rows of a pandas, Polars or Arrow table, or the items of any other iterable."""
    if hasattr(data, "itertuples"):
        data = data.astype(object).where(data.notna(), None).to_dict("records")
    elif to_rows := getattr(data, "to_dicts", None) or getattr(data, "to_pylist", None):
        data = to_rows()
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise ConfigError(f"data is a path, or an iterable of cases or dicts; not a {type(data).__name__}")
    return data


def case_fields(case: Case) -> dict[str, Any]:
    """The columns that give this case again."""
    # The instructions and the tools' results count as context, and have columns of their own.
    has_own_context = case.documents or not (case.passages or case.context is None)
    fields = {
        "input": case.input,
        "output": case.output,
        "tool_calls": [call.to_dict() for call in case.own_calls] or None,
        "history": case.history or None,
        "context": list(case.documents) if has_own_context else None,
        "instructions": case.instructions,
        "tool_specs": case.tool_specs or None,
        "reference": case.reference,
        "asides": [aside._asdict() | {"parts": list(aside.parts)} for aside in case.asides] or None,
    }
    if isinstance(case.context, str):
        fields["context"] = case.context
    return {name: value for name, value in fields.items() if value is not None or name == "output"}
