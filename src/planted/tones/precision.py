"""Sharpen a path where the tone is loud, and say how far it may be from the instant's frequency.

The search softens loud power and works on a grid, so it is vaguer than loud data allow. There the
peaks themselves are measured. Either way a frame gives a mean over its window, and the frequency
at its centre differs from that by an amount that the path's own bending shows.
"""

import numpy as np

from planted.tones import spectra
from planted.tones.chain import Path
from planted.tones.learning import Fit

_PEAK_VARIANCE = 0.237
"""Of a peak's position, in bins², times its power: from the moments of the Hann window."""
_BENDING = 0.65
"""For a random walk: the variance about a window's mean, over that of second differences."""
_SHARED = 1.3
"""Frames overlap more than their weight in the search allows for, which narrows its posterior."""
_CLEAR = 15.0


def sharpen(fit: Fit) -> Path:
    """The path with its final frequencies and errors, in bins."""
    path = fit.path
    measured, variance = _peaks(fit)
    loud = variance < np.maximum(path.sd, 0.1) ** 2
    frequency = np.where(loud, measured, path.frequency)
    noise = np.where(loud, variance, _SHARED * path.sd**2)
    bend = np.pad(np.diff(frequency, 2) ** 2, 1, "edge") if len(frequency) > 2 else 0 * noise
    # Overlapping frames share their noise, which adds about 3.5 variances to a second difference.
    weights = loud * path.presence + 1e-9
    excess = _nearby(weights * (np.minimum(bend, 4) - 3.5 * noise)) / _nearby(weights)
    within = np.where(loud, _BENDING * excess.clip(0), 0.4 * fit.step**2)
    return Path(path.presence, frequency, np.sqrt(noise + within))


def _nearby(values: np.ndarray) -> np.ndarray:
    """A weighted sum over three windows each way."""
    return np.convolve(np.pad(values, 12), np.hanning(25), "valid")


def _peaks(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The fundamental that the clear peaks of each frame agree on, and its variance."""
    spectrum, guess = fit.spectrum, fit.path.frequency
    frames = np.arange(len(guess))
    orders = np.flatnonzero(fit.strengths) + 1
    offsets = np.arange(-spectrum.padding, spectrum.padding + 1) / spectrum.padding
    centres = np.rint(np.outer(guess, orders) * spectrum.padding) / spectrum.padding
    around = spectra.along(spectrum, frames, centres[..., None] + offsets)
    best = around.argmax(axis=2)
    inner = best.clip(1, len(offsets) - 2)
    below, at, above = (
        np.log(np.take_along_axis(around, inner[..., None] + shift, 2)[..., 0] + 1e-9, dtype=float)
        for shift in (-1, 0, 1)
    )
    vertex = 0.5 * (below - above) / np.minimum(below - 2 * at + above, -1e-9)
    found = (centres + offsets[inner] + vertex / spectrum.padding) / orders
    power = np.exp(at)
    weights = np.where((best == inner) & (power > _CLEAR), (power - 1) * orders**2, 0)
    total = weights.sum(axis=1) + 1e-30
    return (weights * found).sum(axis=1) / total, _PEAK_VARIANCE / total
