"""A small cache in memory."""

from __future__ import annotations

import hashlib
import threading
from functools import partial
from typing import Generic, TypeVar

from cachetools import LRUCache

from remand.runtime.process import PerProcess

T = TypeVar("T")


class Recent(Generic[T]):
    """A thread-safe cache of the entries that were used last. Keys are hashed, so they may be private."""

    def __init__(self, limit: int) -> None:
        self._entries: PerProcess[LRUCache[bytes, T]] = PerProcess(partial(LRUCache, limit))
        self._lock = PerProcess(_new_lock)

    def get(self, *key: str | bytes) -> T | None:
        hashed = digest(*key)
        with self._lock.value:
            return self._entries.value.get(hashed)

    def put(self, *key: str | bytes, value: T) -> None:
        hashed = digest(*key)
        with self._lock.value:
            self._entries.value[hashed] = value


def _new_lock() -> threading.Lock:
    """A function that can be pickled by name, which `threading.Lock` is not."""
    return threading.Lock()


def digest(*key: str | bytes) -> bytes:
    """A hash of the parts, which differs for any other way to cut the same text."""
    hashed = hashlib.sha256()
    for part in key:
        data = part if isinstance(part, bytes) else part.encode(errors="surrogatepass")
        hashed.update(len(data).to_bytes(8) + data)
    return hashed.digest()
