"""Fit the tone's model to the recording: harmonics, step, range and how long it sounds.

Rounds of expectation and maximisation alternate a posterior over paths with new settings. Frames
are a quarter of a window apart, so each counts for only a part of an independent one.
"""

from typing import NamedTuple

import numpy as np

from planted.core.threads import thread_map
from planted.tones import chain, spectra
from planted.tones.chain import Chain, Path
from planted.tones.search import Limits
from planted.tones.spectra import Spectrogram

OVERLAP = 4
HARMONICS = 10

_FRAME_WEIGHT = 0.6
_QUIET = 0.2
_ROUNDS = 3
_PADDING = 4
_ECHOES = 1000
"""A tone counts as no more than this many times the noise: 30 dB."""


class Fit(NamedTuple):
    """The path in bins, the strength ρ of each harmonic, and one frame's step in bins."""

    path: Path
    strengths: np.ndarray
    step: float
    spectrum: Spectrogram


def learn(white: np.ndarray, window: int, first: Path, limits: Limits) -> Fit:
    """Start from the `first` path, whose frames are twice as far apart."""
    count = limits.harmonics or HARMONICS
    top = 4 * count * first.frequency[_sure(first)].max()
    spectrum = spectra.spectrogram(white, window, OVERLAP, _PADDING, top)
    frames = np.arange(len(spectrum.power))
    path = Path(*(values[np.minimum(frames // 2, len(values) - 1)] for values in first))
    soft = spectrum._replace(power=spectra.softened(_masked(spectrum, path, count)))
    path = path._replace(presence=path.presence * (frames % 2 == 0))
    step, rates = 0.15, (0.02, 0.02)
    for _ in range(_ROUNDS):
        path = path._replace(frequency=path.frequency * _octave(spectrum, path, count, limits))
        strengths = _strengths(soft, path, count)
        grid = _grid(path, strengths, limits.bins(window), window)
        log_ratio = _loud_or_quiet(soft, grid, strengths)
        model = Chain(np.ones(1), _entry(path, grid), *rates)
        step, taps = _best_step(log_ratio, grid, step, model)
        model = model._replace(taps=taps)
        path = chain.summarise(chain.smooth(log_ratio, model), grid, 1.5)
        rates = _rates(path.presence)
    return Fit(path, strengths, step, spectrum)


def _masked(spectrum: Spectrogram, path: Path, count: int) -> np.ndarray:
    """Beside a loud tone, its own echoes are the noise. Else a subharmonic would collect them."""
    frames = np.arange(len(spectrum.power))
    partials = spectra.along(spectrum, frames, np.outer(path.frequency, np.arange(1, count + 1)))
    return spectrum.power / (partials.max(axis=1, keepdims=True) / _ECHOES).clip(1).astype("f4")


def _loud_or_quiet(soft: Spectrogram, grid: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """A note swells and fades, so a frame may also hold a much quieter tone than the mean."""
    loud, quiet = thread_map(
        lambda level: spectra.comb(soft.power, grid * _PADDING, strengths * level, _FRAME_WEIGHT),
        (1, _QUIET),
    )
    for start in range(0, len(loud), 32):  # In pieces that stay in the cache.
        one, other = loud[start : start + 32], quiet[start : start + 32]
        odds = np.exp(-np.abs(one - other).clip(max=20))
        one[...] = np.maximum(one, other) + np.log(0.5 + 0.5 * odds)
    return loud


def _sure(path: Path) -> np.ndarray:
    """The frames in which the tone most likely sounds."""
    return np.flatnonzero(path.presence >= 0.5 * path.presence.max())


def _strengths(soft: Spectrogram, path: Path, count: int) -> np.ndarray:
    """The mean excess power at each harmonic. One that noise could have made is zero."""
    frames = _sure(path)
    power = spectra.along(soft, frames, np.outer(path.frequency[frames], np.arange(1, count + 1)))
    excess = power.mean(axis=0) - 1
    kept = (excess > 0.1 + 4 / np.sqrt(len(frames))) | (excess == excess.max())
    # The falling cap lets a partial count for more as a low harmonic than as a high one.
    return np.where(kept, excess.clip(0.2, 30 / np.arange(1, count + 1) ** 1.3), 0)


def _octave(spectrum: Spectrogram, path: Path, count: int, limits: Limits) -> float:
    """The factor from the path to the fundamental: the highest that explains all the partials."""
    frames = _sure(path)
    sixths = np.arange(1, 6 * 6 + 1)
    power = spectra.along(spectrum, frames, np.outer(path.frequency[frames], sixths / 6))
    excess = (spectra.softened(power).mean(axis=0) - 1).clip(0)
    gain = excess - np.log1p(excess)
    low, high = limits.bins(spectrum.window)
    middle = np.median(path.frequency[frames])
    gains = {
        unit: gain[unit - 1 :: unit].sum()
        for unit in (18, 12, 6, 3, 2)
        if unit == 6 or (low <= middle * unit / 6 <= high and count * unit >= 6)
    }
    enough = 0.95 * max(gains.values()) - 15 / len(frames)
    if gains[6] < 30 / len(frames):
        return 1.0
    return next(unit for unit, value in gains.items() if value >= enough) / 6


def _grid(path: Path, strengths: np.ndarray, band: tuple[float, float], window: int) -> np.ndarray:
    """An octave beyond the path each way, fine enough for the harmonics that matter."""
    seen = path.frequency[_sure(path)]
    order = np.sqrt(np.average(np.arange(1, len(strengths) + 1) ** 2, weights=strengths))
    most = max(window, 1024)
    low = np.clip(seen.min() / 2, band[0], band[1] - 1e-3)
    # A few stray frames far above the rest may widen the grid, but not coarsen it.
    high = min(2 * seen.max(), max(2 * np.quantile(seen, 0.9), low + most / (4 * order)))
    high = np.clip(high, low + 1e-3, band[1])
    return np.linspace(low, high, int(np.clip((high - low) * 4 * order, 4, most)))


def _entry(path: Path, grid: np.ndarray) -> np.ndarray:
    """A new tone most likely starts within a few semitones of where others were."""
    seen = np.quantile(np.log(path.frequency[_sure(path)]), np.linspace(0.02, 0.98, 25))
    near = np.exp(-0.5 * ((np.log(grid)[:, None] - seen) / 0.1) ** 2).mean(axis=1) + 0.005
    return (near / grid / np.sum(near / grid)).astype(np.float32)


def _best_step(
    log_ratio: np.ndarray, grid: np.ndarray, step: float, model: Chain
) -> tuple[float, np.ndarray]:
    """Of the steps near `step`, with and without glides, the one with the most evidence."""
    spacing = grid[1] - grid[0]
    trials = [
        (size, chain.step_taps(min(size / spacing, 40), glides))
        for size in (step / 1.8, step, step * 1.8)
        for glides in (0.0, 0.15)
    ]
    # The empty part of the grid has nothing to say on this.
    low, high = np.searchsorted(np.cumsum(model.entry), [0.03, 0.93])
    part, entry = np.ascontiguousarray(log_ratio[:, low : high + 1]), model.entry[low : high + 1]
    models = [model._replace(taps=taps, entry=entry) for _, taps in trials]
    return trials[np.argmax(thread_map(lambda trial: chain.log_evidence(part, trial), models))]


def _rates(presence: np.ndarray) -> tuple[float, float]:
    """The chances, in a frame, of starting and of stopping."""
    switches = np.abs(np.diff(presence)).sum() / 2 + 0.5
    start = switches / (np.sum(1 - presence) + 10)
    return float(min(start, 0.2)), float(min(switches / (presence.sum() + 10), 0.2))
