"""Tables in plain text: Markdown, CSV, and columns that tabs or semicolons separate."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from remand.verdict import Span

MAX_HEADING_WORDS = 4
MAX_COLUMNS = 1000

_SEPARATORS = "|\t;,"
_QUOTED = re.compile(r'"[^"]*"')
_CELL_PADDING = ' "*`\r'


@dataclass
class Columns:
    """The cells that stand under a heading of interest."""

    cells: list[tuple[Span, str]] = field(default_factory=list)  # each with what its heading stands for
    open_header: str = ""  # the header line, if the text ends inside such a table


def read_columns(text: str, meaning: Callable[[str], str]) -> Columns:
    """`meaning` says what a heading stands for, or gives "" for one that is of no interest."""
    columns = Columns()
    separator, start = "|", 0
    headings: list[str] = []
    for line in text.split("\n"):
        cells = _cells(line, separator) if headings else []
        if headings and len(cells) == len(headings):
            columns.cells += _placed(cells, headings, start)
        else:
            separator = next((mark for mark in _SEPARATORS if mark in line), "|")
            is_list_item = separator == "," and not line.partition(",")[2].strip()  # as in source code
            headings = [] if is_list_item else _headings(line.split(separator), meaning)
            columns.open_header = line if headings else ""
        start += len(line) + 1
    return columns


def _cells(line: str, separator: str) -> list[str]:
    """Only the cells' lengths and padding are used, so a separator within quotes is just covered up."""
    return _QUOTED.sub(lambda quoted: quoted[0].replace(",", "~"), line).split(separator)


def _headings(cells: list[str], meaning: Callable[[str], str]) -> list[str]:
    if not 2 <= len(cells) <= MAX_COLUMNS or any(len(cell.split()) > MAX_HEADING_WORDS for cell in cells):
        return []
    headings = [meaning(cell) for cell in cells]
    return headings if any(headings) else []


def _placed(cells: list[str], headings: list[str], start: int) -> list[tuple[Span, str]]:
    placed = []
    for cell, heading in zip(cells, headings, strict=True):
        if heading:
            first = start + len(cell) - len(cell.lstrip(_CELL_PADDING))
            placed.append((Span(first, first + len(cell.strip(_CELL_PADDING))), heading))
        start += len(cell) + 1
    return placed
