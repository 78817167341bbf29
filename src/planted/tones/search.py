"""Is there a tone, and through which window does it show best?

Each window length is tried with a lone partial and with a comb of harmonics. Nothing is fitted
here, and half-overlapping Hann windows have nearly independent powers. So in noise each Bayes
factor has a mean of at most 1, as has their average, whose inverse is therefore a p-value.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft

from planted.core.threads import thread_map
from planted.tones import chain, spectra

LOWEST_BIN = 3.5
"""Below this, a tone's harmonics overlap each other and its mirror image."""

_HIGHEST_COMB_BIN = 100
_PARTIAL = np.array([3.0])
_COMB = 2.5 / np.arange(1, 7) ** 0.7


class Limits(NamedTuple):
    """What the user fixed: a band in cycles a sample, a number of harmonics, a window's samples."""

    band: tuple[float, float]
    harmonics: int | None
    window: int | None

    def bins(self, window: int) -> tuple[float, float]:
        """The fundamentals that this window may hold."""
        low, high = self.band
        return max(low * window, LOWEST_BIN), min(high * window, window / 2 - 2)


class Sighting(NamedTuple):
    """The evidence for a tone with these strengths of harmonics, seen through this window."""

    log_evidence: float
    window: int
    strengths: np.ndarray


def windows(count: int, rate: float, limits: Limits) -> list[int]:
    """Lengths from 6 ms to 3 s, doubling; wider where the rate is far from that of sound."""
    shortest, longest = max(32, min(rate / 170, 256)), min(max(3.3 * rate, 4096), count / 6)
    doubling = (0.1 * rate * 2.0**power for power in range(-24, 25))
    sizes = [size for size in doubling if shortest <= size <= max(longest, 2 * shortest)]
    lengths = [8 * fft.next_fast_len(round(size / 8), real=True) for size in sizes]
    lengths = [limits.window] if limits.window else lengths
    return [size for size in lengths if np.diff(limits.bins(size))[0] > 0 and size <= count]


def survey(white: np.ndarray, lengths: list[int], limits: Limits) -> tuple[float, Sighting]:
    """The log of the average Bayes factor, and the best way to look."""

    def look(window: int) -> list[Sighting]:
        return [
            Sighting(chain.log_evidence(log_ratio, _chain(grid)), window, strengths)
            for strengths, grid, log_ratio in _views(white, window, limits)
        ]

    sightings = [sighting for group in thread_map(look, lengths) for sighting in group]
    evidence = np.array([sighting.log_evidence for sighting in sightings])
    return np.logaddexp.reduce(evidence) - math.log(len(evidence)), _best(sightings, len(white))


def _best(sightings: list[Sighting], count: int) -> Sighting:
    """Where the evidence peaks at more than one window, the longer is favoured.

    In a clean recording, each pulse of a voice is a "tone" to a window shorter than its period.
    """

    def is_peak(sighting: Sighting) -> bool:
        rivals = (s for s in sightings if 0.4 < s.window / sighting.window < 2.5)
        return all(sighting.log_evidence >= rival.log_evidence for rival in rivals)

    most = max(sighting.log_evidence for sighting in sightings)
    peaks = (s for s in sightings if is_peak(s) and s.log_evidence >= min(most, most / 4))
    best = max(peaks, key=lambda sighting: sighting.log_evidence * math.sqrt(sighting.window))
    if 0 < best.log_evidence < count / best.window * 3:  # Faint: a near tie goes to the sharper.
        close = (s for s in sightings if s.log_evidence >= 0.85 * best.log_evidence)
        return min(close, key=lambda sighting: (sighting.window, -sighting.log_evidence))
    return best


def first_path(
    white: np.ndarray, sighting: Sighting, lengths: list[int], limits: Limits
) -> tuple[int, chain.Path]:
    """The window to use, and the posterior in frames half of it apart.

    A loud tone has the most evidence in the shortest window, simply because that has the most
    frames. A longer one measures it better, for as long as it moves less than a bin in one.
    """
    is_comb = len(sighting.strengths) > 1

    def trace(window: int) -> chain.Path:
        *_, (_, grid, log_ratio) = itertools.islice(_views(white, window, limits), 1 + is_comb)
        return chain.summarise(chain.smooth(log_ratio, _chain(grid)), grid, 1.0)

    window, path = sighting.window, trace(sighting.window)
    for longer in (length for length in lengths if length > sighting.window):
        trial = trace(longer)
        if not (_scrapes_bottom(path) or _holds_still(trial, path, 3 if is_comb else 1)):
            break
        window, path = longer, trial
    return window, path


def _scrapes_bottom(path: chain.Path) -> bool:
    """Whether the tone at times goes lower than the window can follow."""
    return bool(np.average(path.frequency < LOWEST_BIN + 0.3, weights=path.presence + 1e-9) > 0.05)


def _holds_still(longer: chain.Path, shorter: chain.Path, order: int) -> bool:
    """Whether the longer window sees the same tone, with this harmonic staying within a bin."""
    heard = longer.presence > 0.5
    both = heard[2:] & heard[:-2]
    same = 0.95 < heard.mean() / max(np.mean(shorter.presence > 0.5), 1e-9) < 1.25
    if not same or both.sum() < max(30, 0.7 * heard.sum()):
        return False
    moves = np.abs(longer.frequency[2:] - longer.frequency[:-2])[both]
    return bool(order * np.quantile(moves, 0.9) < 0.8)


def _views(
    white: np.ndarray, window: int, limits: Limits
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For the partial and then the comb: strengths, a grid in bins, and log likelihood ratios."""
    low, high = limits.bins(window)
    comb = _COMB[: limits.harmonics]
    power = spectra.softened(spectra.spectrogram(white, window, 2, 2, high * len(comb)).power)
    grid = np.arange(math.floor(2 * low), math.ceil(2 * high) + 1) / 2
    yield _PARTIAL, grid, spectra.comb(power, 2 * grid, _PARTIAL, 1.0)
    grid = np.arange(low, min(high, window / 4, max(_HIGHEST_COMB_BIN, 2 * low)), 0.2)
    if len(comb) > 1 and len(grid) > 1:
        yield comb, grid, spectra.comb(power, 2 * grid, comb, 1.0)


def _chain(grid: np.ndarray) -> chain.Chain:
    entry = (1 / grid) / np.sum(1 / grid)  # Every octave is as likely as any other.
    return chain.Chain(chain.step_taps(1.0, 0.1), entry.astype(np.float32), 0.01, 0.02)
