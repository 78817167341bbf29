"""What finished tracks say: diffusion with its interval, and the mean squared displacement."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from planted.tracking import rows as records

_LONGEST_BLUR = 4
"""Frames over which a camera or a codec is expected to smear a move."""


def _paths(tracks: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """The (axes, n) sampled positions with the drift taken out."""
    return np.ascontiguousarray((tracks["sample"][:, -drift.shape[1] :] - drift[tracks["frame"]]).T)


def _apart(tracks: Any, lag: int) -> np.ndarray:
    """Whether records i and i + lag are sightings of one particle, `lag` frames apart."""
    seen, track, frame = tracks["presence"] > 0.5, tracks["track"], tracks["frame"]
    same = (track[lag:] == track[:-lag]) & (frame[lag:] - frame[:-lag] == lag)
    return same & seen[lag:] & seen[:-lag]


def mean_squared_displacement(
    tracks: np.ndarray, drift: np.ndarray, clock: np.ndarray
) -> pd.DataFrame:
    """From the path samples, summed over the axes, up to a quarter of the longest track.

    `time` is the mean time between the frames of a pair, in usual intervals.
    """
    paths, times = _paths(tracks, drift), clock[tracks["frame"]]
    longest = min(max(int(np.diff(records.bounds(tracks)).max()) // 4, 10), 100, len(tracks) - 1)
    lags = np.unique(np.r_[1 : min(longest, 10) + 1, np.geomspace(1, max(longest, 1), 16).round()])
    keys = {name: np.ascontiguousarray(tracks[name]) for name in ("presence", "track", "frame")}
    rows = []
    for lag in lags.astype(int):
        if count := (counted := _apart(keys, lag)).sum():
            squares = np.sum((paths[:, lag:] - paths[:, :-lag]) ** 2, axis=0)
            rows.append(
                (
                    lag,
                    squares @ counted / count,
                    count,
                    (times[lag:] - times[:-lag]) @ counted / count,
                )
            )
    return pd.DataFrame(rows, columns=["lag", "msd", "pairs", "time"])


def _blur_factor(tracks: np.ndarray, drift: np.ndarray, clock: np.ndarray) -> tuple[float, float]:
    """How much further particles go than single moves suggest, and the relative variance of that.

    A long exposure or a video codec smears each move into the next, so single moves are too short
    but correlated. Adding the correlations restores the slope of the mean squared displacement.
    """
    counted, time = _apart(tracks, 1), np.abs(np.diff(clock[tracks["frame"]])) + 1e-9
    moved = np.diff(_paths(tracks, drift)) - tracks["velocity"][:-1, -drift.shape[1] :].T * time
    moved *= counted / np.sqrt(tracks["assumed"][:-1] * time)
    factor, variance, count = 1.0, 0.0, np.count_nonzero(moved)
    for lag in range(1, _LONGEST_BLUR + 1):
        same = tracks["track"][1 + lag :] == tracks["track"][: -1 - lag]
        correlation = np.sum(moved[:, lag:] * moved[:, :-lag] * same) / (np.sum(moved**2) + 1e-30)
        if correlation * np.sqrt(count) < 3:
            break
        factor, variance = factor + 2 * correlation, variance + 4 / count
    return factor, variance / factor**2


def _interval(value: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """95% for a variance with this standard error, which is distributed as a χ²."""
    shape = np.maximum(value / error, 1.5) ** 2
    low, high = (value * shape / special.gammaincinv(shape, tail) for tail in (0.975, 0.025))
    return np.where(value > error, low, 0), np.maximum(high, value + 1.96 * error)


def diffusion(
    tracks: np.ndarray, drift: np.ndarray, clock: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Each particle's diffusion with its interval; and the same three numbers overall, if any move.

    A smoothed path understates motion, so the step is not read from it. Each track's is one Newton
    step up its evidence, from the steps that its modes assumed.
    """
    weight = np.where(records.is_last(tracks), 0.0, 1.0)
    moves = records.per_track(tracks, weight)
    factor, doubt = _blur_factor(tracks, drift, clock)
    # Moves that assume one step share its precision, whether their own frames were dark or not.
    relative = records.track_mean(
        tracks, tracks["precision"] * tracks["assumed"].astype(float) ** 2, weight
    )
    assumed = tracks["assumed"].astype(float)
    information = relative * moves + 1e-12
    own = records.track_mean(tracks, assumed, weight)
    own += records.per_track(tracks, weight * tracks["slope"] * assumed**2) / information
    typical = np.sqrt(records.track_mean(tracks, assumed**2, weight))
    own, error = factor * own / 2, factor * typical / 2 / np.sqrt(information)
    overall = None
    # A few links among many blinks are chance meetings.
    if moves.sum() > 0.04 * len(moves):
        share = records.per_track(tracks, weight * tracks["presence"]) * np.sqrt(relative)
        share /= share.sum() + 1e-300
        mean = max(share @ own, 0)
        mean_error = np.sqrt(share**2 @ error**2 + doubt * mean**2) + 1e-12
        overall = np.array([mean, *_interval(np.array(mean), mean_error)])
    own = np.maximum(own, 0)
    # An estimate that came out low is also more precise, as far as motion sets the error.
    error = error * np.sqrt(np.clip(own / (factor * typical / 2 + 1e-30), 0.5, None)) + 1e-12
    low, high = _interval(own, error)
    table = pd.DataFrame({"diffusion": own, "diffusion_low": low, "diffusion_high": high})
    table.loc[information < 0.2] = np.nan
    return table, overall
