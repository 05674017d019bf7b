"""Figures and tables as people read them, on the terminal and in reports alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Cell(NamedTuple):
    text: str
    aside: str = ""  # an interval, or another detail in brackets


class Table(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[Cell]]
    note: str = ""


def points(share: float) -> str:
    """A share out of 100, with enough decimals that it reads as 0 or 100 only when it is."""
    decimals = 1
    while decimals < 4 and 0 < min(abs(share), 1 - abs(share)) < 10 ** -(decimals + 2):
        decimals += 1
    return f"{100 * share:.{decimals}f}"


def percent(share: float) -> str:
    return f"{points(share)}%"


def signed_points(change: float) -> str:
    return f"+{points(change)}" if change > 0 else points(change)


def share_cell(share: float, interval: tuple[float, float]) -> Cell:
    return Cell(percent(share), f"({points(interval[0])}-{points(interval[1])})")


def share_in_words(share: float, interval: tuple[float, float]) -> str:
    return f"{percent(share)} ({points(interval[0])} to {percent(interval[1])})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str]) -> str:
    return " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else "".join(names)


def read_nothing(check: str) -> str:
    return f"{check} read nothing in any row, so it has judged none. Do the rows have the part that it reads?"


def not_counted(check: str, rows: int) -> str:
    return f"Not counted for {check}, since the log has masked what they failed for: {counted(rows, 'row')}."
