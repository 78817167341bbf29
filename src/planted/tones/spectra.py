"""Spectrograms, and the evidence that they give for a tone at each frequency.

In white noise of unit variance, the power S of one cell is exponential with mean 1. A partial of
mean power ρ makes that mean 1 + ρ, so its log likelihood ratio is ρS/(1 + ρ) − ln(1 + ρ), and a
tone's harmonics add theirs. Frequencies here are in *bins*: cycles in one window.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from planted.core.jit import kernel

LOUD = 12.0
"""Power above this counts by its logarithm, so that no one cell outweighs all others."""

_EULER = 0.5772156649
_BATCH_CELLS = 2**17


class Spectrogram(NamedTuple):
    """Power in units of the local noise, as (frames, cells); frame t is centred on sample t hop."""

    power: np.ndarray
    window: int
    hop: int
    padding: int
    """Cells in a bin."""


def hann(size: int) -> np.ndarray:
    """The Hann window, scaled so that white noise of unit variance has unit power."""
    window = np.hanning(size + 1)[:-1]
    return (window / np.linalg.norm(window)).astype(np.float32)


def powers(
    samples: np.ndarray, window: int, hop: int, padding: int = 1, cells: int | None = None
) -> np.ndarray:
    """The first `cells` of the power spectrum of each window that lies within `samples`."""
    frames, taper = sliding_window_view(samples, window)[::hop], hann(window)
    size = window * padding
    out = np.empty((len(frames), min(cells or size, size // 2 + 1)), np.float32)
    batch = max(4, _BATCH_CELLS // size)
    padded = np.zeros((batch, size), np.float32)
    for start in range(0, len(frames), batch):
        part = out[start : start + batch]
        np.multiply(frames[start : start + batch], taper, out=padded[: len(part), :window])
        np.abs(fft.rfft(padded[: len(part)])[:, : out.shape[1]], out=part)
        np.square(part, out=part)
    return out


def spectrogram(
    white: np.ndarray, window: int, overlap: int, padding: int, top: float | None = None
) -> Spectrogram:
    """Of whitened samples, up to `top` bins, with each sample in `overlap` frames."""
    hop = window // overlap
    cells = None if top is None else int((top + 32) * padding)
    power = powers(np.pad(white, window // 2), window, hop, padding, cells)
    _divide_by_local_noise(power, padding, overlap)
    return Spectrogram(power, window, hop, padding)


def _divide_by_local_noise(power: np.ndarray, padding: int, overlap: int) -> None:
    """Clicks, gusts and breaths raise the noise for a while, over many bins at once.

    A geometric mean over 48 bins measures it, and is little moved by the tone itself. One frame's
    mean is noisy, so it counts fully only when high, and means over more frames or bins back it.
    """
    logs = np.log(power[:, ::padding] + np.float32(1e-2))
    edges = np.arange(0, max(logs.shape[1] - 8, 1), 16)
    means = np.add.reduceat(logs, edges, axis=1) / np.diff(edges, append=logs.shape[1])
    brief = _running_mean(means.T, 1).T + _EULER - 0.05
    lasting = _running_mean(brief.clip(-0.5), 2 * overlap) - 0.1
    broad = _running_mean(brief.T, 6).T - 0.1
    sudden = brief + (brief - 0.85).clip(-0.35, 0.2)
    level = np.maximum.reduce([lasting, broad, sudden]).clip(0) + _patchiness(brief)
    _scale(power, np.exp(-level).astype(np.float32), 16 * padding)


def _patchiness(levels: np.ndarray) -> np.ndarray:
    """Lossy codecs turn noise into holes and patches, and a patch is louder than the mean.

    The holes show as a band whose geometric mean is always below that of the others.
    """
    usual = levels.clip(max=0.5).mean(axis=0)
    return 3 * (min(usual.max(), 0) - usual - 0.08).clip(0, 0.8)


def _running_mean(values: np.ndarray, reach: int) -> np.ndarray:
    """Along the first axis, over `reach` entries each way."""
    sums = np.cumsum(np.pad(values, [(reach + 1, reach), (0, 0)], "symmetric"), axis=0)
    return (sums[2 * reach + 1 :] - sums[: -2 * reach - 1]) / (2 * reach + 1)


@kernel
def _scale(power: np.ndarray, gain: np.ndarray, width: int) -> None:
    """Multiply by gains that are given at the middle of each `width` cells, and linear between."""
    last = gain.shape[1] - 1
    for t in range(len(power)):
        for knot in range(-1, last + 2):
            left, right = gain[t, min(max(knot, 0), last)], gain[t, min(knot + 1, last)]
            start = knot * width + width // 2
            part = power[t, max(start, 0) : start + width]
            slope = (right - left) / np.float32(width)
            for i in range(part.size):
                part[i] *= left + slope * np.float32(i)


def softened(power: np.ndarray) -> np.ndarray:
    """`power`, changed in place: beyond `LOUD` it is a logarithm that joins on smoothly."""
    loud = power > LOUD
    power[loud] = LOUD * (1 + np.log(power[loud] / LOUD))
    return power


def comb(power: np.ndarray, cells: np.ndarray, strengths: np.ndarray, weight: float) -> np.ndarray:
    """`weight` times the log likelihood ratio of a fundamental at each of `cells`, in each frame.

    `strengths` holds ρ for each harmonic. Those beyond the spectrum say nothing.
    """
    places = np.rint(np.outer(np.arange(1, len(strengths) + 1), cells)).astype(np.uint32)
    inside = (places < power.shape[1] - 2) & (strengths[:, None] > 0)
    slopes = (weight * strengths / (1 + strengths)).astype(np.float32)
    costs = (weight * np.log1p(strengths) @ inside).astype(np.float32)
    out = np.empty((len(power), len(cells)), np.float32)
    _add_harmonics(power, places, inside.sum(axis=1), slopes, costs, out)
    return out


@kernel
def _add_harmonics(
    power: np.ndarray,
    places: np.ndarray,
    counts: np.ndarray,
    slopes: np.ndarray,
    costs: np.ndarray,
    out: np.ndarray,
) -> None:
    for t in range(len(power)):
        spectrum, row = power[t], out[t]
        for i in range(row.size):
            row[i] = -costs[i]
        for harmonic in range(len(slopes)):
            slope, place = slopes[harmonic], places[harmonic]
            for i in range(counts[harmonic]):
                row[i] += slope * spectrum[place[i]]


def along(spectrum: Spectrogram, frames: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """The power at `bins`, of shape (frames, ...), in each of `frames`. Beyond the top it is 1."""
    cells = np.rint(bins * spectrum.padding).astype(int)
    top = spectrum.power.shape[1] - 2
    rows = frames.reshape(-1, *[1] * (bins.ndim - 1))
    return np.where(cells < top, spectrum.power[rows, np.clip(cells, 0, top)], 1.0)
