"""A bounded in-memory cache, through which the jobs of one process share results."""

from collections import OrderedDict
from collections.abc import Callable
from threading import Lock
from typing import Generic, TypeVar

Value = TypeVar("Value")


class MemoryCache(Generic[Value]):
    """Holds the `max_entry_count` most recently used values.

    Unlike `functools.lru_cache`, it evicts before it computes, so a miss does not raise the peak memory.
    """

    def __init__(self, max_entry_count: int) -> None:
        self.max_entry_count = max_entry_count
        self._entries: OrderedDict[str, Value] = OrderedDict()
        self._lock = Lock()

    def get_or_compute(self, key: str | None, compute: Callable[[], Value]) -> Value:
        """Returns the value for `key`, from `compute()` on a miss. A `key` of None bypasses the cache."""
        if key is None:
            return compute()
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key]
            self._evict_entries(self.max_entry_count - 1)
        value = compute()
        with self._lock:
            self._entries[key] = value
            self._evict_entries(self.max_entry_count)
        return value

    def clear(self) -> None:
        """Removes every entry."""
        with self._lock:
            self._evict_entries(0)

    def _evict_entries(self, retained_count: int) -> None:
        while len(self._entries) > retained_count:
            self._entries.popitem(last=False)
