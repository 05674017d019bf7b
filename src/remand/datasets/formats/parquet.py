"""Parquet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from remand.datasets.cells import encodable, to_text
from remand.datasets.columns import Record, distinct
from remand.datasets.formats.base import ColumnType, InputFile, OutputFile, OutputRow, Writer, ending
from remand.errors import ConfigError, require

# A row group is held in memory until it reaches one of these.
GROUP_ROWS = 5000
GROUP_CHARACTERS = 50_000_000


def read(file: InputFile) -> Iterator[Record]:
    require("data", "pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = 0
    try:
        with file.path.open("rb") as binary:
            for batch in pq.ParquetFile(binary, buffer_size=1 << 20, pre_buffer=False).iter_batches(1000):
                for row in batch.rename_columns(distinct(batch.schema.names)).to_pylist():
                    number += 1
                    yield Record(number, row)
    except (pa.ArrowException, ValueError) as error:
        raise ConfigError(f"{file.path} can't be read as Parquet: {error}") from None


class ParquetWriter(Writer):
    """A column has its type in a Parquet source, or the one that all its values share, or else is text."""

    def __init__(self, file: OutputFile) -> None:
        require("data", "pyarrow")
        super().__init__(file)
        self._kinds: dict[str, set[str]] = {}
        self._group: list[list[Any]] = []
        self._characters = 0

    def plan(self, number: int, fields: Mapping[str, Any]) -> None:
        super().plan(number, fields)
        for name, value in fields.items():
            kinds = self._kinds.setdefault(name, set())
            if value is not None:
                kinds.add(_kind(value))

    def open(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        inherited = self._source_types()
        types = [inherited.get(name) or _shared_type(self._kinds[name]) for name in self.columns]
        types += map(_added_type, self.added.values())
        self._text_columns = [place for place, kind in enumerate(types) if kind is None]
        self._schema = pa.schema(zip(self.header, (kind or pa.string() for kind in types), strict=True))
        self._binary = self.file.path.open("wb")
        self._table = pq.ParquetWriter(self._binary, self._schema)

    def _source_types(self) -> dict[str, Any]:
        """They hold only for the source's own rows, and not for a sheet whose columns were changed."""
        import pyarrow.parquet as pq

        source = self.file.source
        if source is None or ending(source) != ".parquet" or not self.added:
            return {}
        with source.open("rb") as binary:
            schema = pq.read_schema(binary)
        return dict(zip(distinct(schema.names), schema.types, strict=True))

    def write(self, rows: Sequence[OutputRow]) -> None:
        lists_of_findings = [name for name, kind in self.added.items() if kind == "findings"]
        for row in rows:
            for finding in (finding for name in lists_of_findings for finding in row.added[name]):
                finding["justification"] = encodable(finding["justification"])
            values = self.values(row)
            for place in self._text_columns:
                if values[place] is not None:
                    values[place] = encodable(to_text(values[place]))
            self._group.append(values)
            self._characters += sum(map(_characters, values))
            if len(self._group) == GROUP_ROWS or self._characters > GROUP_CHARACTERS:
                self._write_group()

    def _write_group(self) -> None:
        import pyarrow as pa

        columns = [list(column) for column in zip(*self._group, strict=True)]
        self._group, self._characters = [], 0
        if columns:
            self._table.write_table(pa.table(columns, self._schema))

    def close(self) -> None:
        with self._binary, self._table:
            self._write_group()


def _characters(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict):
        return sum(map(_characters, value.values()))
    return sum(map(_characters, value)) if isinstance(value, list) else 0


def _kind(value: Any) -> str:
    if type(value) is int:
        fits_float, fits_int64 = abs(value) <= 2**53, abs(value) < 2**63
        return "int" if fits_float else "long" if fits_int64 else "other"
    if type(value) is list:
        all_text = all(type(item) is str and item == encodable(item) for item in value)
        return "texts" if all_text else "other"
    if isinstance(value, float):
        return "float"
    return "other" if getattr(value, "tzinfo", None) else type(value).__name__


def _shared_type(kinds: set[str]) -> Any:
    """The Arrow type that holds values of all these kinds, or None if they must become text."""
    import pyarrow as pa

    types = {
        ("bool",): pa.bool_(),
        ("int", "long"): pa.int64(),
        ("int", "float"): pa.float64(),
        ("date",): pa.date32(),
        ("datetime",): pa.timestamp("us"),
        ("bytes",): pa.binary(),
        ("texts",): pa.list_(pa.string()),
    }
    return next((kind for held, kind in types.items() if kinds and kinds.issubset(held)), None)


def _added_type(kind: ColumnType) -> Any:
    import pyarrow as pa

    finding = {
        "check": pa.string(),
        "outcome": pa.string(),
        "score": pa.int64(),
        "threshold": pa.float64(),
        "justification": pa.string(),
        "judge": pa.string(),
        "spans": pa.list_(pa.struct({"start": pa.int64(), "end": pa.int64()})),
        "cause": pa.string(),
        "wording": pa.string(),
        "turn": pa.int64(),
    }
    return {"text": None, "integer": pa.int64(), "findings": pa.list_(pa.struct(finding))}[kind]
