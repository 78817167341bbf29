"""Run kernels side by side.

Kernels are serial and release the GIL, and plain threads call them. Numba's own
``parallel=True`` is avoided: it dies after a fork and can abort when called from threads.
"""

import itertools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from planted.core.errors import PlantedError

Item = TypeVar("Item")
Output = TypeVar("Output")

_local = threading.local()


def thread_count() -> int:
    """The cores this process may use, or ``PLANTED_THREADS`` where that is set."""
    if asked := os.environ.get("PLANTED_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise PlantedError(f"PLANTED_THREADS must be a positive whole number, not {asked!r}.")
        return int(asked)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_map(function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """Apply `function` to each item, on all cores, keeping the order. Nested calls are serial."""
    items = list(items)
    workers = min(thread_count(), len(items))
    if workers < 2 or getattr(_local, "in_pool", False):
        return [function(item) for item in items]
    with ThreadPoolExecutor(workers, initializer=lambda: setattr(_local, "in_pool", True)) as pool:
        return list(pool.map(function, items))


def slices(length: int, parts: int | None = None) -> list[slice]:
    """Cut ``range(length)`` into nearly equal slices, by default one for each thread."""
    parts = max(1, min(parts or thread_count(), length))
    edges = [length * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]
