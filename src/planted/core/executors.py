"""Hand calls to other processes or machines, and keep each answer as it comes."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from planted.core.errors import PlantedError, import_extra

Output = TypeVar("Output")

_IN_FLIGHT = 4096
"""Calls handed to an executor at a time: enough to fill a large cluster."""
_CONNECT_SECONDS = 10


def _as_executor(executor: Any) -> Executor:
    if hasattr(executor, "get_executor"):  # A Dask client. Impure, or it would hash every call.
        return executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise PlantedError(
            f"executor must be a concurrent.futures.Executor, not {executor!r}. "
            "Give a Dask address as scheduler."
        )
    return executor


def run_on(
    executor: Any,
    calls: Iterator[tuple[int, Callable[[], Output]]],
    keep: Callable[[int, Output], None],
) -> None:
    """Keep each call as it finishes. After a failure, keep what has finished and drop the rest."""
    executor = _as_executor(executor)
    running: dict[Future[Output], int] = {}
    try:
        while True:
            for index, call in itertools.islice(calls, _IN_FLIGHT - len(running)):
                running[executor.submit(call)] = index
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                keep(running.pop(future), future.result())
    finally:
        for future, index in running.items():
            if not future.cancel() and future.done() and future.exception() is None:
                keep(index, future.result())


@contextmanager
def dask_client(address: str) -> Iterator[Any]:
    """Connect to the scheduler at `address`, for use as an executor."""
    distributed = import_extra("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PlantedError(
            f"{address}: no Dask scheduler answers there. Check the address, or start one with "
            "`dask scheduler`."
        ) from error
    with client:
        yield client
