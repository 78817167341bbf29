"""Saddle points that have no explicit curve: iterate towards one, then polish it."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy.optimize import root

from planted.core.errors import PlantedError

Output = TypeVar("Output")


def fixed_point(
    step: Callable[[np.ndarray], tuple[np.ndarray, Output]], start: np.ndarray
) -> Output:
    """Find positive values that `step` leaves unchanged, and return its second output there.

    Damped iteration finds the stable solution, and Powell's method ends its slow approach.
    """

    def change(logs: np.ndarray) -> np.ndarray:
        logs = np.clip(logs, -150, 150)
        return np.log(np.maximum(step(np.exp(logs))[0], np.exp(-150))) - logs

    def excess(ratios: np.ndarray, logs: np.ndarray) -> np.ndarray:
        return np.abs(ratios) * np.exp(change(logs + np.log(np.abs(ratios)))) - ratios

    logs = np.log(start)
    with np.errstate(all="ignore"):
        for rounds, damping in ((15, 0.6), (100, 0.6), (500, 0.3), (3000, 0.1)):
            for _ in range(rounds):
                logs = logs + damping * change(logs)
            found = root(change, logs, tol=1e-12, options={"eps": 1e-10})
            if not np.abs(found.fun).max() < 1e-6:
                # A slow decay towards zero is flat in logarithms, but a line in the values.
                ratios = root(excess, np.ones_like(logs), args=(logs,)).x
                found = root(change, logs + np.log(np.abs(ratios)), options={"eps": 1e-10})
            if np.abs(found.fun).max() < 1e-6:
                return step(np.exp(np.clip(found.x, -150, 150)))[1]
    raise PlantedError(
        "The saddle-point equations have no solution here that iteration can reach. "
        "Try a stronger penalty or a higher temperature."
    )
