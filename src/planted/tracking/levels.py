"""How faint a spot can be trusted: the noise and the clutter, measured at the spot's own scale.

Noise is what changes from frame to frame. Clutter is what lasts: texture, blurred objects, errors
of the background. Evidence piles up on clutter just as it does on a particle, so a particle must
stand well above it. Particles only ever push one way, so the other tail measures clutter alone.
"""

import math
from typing import NamedTuple

import numpy as np

from planted.tracking.filters import Blur, sample

FAINTEST = 1.6
"""The strength, over the noise, to search for when nothing is known of the motion."""
_RIDGE, _SEARCH_MARGIN = 2.4, 3.0
_RUN, _PIXELS = 8, 1_100_000


class Levels(NamedTuple):
    """Standard deviations in the residual's units."""

    grain: float
    """Of single pixels."""
    noise: float
    jitter: float
    """The noise of a spot's slope, which is what moves its position. For white noise, the same."""
    clutter: float
    brief: float
    """The clutter that lasts at least two frames, as when a codec repeats or smears the noise."""
    crowd: float
    """The clutter with the particles that are still in the residual counted in."""
    skew: float
    margin: float = 5.0
    """How many times the clutter a particle's strength must be."""

    def faintest(self, in_noise: float = FAINTEST) -> float:
        """The strength to search for. Anything above half of it gathers evidence."""
        return max(in_noise * self.noise, 1.3 * min(self.margin, _SEARCH_MARGIN) * self.clutter)

    def cluttered(self) -> bool:
        """Whether there is enough clutter to mislead."""
        return self.clutter > 0.17 * self.noise

    def least_height(self, travel: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """The strength that clutter does not reach, for tracks of this many widths and frames.

        Clutter has high peaks, but no long path through it stays as high.
        """
        ridge = min(_RIDGE, self.margin)
        lasting = ridge + (self.margin - ridge) / np.sqrt(np.maximum(travel / 3, 1))
        # Clutter that changes offers a path a new choice every few frames.
        changing = self.margin * np.clip(2.4 / np.sqrt(frames + 1e-9), 0.8, 1.2)
        return np.maximum(self.clutter * lasting, self.brief * changing)

    def among(self, particles: float, places: float) -> "Levels":
        """Lower the margin as far as keeps the clutter's peaks at 3% of the particles in a frame.

        `places` is the number of spots that would fill a frame.
        """
        margins = np.linspace(2.5, 5.0, 26)
        peaks = places * margins * np.exp(-(margins**2) / 2)
        return self._replace(margin=float(min(margins[peaks < 0.03 * particles], default=5.0)))


def reach(relative_step: float, length: int, dimensions: int) -> float:
    """The least strength, over the noise, that gathers a track's worth of evidence.

    A frame gives half the squared strength, less the cost of not knowing where the particle
    went. So slow particles in long movies can be fainter.
    """
    cost = 0.6 * dimensions * relative_step
    return min(max(cost + math.sqrt(cost**2 + 50 / length), 0.9), FAINTEST)


def clipped_rms(values: np.ndarray) -> float:
    """The root mean square without outliers. Unlike a median, it works on sparse counts."""
    squares = np.square(values[np.isfinite(values)])
    if not squares.any():
        return 0.0
    level = squares.mean()
    for _ in range(5):
        inside = squares < 16 * level
        inner = squares.sum(where=inside) / inside.sum() / 0.9989
        if inner < 1e-6 * level or inner > 0.995 * level:
            break
        level = inner
    return math.sqrt(level)


def measure(frames: np.ndarray, psf: float) -> Levels:
    """Measure a residual without its spare columns."""
    return _measure(sample(frames, _RUN, _PIXELS), psf)


def _measure(runs: np.ndarray, psf: float) -> Levels:
    pixels, matched = at_spot_scale(runs, psf)
    lasting = matched.mean(axis=1)
    lasting = lasting[np.isfinite(lasting)]
    if not lasting.size:  # Missing pixels are everywhere.
        lasting = np.nan_to_num(matched).mean(axis=1).ravel()
    spread = float(lasting.std())
    floor = 1e-3 * spread + 1e-6  # For data with no noise at all.
    grain = max(clipped_rms(np.diff(pixels, axis=1)) / math.sqrt(2), floor)
    changes = np.diff(matched, axis=1)
    noise = max(clipped_rms(changes) / math.sqrt(2), floor)
    unshared = -math.expm1(-((_stride(psf) / psf) ** 2) / 4)
    jitter = max(clipped_rms(np.diff(changes[:, ::2])) / math.sqrt(4 * unshared), floor)
    # What noise alone leaves in the mean of a run, with room for the scatter of this estimate.
    expected = noise**2 / runs.shape[1] * (1 + 8 / math.sqrt(lasting.size))
    clutter = math.sqrt(max(_lower_spread(lasting) ** 2 - expected, 0))
    crowd = math.sqrt(max(spread**2 - expected, 0))
    single = np.nan_to_num(matched[:, 0]) if np.isnan(matched[:, 0]).all() else matched[:, 0]
    brief = math.sqrt(max(_lower_spread(single[np.isfinite(single)]) ** 2 - 1.1 * noise**2, 0))
    return Levels(grain, noise, jitter, clutter, brief, crowd, _skew(pixels, grain))


def _stride(psf: float) -> int:
    return max(int(1.4 * psf), 1)


def at_spot_scale(planes: np.ndarray, psf: float) -> tuple[np.ndarray, np.ndarray]:
    """Pixels about a spot apart, as they are and through the matched filter."""
    every = np.s_[..., :: _stride(psf), :: _stride(psf)]
    pixels = np.ascontiguousarray(planes[every])
    return pixels, Blur.matched(planes.shape[-2:], psf).each(planes)[every] + 0 * pixels


def _lower_spread(values: np.ndarray) -> float:
    """The sd of a normal distribution with the same lower tail."""
    low, high = np.quantile(values, [0.025, 0.3])
    return float(high - low) / 1.436


def texture(mean: np.ndarray, psf: float, noise: float) -> float:
    """The clutter that never moves, from a mean image whose own `noise` is known."""
    matched = at_spot_scale(np.ascontiguousarray(mean), psf)[1]
    matched = matched[np.isfinite(matched)]
    return math.sqrt(max(_lower_spread(matched) ** 2 - noise**2, 0)) if matched.size else 0.0


def whitening_width(frames: np.ndarray, psf: float, found: Levels) -> float | None:
    """The blur whose subtraction would most raise a spot above correlated noise, if any does."""
    if found.noise < 1.12 * found.jitter:
        return None
    runs = sample(frames, 2, _PIXELS // 2)
    dimensions = 2 if runs.shape[2] > 1 else 1
    noise: dict[float | None, float] = {None: _measure(runs, psf).noise / 1.1}
    for ratio in 2.0, 3.5:
        left = _measure(runs - Blur.mean(runs.shape[2:], ratio * psf).each(runs), psf)
        kept = 1 - (2 / (2 + ratio**2)) ** (dimensions / 2)
        noise[ratio * psf] = max(left.noise, 0.9 * left.jitter) / kept
    return min(noise, key=noise.__getitem__)


def _skew(pixels: np.ndarray, grain: float) -> float:
    """The skewness of the noise, from second differences in time, which lasting things leave."""
    bends = (pixels[:, 1:-1] - (pixels[:, :-2] + pixels[:, 2:]) / 2) / grain
    bends = bends[np.abs(bends) < 10]
    return float(np.mean(bends * bends * bends) / 0.75) if bends.size else 0.0
