"""Find single bad values, and leave anything that their neighbours confirm.

A cosmic ray or a typing error stands alone. A star, an edge, a line or a transit has neighbours
that lean the same way, and it is signal however bright it is.
"""

import itertools
import math

import numpy as np


def threshold(count: int) -> float:
    """A deviation, in sd, that Gaussian noise hardly ever reaches in `count` values."""
    return max(4.0, math.sqrt(2 * math.log(count)) + 0.8)


def robust_sd(values: np.ndarray) -> float:
    """The sd of zero-mean values from their upper quartile of size, which ties cannot zero."""
    sizes = np.abs(values[np.isfinite(values)])
    if not sizes.size:
        return 0.0
    sizes = sizes[:: sizes.size // 100_000 + 1]
    return float(np.quantile(sizes, 0.75) / 1.1503 or np.sqrt(np.mean(sizes**2)))


def spikes(scaled: np.ndarray, noise: np.ndarray | float = 1.0) -> np.ndarray:
    """Mark the lone values of a grid. `noise` is needed only up to a factor."""
    padded = np.pad(scaled, 2, constant_values=np.nan)

    def shifted(offset: np.ndarray) -> np.ndarray:
        return padded[
            tuple(slice(2 + o, 2 + o + n) for o, n in zip(offset, scaled.shape, strict=True))
        ]

    steps = np.array(list(itertools.product((-1, 0, 1), repeat=scaled.ndim)))
    steps = steps[len(steps) // 2 + 1 :]
    bumps = ((scaled - (shifted(step) + shifted(-step)) / 2) / noise for step in steps)
    first = next(bumps)
    lowest, highest = first, first
    for bump in bumps:
        lowest, highest = np.fmin(lowest, bump), np.fmax(highest, bump)
    # An edge or a line is level in some direction, so the smallest bump counts.
    height = np.where(lowest > 0, lowest, np.minimum(highest, 0))
    scale = robust_sd(first)
    where = np.nonzero(np.abs(height) > (threshold(scaled.size) - 0.5) * scale)
    lone = np.zeros(scaled.shape, bool)
    if where[0].size:
        near, far = (
            np.ma.masked_invalid(
                [(shifted(k * s)[where] + shifted(-k * s)[where]) / 2 for s in steps]
            )
            for k in (1, 2)
        )
        size = np.abs(height[where]) * np.broadcast_to(noise, scaled.shape)[where]
        skirt = np.ma.median(np.abs(near - far), axis=0).filled(0)
        across = np.ma.masked_invalid([shifted(s)[where] - shifted(-s)[where] for s in steps])
        allowed = 0.1 * size + size / np.abs(height[where]) * scale
        lone[where] = (skirt < allowed) & (
            np.ma.median(np.abs(across), axis=0).filled(0) < size / 2
        )
    return lone
