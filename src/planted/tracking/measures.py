"""What finished tracks say: error bars, diffusion, and the mean squared displacement."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from planted.tracking import motion
from planted.tracking import points as records
from planted.tracking.grid import frame_error
from planted.tracking.motion import Flow

_LONGEST_BLUR = 4
"""Frames over which a camera or a codec is expected to smear a move."""


def position_variances(points: np.ndarray, dimensions: int) -> np.ndarray:
    """The (2, n) variances along y and x, widened where spots overlap.

    Each track was smoothed with its neighbours held still, but two overlapping spots can trade
    position between them. How freely is the correlation between the slopes of their images.
    """
    variances = np.stack([points["y_var"], points["x_var"]], dtype=float)
    variances = np.maximum(variances, points["spacing"] ** 2 / 12)  # A grid's own rounding.
    pairs = records.neighbours(points, 4 * float(np.median(points["width"])))
    one, other = np.concatenate([pairs, pairs[:, ::-1]]).T
    square = points["width"][one] ** 2 + points["width"][other] ** 2
    offsets = np.stack([points[name][one] - points[name][other] for name in "yx"])
    overlap = np.exp(-(offsets**2).sum(axis=0) / (2 * square))
    error = frame_error(points["strength"] / points["noise"], points["width"])
    from_data = np.minimum(points["x_var"] / error, 1) * points["presence"]
    coupling = overlap**2 * from_data[one] * from_data[other]
    along = offsets**2 / (offsets**2).sum(axis=0).clip(1e-9)
    slope = (1 - (offsets**2).sum(axis=0) / square) ** 2
    widening = along / (1 - 0.97 * coupling * slope) + (1 - along) / (1 - 0.97 * coupling)
    for axis in range(2 - dimensions, 2):
        np.multiply.at(variances[axis], one, widening[axis])
    return variances


def _paths(points: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """The (2, n) sampled positions with the drift taken out."""
    samples = np.stack([points["y_sample"], points["x_sample"]], dtype=float)
    return samples - np.cumsum(drift, axis=0)[points["frame"]].T


def _apart(points: Any, lag: int) -> np.ndarray:
    """Whether records i and i + lag are sightings of one particle, `lag` frames apart."""
    seen, track, frame = points["presence"] > 0.5, points["track"], points["frame"]
    same = (track[lag:] == track[:-lag]) & (frame[lag:] - frame[:-lag] == lag)
    return same & seen[lag:] & seen[:-lag]


def mean_squared_displacement(points: np.ndarray, drift: np.ndarray) -> pd.DataFrame:
    """From the path samples, summed over the axes, up to a quarter of the longest track."""
    paths = _paths(points, drift)
    longest = min(max(int(np.diff(records.bounds(points)).max()) // 4, 10), 100, len(points) - 1)
    lags = np.unique(np.r_[1 : min(longest, 10) + 1, np.geomspace(1, longest, 16).round()])
    keys = {name: np.ascontiguousarray(points[name]) for name in ("presence", "track", "frame")}
    rows = []
    for lag in lags.astype(int):
        if count := (counted := _apart(keys, lag)).sum():
            moved = paths[:, lag:] - paths[:, :-lag]
            rows.append((lag, np.sum((moved[0] ** 2 + moved[1] ** 2) * counted) / count, count))
    return pd.DataFrame(rows, columns=["lag", "msd", "pairs"])


def _blur_factor(points: np.ndarray, flow: Flow) -> tuple[float, float]:
    """How much further particles go than single moves suggest, and the relative variance of that.

    A long exposure or a video codec smears each move into the next, so single moves are too short
    but correlated. Adding the correlations restores the slope of the mean squared displacement.
    """
    counted = _apart(points, 1)
    moved = np.diff(_paths(points, flow.drift)) - flow.velocity[points["track"][1:]].T
    moved *= counted / points["step"][1:]
    factor, variance, count = 1.0, 0.0, np.count_nonzero(moved)
    for lag in range(1, _LONGEST_BLUR + 1):
        correlation = np.sum(moved[:, lag:] * moved[:, :-lag]) / (np.sum(moved**2) + 1e-30)
        if correlation * np.sqrt(count) < 3:
            break
        factor, variance = factor + 2 * correlation, variance + 4 / count
    return factor, variance / factor**2


def _interval(value: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """95% for a variance with this standard error, which is distributed as a χ²."""
    shape = np.maximum(value / error, 1.5) ** 2
    low, high = (value * shape / special.gammaincinv(shape, tail) for tail in (0.975, 0.025))
    return np.where(value > error, low, 0), np.maximum(high, value + 1.96 * error)


def diffusion(points: np.ndarray, flow: Flow, dimensions: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Each particle's diffusion with its interval; and the same three numbers overall."""
    steps = motion.learn_steps(points, flow, dimensions)
    factor, doubt = _blur_factor(points, flow)
    own = factor * steps.square / 2
    error = factor * steps.assumed / 2 / np.sqrt(steps.information)
    share = steps.weight / steps.weight.sum()
    mean = max(share @ own, 0)
    mean_error = np.sqrt(share**2 @ error**2 + doubt * mean**2)
    own = np.maximum(own, 0)
    # An estimate that came out low is also more precise, as far as motion sets the error.
    error *= np.sqrt(np.clip(own / (factor * steps.assumed / 2), 0.5, None))
    low, high = _interval(own, error)
    table = pd.DataFrame({"diffusion": own, "diffusion_low": low, "diffusion_high": high})
    table.loc[steps.information < 0.2] = np.nan
    return table, np.array([mean, *_interval(np.array(mean), mean_error)])
