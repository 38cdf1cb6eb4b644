"""The decoder's caches, which share one memory limit."""

from collections.abc import Iterable
from typing import Any

ENTRY_BYTES = 400  # approximate size of a cached object, with its key and hash table slot
NAME_BYTES = 64  # approximate overhead of one cached name, excluding its characters


class CacheBudget:
    """Owns all caches, and evicts them when their estimated size exceeds `limit_bytes`."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self._used_bytes = 0
        self._caches: list[dict[Any, Any]] = []
        self._generational_caches: list[GenerationalCache] = []

    def create_cache(self) -> dict[Any, Any]:
        """Returns a dict for recomputable values. Every eviction clears it."""
        self._caches.append({})
        return self._caches[-1]

    def create_generational_cache(self) -> GenerationalCache:
        self._generational_caches.append(GenerationalCache())
        return self._generational_caches[-1]

    def record_allocation(self, size_bytes: int = ENTRY_BYTES, names: Iterable[str] = ()) -> None:
        """Adds a new cache entry's estimated size: `size_bytes` plus the size of `names`."""
        self._used_bytes += size_bytes + sum(NAME_BYTES + len(name) for name in names)

    def evict_if_over_limit(self) -> None:
        if self._used_bytes > self.limit_bytes:
            self.clear_caches()
            for cache in self._generational_caches:
                cache.previous, cache.current = cache.current, {}
            self._used_bytes = 0

    def clear_caches(self) -> None:
        for cache in self._caches:
            cache.clear()


class GenerationalCache:
    """A two-generation cache for values that cannot be recomputed.

    An entry is removed only if it is not accessed between two consecutive evictions.
    """

    def __init__(self) -> None:
        self.current: dict[Any, Any] = {}
        self.previous: dict[Any, Any] = {}

    def get(self, key: Any) -> Any:
        if key in self.previous:
            self.current[key] = self.previous.pop(key)
        return self.current.get(key)

    def put(self, key: Any, value: Any) -> None:
        self.current[key] = value
