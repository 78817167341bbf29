"""Which tracks are particles, and which are noise, clutter, a fault or another track's echo."""

import math

import numpy as np

from planted.tracking import points as records
from planted.tracking import tubes
from planted.tracking.levels import Levels
from planted.tracking.search import HALO, HALO_WIDTH

_SAME = 1.3
"""In spot widths: tracks this close for most of their time are one particle."""
_RING = 0.06
"""Of a spot's strength: what a piece of its first diffraction ring can reach."""
_NARROWEST, _NARROWEST_FAINT_AND_STILL = 0.47, 0.65
"""Narrower marks are single electrons, or hot pixels too faint to have been hidden."""


def particles(
    points: np.ndarray,
    pairs: np.ndarray,
    levels: Levels,
    psf: float,
    widest: float,
    bar: float,
    others: int,
) -> np.ndarray:
    """Whether to keep each track. `pairs` are neighbouring records; `bar` is the evidence needed.

    `others` counts the particles that are known besides these.
    The neighbours of a dropped track become unsettled, since they have its light to reconsider.
    """
    one, other = np.concatenate([pairs, pairs[:, ::-1]]).T
    presence = points["presence"]
    shadowed = records.track_mean(points, _shadowed(points, one, other), presence)
    evidence = points["evidence"][records.bounds(points)[:-1]] * np.maximum(1 - shadowed / 0.7, 0)
    plausible = _looks_like_a_spot(points, levels, psf, widest)
    # Where particles are known to be common, the next one needs less proof.
    certain = others + np.sum(plausible & (evidence > bar + 5))
    wanted = plausible & (evidence > bar - 1.2 * math.log1p(certain))
    points["settled"][other[~wanted[points["track"][one]] & (presence[one] > 0.5)]] = False
    return wanted


def _shadowed(points: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The records that lie on a better track, in its halo, or in a dark gap of it."""
    strength, seen = points["strength"], points["presence"] > 0.5
    distance = records.gap(points, one, other) / points["width"][other]
    lesser = points["evidence"][one] < points["evidence"][other]
    halo = strength[other] * np.maximum(HALO * np.exp(-0.5 * (distance / HALO_WIDTH) ** 2), _RING)
    hidden = seen[other] & ((lesser & (distance < _SAME)) | (strength[one] < halo))
    before, after = (at[other] for at in tubes.nearest_seen(points, seen))
    hidden |= (before >= 0) & (after > before) & lesser & (distance < 2 * _SAME)
    shadowed = np.zeros(len(points), bool)
    shadowed[one[hidden]] = True
    return shadowed


def _looks_like_a_spot(points: np.ndarray, levels: Levels, psf: float, widest: float) -> np.ndarray:
    seen = points["presence"] > 0.5
    travel = _extent(points, seen) / psf
    height = records.track_mean(points, points["seen_strength"], points["presence"])
    plausible = height > levels.least_height(travel, records.per_track(points, seen))
    # Flashes do not come in successive frames, and hot pixels are narrow and stay put.
    in_a_row = seen & np.roll(seen, 1) & ~records.is_first(points)
    plausible &= 3 * records.per_track(points, in_a_row) > records.per_track(points, seen)
    log_width = records.track_mean(points, points["seen_width"], points["width_weight"])
    trusted = (travel > 1) | (height > 5 * levels.noise)
    plausible &= log_width > np.log(np.where(trusted, _NARROWEST, _NARROWEST_FAINT_AND_STILL))
    # A spot that is very wide, or nowhere in particular, is a bump in the background.
    located = records.track_mean(points, points["x_var"], seen) < 0.8 * psf**2
    return plausible & located & (log_width < math.log(widest))


def _extent(points: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """How far each track ranges: the length of an even line with the same spread."""
    spread = sum(
        records.track_mean(points, points[name] ** 2, seen)
        - records.track_mean(points, points[name], seen) ** 2
        for name in "yx"
    )
    return np.sqrt(12 * np.maximum(spread, 0))
