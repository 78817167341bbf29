"""Run a function over a grid of parameters: on threads, on processes or on a cluster.

Each call's generator comes from the seed and the call's place in the grid, never from the order in
which work happens to finish. So the numbers are the same on any executor, and after any resume.
"""

import inspect
import itertools
import json
import math
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from planted.core import executors, progress, threads
from planted.core.errors import PlantedError, check_count
from planted.core.fingerprint import describe_function, digest
from planted.core.journal import STATE, Journal, resumed
from planted.core.randomness import Seed, generator
from planted.core.result import Result

MOST_CALLS = 10_000_000

Call = Callable[[], str]
"""One point and repeat, ready to send anywhere. It returns its outputs as JSON."""


def sweep(
    function: Callable[..., Mapping[str, Any] | Result],
    over: Mapping[str, Iterable[Any]],
    *,
    repeats: int = 1,
    rng: Seed = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    folder: str | PathLike[str] | None = None,
) -> pd.DataFrame:
    """Call ``function(**point, rng=generator)`` at every combination of the values in `over`.

    Parameters
    ----------
    function : callable
        Returns a dict of numbers, text or lists of them; or a result, whose summary is used.
        It is given ``rng`` only if it takes it.
    over : dict
        The values of each parameter.
    repeats : int
        Independent calls at each point.
    rng : int or Generator, optional
        The seed. Without it, the sweep is the same on every run.
    executor : concurrent.futures.Executor or Dask client, optional
        Where the calls run; by default, on a thread for each core. It is left open.
    scheduler : str, optional
        The address of a Dask scheduler to run on, such as tcp://127.0.0.1:8786.
    folder : path, optional
        Keeps each call as it finishes, so that a rerun does only the rest. A folder made with
        another function, grid or seed is refused.

    Returns
    -------
    DataFrame
        The parameters, ``repeat`` and the outputs. Rows are in the order of nested loops over
        `over`, with ``repeat`` innermost.

    Examples
    --------
    >>> def toss(coins, rng):
    ...     return {"heads": rng.binomial(coins, 1.0)}
    >>> sweep(toss, over={"coins": [2, 5]}, repeats=2).to_dict("list")
    {'coins': [2, 2, 5, 5], 'repeat': [0, 1, 0, 1], 'heads': [2, 2, 5, 5]}
    """
    grid = _checked_grid(function, over, repeats)
    if executor is not None and scheduler is not None:
        raise PlantedError("Both executor and scheduler say where to run. Give only one.")
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    entropy = generator(rng).integers(2**32, size=4).tolist()
    count = len(points) * repeats
    seed = entropy if _takes_rng(function, points[0], repeats) else None

    def call(index: int) -> Call:
        place = divmod(index, repeats)
        return partial(_evaluate, function, points[place[0]], seed, place)

    with ExitStack() as stack:
        settings: dict[str, Any] = {}
        if folder is not None:
            settings = describe_function(function) | {"over": list(grid), "rng": entropy}
            settings |= {f"over[{name!r}]": digest(values) for name, values in grid.items()}
            settings["repeats"] = int(repeats)
        path = None if folder is None else Path(folder, "sweep.jsonl")
        journal = stack.enter_context(resumed(path, settings))
        stack.callback(_note_state, journal, function, settings)
        missing = [index for index in range(count) if index not in journal.finished]
        advance = stack.enter_context(progress.stage("Sweeping", len(missing)))

        def keep(index: int, outputs: str) -> None:
            journal.add(index, outputs)
            if index == missing[0]:  # A kill may leave no later chance.
                _note_state(journal, function, settings)
            advance()

        if scheduler is not None and missing:
            executor = stack.enter_context(executors.dask_client(scheduler))
        if executor is None:
            threads.thread_map(lambda index: keep(index, call(index)()), missing)
        else:
            executors.run_on(executor, ((index, call(index)) for index in missing), keep)
    rows = (points[i // repeats] | {"repeat": i % repeats} for i in range(count))
    return pd.DataFrame([row | journal.finished[i] | row for i, row in enumerate(rows)])


def _note_state(journal: Journal, function: Callable[..., Any], settings: dict[str, Any]) -> None:
    """Record the outside values that the calls have changed: caches and counters, not settings."""
    if settings and journal.finished:
        with suppress(PlantedError):  # Another call is changing one now.
            now, known = describe_function(function), journal.finished.get(STATE, {})
            changed = {
                name: True
                for name in settings
                if " in function" in name and now.get(name) != settings[name]
            }
            if changed.keys() - known.keys():
                journal.add(STATE, json.dumps(known | changed))


def _checked_grid(function: Any, over: Any, repeats: int) -> dict[str, list[Any]]:
    if not callable(function):
        raise PlantedError(f"sweep needs a function, not {function!r}. Pass it without calling it.")
    if not isinstance(over, Mapping):
        raise PlantedError('over must be a dict of lists, such as {"signal": [0.5, 1]}.')
    check_count("repeats", repeats or 0)
    grid = {}
    for name, values in over.items():
        if not isinstance(name, str) or name in ("rng", "repeat"):
            raise PlantedError(f"A parameter cannot be named {name!r}. Rename it.")
        if isinstance(values, str | bytes | Mapping | set | frozenset) or not np.iterable(values):
            raise PlantedError(f"over[{name!r}] must be a list of values. Put them in brackets.")
        listed = itertools.islice(values, MOST_CALLS + 1)
        grid[name] = [item.item() if isinstance(item, np.number) else item for item in listed]
        if not grid[name]:
            raise PlantedError(f"over[{name!r}] is empty. Give it at least one value.")
    if math.prod(map(len, grid.values())) * int(repeats) > MOST_CALLS:
        raise PlantedError(f"A sweep can make at most {MOST_CALLS:,} calls. Use a coarser grid.")
    return grid


def _takes_rng(function: Callable[..., Any], point: dict[str, Any], repeats: int) -> bool:
    """Refuse a function that the grid does not fit, before any work is sent anywhere."""
    signature = inspect.signature(function)
    random = any(p.name == "rng" or p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    try:
        signature.bind(**point, **{"rng": None} if random else {})
    except TypeError as error:
        raise PlantedError(
            f"The function does not fit over, which gives {list(point)} ({error}). Make the names "
            "agree, and fix other arguments with functools.partial."
        ) from error
    if repeats > 1 and not random:
        raise PlantedError("Repeats need a function that takes rng. Add it, and draw from it.")
    return random


def _evaluate(
    function: Callable[..., Any],
    point: dict[str, Any],
    seed: list[int] | None,
    place: tuple[int, int],
) -> str:
    """Make one call. Its outputs always pass through JSON, as those of a resumed sweep must."""
    random = {}
    if seed is not None:
        random["rng"] = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=place))
    try:
        with threads.serial():  # The sweep already fills the cores.
            outputs = function(**point, **random)
    except Exception as error:
        error.add_note(f"In the sweep at {point}, repeat {place[1]}.")
        raise
    if isinstance(outputs, Result):
        outputs = outputs.summary
    if not isinstance(outputs, Mapping) or not all(isinstance(name, str) for name in outputs):
        raise PlantedError(
            f"The function returned {type(outputs).__name__} at {point}. Return a dict with text "
            'keys, such as {"error": 0.1}.'
        )
    for name, given in (point | {"repeat": place[1]}).items():
        if name in outputs and not np.array_equal(outputs[name], given):
            raise PlantedError(f"The output {name!r} would hide the sweep's own column. Rename it.")
    return json.dumps(dict(outputs), default=_listed)


def _listed(value: Any) -> Any:
    if hasattr(value, "__array__") and np.asarray(value).dtype.kind in "biufU":
        return np.asarray(value).tolist()
    raise PlantedError(
        f"A sweep cannot keep a {type(value).__name__}. Return real numbers, text or lists of them."
    )
