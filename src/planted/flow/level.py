"""The local-level model: a level that takes a random walk, seen through noise.

The differences between successive observations do not depend on the level, and have a tridiagonal
covariance. So the likelihood of the two variances takes one banded factorisation, and its maximum
is found before the flow starts.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import cho_solve_banded, cholesky_banded

from planted.core.errors import PlantedError
from planted.files.table import find_column, parse_dates
from planted.flow import columns, priors
from planted.flow.backend import Array, jnp
from planted.flow.online import ParticleFlow
from planted.flow.plot import Z95

_TIME_NAMES = ("time", "date", "datetime", "timestamp", "t", "year")
_LEAST_TO_LEARN = 8
_MOST_STEPS_A_ROW = 20


def _log_likelihood(x: Array, row: tuple[Array, Array]) -> Array:
    value, noise = row
    return -(((value - x[0]) / noise) ** 2) / 2 - jnp.log(noise * np.sqrt(2 * np.pi))


class Level:
    """The running posterior of a level."""

    def __init__(
        self,
        first: pd.DataFrame,
        target: str,
        *,
        time: str | None,
        noise: float | None,
        step: float | None,
    ) -> None:
        self.column, self.gaps = target, 0
        self.notes: list[str] = []
        self.time = columns.named(first, time) if time else _time_column(first.drop(columns=target))
        self.tick, self.latest = 0.0, None
        table, positions = self._ordered(first)
        values = columns.numbers(table[target])
        present = ~np.isnan(values)
        learning = noise is None or step is None
        if present.sum() < (_LEAST_TO_LEARN if learning else 1) or (
            learning and np.nanstd(values) == 0
        ):
            raise PlantedError(
                f"{target} needs {_LEAST_TO_LEARN} values that vary, to learn the noise and the "
                "step from. Give more rows, or both settings."
            )
        self.noise, self.step = learn_scales(values[present], positions[present], noise, step)
        width = 100 * max(np.nanstd(values), self.noise, self.step)
        prior = priors.gaussian(values[present][0], width**2)
        # The model is Gaussian, so four particles are as exact as any number.
        self.flow = ParticleFlow(_log_likelihood, prior, particles=4, clouds=1)
        self._absorb(table, positions)

    def take(self, table: pd.DataFrame) -> None:
        """Update with later rows."""
        self._absorb(*self._ordered(table))

    def estimates(self) -> pd.DataFrame:
        """The level now."""
        return self.flow.table.assign(parameter="level")

    def history(self) -> pd.DataFrame:
        """``time, parameter, mean, sd``: the level given the rows up to each time."""
        return self.path[["time", "mean", "sd"]].assign(parameter="level")

    def predictions(self) -> pd.DataFrame:
        """Each row's forecast from the rows before it, and last that of the next observation."""
        path = self.path
        mean = np.r_[path["forecast"], self.flow.mean]
        width = np.r_[path["forecast_sd"], np.hypot(self.flow.sd, self.step)]
        return pd.DataFrame(
            {
                "line": pd.array([*path["line"], None], dtype="Int64"),
                "observed": np.r_[path["observed"], np.nan],
                "predicted": mean,
                "sd": np.hypot(width, self.noise),
                "low": mean - Z95 * width,
                "high": mean + Z95 * width,
            }
        )

    def summary(self) -> dict[str, Any]:
        """The evidence, the counts, and the two sds."""
        kept = {
            key: self.flow.summary[key] for key in ("log_evidence", "observations", "converged")
        }
        return kept | {"missing": self.gaps, "noise": self.noise, "step": self.step}

    def remarks(self) -> list[str]:
        """What the user should know besides the numbers."""
        order = f"in order of {self.time}" if self.time else "in the order given"
        return [
            f"Noise {self.noise:.4g} and step {self.step:.4g} (sd), with the rows {order}. "
            "For these, one pass is exact.",
            f"Next value: {self.flow.mean[0]:.6g} ± "
            f"{np.linalg.norm([self.flow.sd[0], self.step, self.noise]):.3g} (sd).",
            *self.notes,
        ]

    def _ordered(self, table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        """The rows in time, and the step at which each falls. A step is the usual interval."""
        if self.time is None:
            return table, np.arange(len(table))
        times = _times(table[self.time])
        if times.isna().any():
            raise PlantedError(f"{self.time} is empty on line {times.isna().idxmax()}. Fill it in.")
        table = table.assign(**{self.time: times}).sort_values(self.time, kind="stable")
        ticks = table[self.time].to_numpy()
        ticks = (ticks.astype("datetime64[us]") if ticks.dtype.kind == "M" else ticks).astype(float)
        intervals = np.diff(ticks, prepend=ticks[0] if self.latest is None else self.latest)
        if intervals[0] < 0:
            raise PlantedError(
                f"{self.time} runs backwards on line {table.index[0]}. Sort the rows."
            )
        self.latest = ticks[-1]
        if not self.tick and intervals.any():
            self.tick = float(np.median(intervals[intervals > 0]))
        steps = np.maximum(np.rint(intervals / (self.tick or 1)), 1)
        if steps.sum() > _MOST_STEPS_A_ROW * len(steps) + 100_000:
            raise PlantedError(
                f"{self.time} has gaps of over {_MOST_STEPS_A_ROW} times the length of the series. "
                "Fit each stretch by itself, or name a column of row numbers as the time."
            )
        return table, np.cumsum(steps).astype(int) - 1

    def _absorb(self, table: pd.DataFrame, positions: np.ndarray) -> None:
        values = np.full(positions[-1] + 1, np.nan)
        values[positions] = columns.numbers(table[self.column])
        self.gaps += int(np.isnan(values[positions]).sum())
        before = self.flow
        self.flow = before.update_all((values, np.full(len(values), self.noise)), noise=self.step)
        mean = np.r_[before.mean, self.flow.history["mean"]]
        sd = np.r_[before.sd, self.flow.history["sd"]]
        informed = np.r_[before.summary["observations"], self.flow.history["observations"]] > 0
        mean, sd = np.where(informed, mean, np.nan), np.where(informed, sd, np.nan)
        self.path = pd.DataFrame(
            {
                "line": table.index,
                "time": table[self.time].to_numpy() if self.time else table.index,
                "observed": values[positions],
                "forecast": mean[positions],
                "forecast_sd": np.hypot(sd[positions], self.step),
                "mean": mean[positions + 1],
                "sd": sd[positions + 1],
            }
        )


def learn_scales(
    values: np.ndarray, positions: np.ndarray, noise: float | None, step: float | None
) -> tuple[float, float]:
    """The most likely sd of the noise and of one step, for whichever is not given."""
    if noise is not None and step is not None:
        return noise, step
    from scipy.optimize import minimize

    changes, gaps = np.diff(values), np.diff(positions)
    unit = np.sqrt(np.mean(changes**2))

    def scales(logs: np.ndarray) -> tuple[float, float]:
        free = iter(unit * np.exp(logs))
        return next(free) if noise is None else noise, next(free) if step is None else step

    def loss(logs: np.ndarray) -> float:
        noise, step = scales(logs)
        bands = np.array([np.full(len(gaps), -(noise**2)), step**2 * gaps + 2 * noise**2])
        factor = cholesky_banded(bands)
        return changes @ cho_solve_banded((factor, False), changes) / 2 + np.log(factor[1]).sum()

    count = (noise is None) + (step is None)
    options = {"xatol": 1e-4, "initial_simplex": -0.5 - np.eye(count + 1, count)}
    bounds = [(-12, 3)] * count
    best = minimize(loss, np.zeros(count), method="Nelder-Mead", bounds=bounds, options=options)
    return scales(best.x)


def _time_column(table: pd.DataFrame) -> str | None:
    """A column with a name like "date", if it tells the rows apart."""
    found = (find_column(table, name) for name in _TIME_NAMES)
    return next((name for name in found if name and table[name].dropna().is_unique), None)


def _times(column: pd.Series) -> pd.Series:
    numeric = column.dtype.kind in "iuf"
    compact = numeric and "date" in str(column.name).casefold() and column.between(1e7, 3e7).all()
    return column if (numeric and not compact) or column.dtype.kind == "M" else parse_dates(column)
