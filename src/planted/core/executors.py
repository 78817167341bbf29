"""Hand calls to other processes or machines, and keep each answer as it comes."""

import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager, suppress
from multiprocessing import connection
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
    lose: Callable[[int], None] | None = None,
) -> None:
    """Keep each call as it finishes. After a failure, keep what has finished and drop the rest.

    With `lose`, a failure is reported to that, and the rest go on.
    """
    executor = _as_executor(executor)
    running: dict[Future[Output], int] = {}
    try:
        while True:
            for index, call in itertools.islice(calls, _IN_FLIGHT - len(running)):
                running[executor.submit(call)] = index
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                if lose and (future.cancelled() or future.exception()):
                    lose(running.pop(future))
                else:
                    keep(running.pop(future), future.result())
    finally:
        for future, index in running.items():
            if not future.cancel() and future.done() and future.exception() is None:
                keep(index, future.result())


def run_in_processes(
    workers: int,
    calls: Iterator[tuple[int, Callable[[], Output]]],
    keep: Callable[[int, Output], None],
    lose: Callable[[int], None],
    environment: dict[str, str],
) -> None:
    """The same on processes that end with this one. `ProcessPoolExecutor` breaks if one dies."""
    context, started, busy = multiprocessing.get_context("spawn"), [], dict[Any, int]()

    def hand_out(pipe: Any = None) -> None:
        for index, call in itertools.islice(calls, 1):
            if pipe is None:
                pipe, far = context.Pipe()
                with far:
                    process = context.Process(target=_serve, args=(far, environment))
                    process.start()
                started.append(process)
            busy[pipe] = index
            with suppress(OSError):  # If it has died, that shows below.
                pipe.send(call)

    try:
        for _ in range(workers):
            hand_out()
        while busy:
            pipe: Any = connection.wait(list(busy))[0]
            index = busy.pop(pipe)
            try:
                answer = pipe.recv()
            except (EOFError, OSError):
                lose(index)
                hand_out()
            else:
                keep(index, answer)
                hand_out(pipe)
    finally:
        for process in started:
            process.kill()
            process.join()


def _serve(pipe: Any, environment: dict[str, str]) -> None:
    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=end_with_parent, daemon=True).start()
    os.environ.update(environment)
    with suppress(EOFError, BrokenPipeError):
        while True:
            pipe.send(pipe.recv()())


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
