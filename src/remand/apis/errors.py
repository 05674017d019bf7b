"""The errors for a request or a reply that can't be read. None quotes its content."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from remand.errors import CaseError, RemandError


class UnreadableReply(CaseError):
    """A model's reply that can't be judged, and so is withheld."""


@contextlib.contextmanager
def parsing(what: str, error: type[CaseError] = UnreadableReply) -> Iterator[None]:
    """Turns the errors of indexing an unexpected shape into one that quotes none of its content."""
    try:
        yield
    except RemandError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as fault:
        detail = f"it has no {fault}" if isinstance(fault, KeyError) else "its shape is not the expected one"
        raise error(f"the {what} can't be read: {detail}") from None


def unjudgeable(kind: object) -> UnreadableReply:
    return UnreadableReply(f"the reply holds content of the kind {kind!r}, which a guard can't judge")
