"""How particles move: the stage's drift, each particle's own velocity, and its random step.

A smoothed path understates motion, so the step is not read from it. It maximises the evidence
instead. The smoother gives the posterior mean square of every move, which is the slope of the log
evidence; its curvature has a closed form for a walk seen through Gaussian noise. One Newton step
then gives an unbiased step and its error.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from planted.tracking.appearance import trust
from planted.tracking.grid import frame_error
from planted.tracking.points import is_first, per_track, track_mean
from planted.tracking.pooling import pool, shrink, spread_about_zero

LEAST_STEP = 0.008
"""In spot widths. A grid cannot follow less, and an immobile particle loses little by it."""
_CAUTION = 3.0
"""Standard errors that drift and velocities must show, since false ones hide diffusion."""


class Flow(NamedTuple):
    """The expected moves, along y and x."""

    drift: np.ndarray
    """(T, 2): shared by all particles, into each frame."""
    velocity: np.ndarray
    """(tracks, 2): each particle's own, on top of the drift."""


class Steps(NamedTuple):
    """For each track, an unbiased estimate of the squared step, which noise can make negative."""

    square: np.ndarray
    assumed: np.ndarray
    """The squared step with which the track was smoothed."""
    information: np.ndarray
    """About the log of `assumed`."""
    weight: np.ndarray
    """The track's share in the overall mean, which does not depend on how far it moved."""


def moves(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (2, n) move into each record, and whether both its ends were seen."""
    seen = points["presence"] > 0.5
    counted = seen & np.roll(seen, 1) & ~is_first(points)
    counted &= np.diff(points["frame"], prepend=0) == 1
    return np.stack([np.diff(points[name], prepend=0) for name in "yx"]) * counted, counted


def learn_flow(points: np.ndarray, length: int) -> Flow:
    """Drift and velocities, each zero unless the moves show otherwise."""
    moved, counted = moves(points)
    track, frame = points["track"], points["frame"]
    count = per_track(points, counted) + 1e-9
    variance = track_mean(points, points["step"] ** 2, counted) + 1e-9
    ends = 2 * track_mean(points, points["x_var"], counted)
    precision = 1 / (variance / count + ends / count**2)
    weights = counted / variance[track]
    totals = np.bincount(frame, weights, length)
    company = np.median(np.bincount(frame, counted, length)) >= 3
    drift, velocity = np.zeros((length, 2)), np.zeros((len(count), 2))
    for axis in range(2):
        means = per_track(points, moved[axis]) / count
        if company:
            shared = np.bincount(frame, weights * (moved[axis] - means[track]), length)
            waves = fft.dct(shared / np.maximum(totals, np.median(totals)), norm="ortho")
            sure = np.full(length, np.median(totals) / 1.3)
            waves = shrink(waves, sure, 0, spread_about_zero(waves, sure, _CAUTION))
            drift[:, axis] = fft.idct(waves, norm="ortho")
            means -= per_track(points, drift[frame, axis] * counted) / count
        mean, spread = pool(means, precision, _CAUTION)
        if mean**2 * np.sum(1 / (1 / precision + spread)) < 9 or len(count) < 3:
            mean, spread = 0.0, spread_about_zero(means, precision, _CAUTION)
        drift[:, axis] += mean
        velocity[:, axis] = shrink(means, precision, mean, spread) - mean
    return Flow(drift, velocity)


def learn_steps(points: np.ndarray, flow: Flow, dimensions: int) -> Steps:
    """One Newton step, for each track, on the evidence for its squared step."""
    moved, counted = moves(points)
    moved -= (flow.drift[points["frame"]] + flow.velocity[points["track"]]).T
    counted &= points["move_step"] > 0
    weights = counted * trust(points)
    assumed = np.where(counted, points["move_step"], points["step"]).astype(float) ** 2
    square = np.minimum(moved[0] ** 2 + moved[1] ** 2 + points["move_var"], 30 * assumed)
    error = frame_error(points["strength"] / points["noise"], points["width"])

    def information(square_step: np.ndarray | float) -> np.ndarray:
        wide = square_step + 4 * error
        share = np.sqrt(square_step / wide) * (square_step + 2 * error) / wide
        return per_track(points, weights * share * dimensions / 2) + 1e-9

    slope = per_track(points, weights * (square / assumed - dimensions) / 2)
    known, level = information(assumed), track_mean(points, assumed, weights + 1e-9)
    return Steps(level * (1 + slope / known), level, known, information(float(assumed.mean())))


def update_motion(points: np.ndarray, length: int, dimensions: int, step: float | None) -> None:
    """Set every record's expected move and step. A `step` that is given holds for all."""
    flow = learn_flow(points, length)
    track = points["track"]
    if step is None:
        steps = learn_steps(points, flow, dimensions)
        ratio = np.clip(steps.square / steps.assumed, 0.15, 12)
        logs = np.log(steps.assumed * ratio) + 1 / (2 * steps.information + 2)
        new = np.exp(shrink(logs, steps.information, *pool(logs, steps.information)) / 2)[track]
    else:
        new = np.full(len(points), step)
    new = np.clip(new, LEAST_STEP * points["width"], 3 * points["width"])
    expected = flow.drift[points["frame"]] + flow.velocity[track]
    changed = np.hypot(expected[:, 0] - points["vy"], expected[:, 1] - points["vx"]) > new / 2
    points["settled"] &= (np.abs(np.log(new / points["step"])) < 0.12) & ~changed
    points["step"], points["vy"], points["vx"] = new, expected[:, 0], expected[:, 1]
