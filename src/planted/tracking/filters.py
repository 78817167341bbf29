"""Separable filters for frames, and samples of a movie to measure things on."""

import math
from typing import Any

import numpy as np

from planted.transfer import lattice


class Blur:
    """Convolve planes of one shape with taps along each axis. NaN counts as zero."""

    def __init__(
        self, shape: tuple[int, ...], taps: np.ndarray, down: np.ndarray | None = None
    ) -> None:
        self.across = taps.astype(np.float32)
        down = taps if down is None else down
        self.down = down.astype(np.float32) if shape[0] > 1 else np.ones(1, np.float32)
        self.work = lattice.workspace(np.empty(shape, np.float32), self.down, self.across)

    @staticmethod
    def matched(shape: tuple[int, ...], width: float) -> "Blur":
        """Correlate with a spot of strength one, which keeps the sd of white noise."""
        radius = math.ceil(2.6 * width)
        taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2)
        return Blur(shape, taps / np.linalg.norm(taps))

    @staticmethod
    def mean(shape: tuple[int, ...], width: float) -> "Blur":
        """The Gaussian-weighted mean around each pixel."""
        taps = Blur.matched((1, 1), width).across
        return Blur(shape, taps / taps.sum())

    def spot(self) -> np.ndarray:
        """The filter as an image."""
        return np.outer(self.down, self.across).astype(float)

    def __call__(self, plane: np.ndarray, out: np.ndarray) -> None:
        lattice.blur(plane, self.down, self.across, self.work, out)

    def each(self, planes: np.ndarray) -> np.ndarray:
        """Filter every plane of a contiguous stack."""
        out = np.empty_like(planes)
        shape = (-1, *planes.shape[-2:])
        for plane, target in zip(planes.reshape(shape), out.reshape(shape), strict=True):
            self(plane, target)
        return out


class LocalMean:
    """The Gaussian-weighted mean around each pixel, of those in `present`."""

    def __init__(self, present: np.ndarray, width: float) -> None:
        self.blur = Blur.mean(present.shape, width)
        self.scale = present / np.maximum(self.blur.each(present.astype(np.float32)), 1e-3)

    def __call__(self, plane: np.ndarray, out: np.ndarray) -> None:
        self.blur(plane, out)
        out *= self.scale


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


def lower_spread(values: np.ndarray) -> float:
    """The sd of a normal distribution with the same lower tail. Spots only push the other way."""
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0
    low, high = np.quantile(values[:: 1 + values.size // 60_000], [0.025, 0.3])
    return float(high - low) / 1.436


def bin_pixels(image: np.ndarray, factor: int) -> np.ndarray:
    """Average blocks of pixels along the last two axes; a height of one stays."""
    if factor == 1:
        return image
    height, width = image.shape[-2:]
    tall = min(factor, height)
    real = np.result_type(image.dtype, np.float32)
    rows: Any = sum(
        image[..., k : height - height % tall : tall, :].astype(real) for k in range(tall)
    )
    blocks: Any = sum(rows[..., k : width - width % factor : factor] for k in range(factor))
    return blocks / (tall * factor)


def sample(frames: np.ndarray, run: int, pixels: int, gain: np.ndarray | None = None) -> np.ndarray:
    """Copy runs of consecutive frames, spread over the movie, of about `pixels` pixels in all.

    The result is (runs, run, height, width). Large frames are cut, each run in another place.
    Pixels are multiplied by their `gain`.
    """
    length, height, width = frames.shape
    run, rows = min(run, length), min(height, 192)
    columns = min(width, 192 * 192 // rows)
    tops = np.linspace(0, height - rows, round(height / rows)).astype(int)
    lefts = np.linspace(0, width - columns, round(width / columns)).astype(int)
    starts = np.linspace(0, length - run, length // run).astype(int)
    corners = [(t, y, x) for t in starts for y in tops for x in lefts]
    corners = [corners[index] for index in np.random.default_rng(0).permutation(len(corners))]
    # In a movie that bleaches fast, the first frames are the only ones with particles.
    corners.insert(0, corners.pop(next(k for k, corner in enumerate(corners) if not corner[0])))
    runs: list[np.ndarray] = []
    for t, y, x in corners:
        piece = frames[t : t + run, y : y + rows, x : x + columns]
        if gain is not None:
            piece = piece * gain[y : y + rows, x : x + columns]
        if not np.isnan(piece[run // 2]).all():
            runs.append(piece)
        if len(runs) * piece.size >= pixels:
            break
    return np.stack(runs or [piece])
