"""Separable filters for frames, and samples of a movie to measure things on."""

import math

import numpy as np

from planted.transfer import lattice


class Blur:
    """Convolve planes of one shape with the same taps along each axis. NaN counts as zero."""

    def __init__(self, shape: tuple[int, ...], taps: np.ndarray) -> None:
        self.across = taps.astype(np.float32)
        self.down = self.across if shape[0] > 1 else np.ones(1, np.float32)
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


def sample(frames: np.ndarray, run: int, pixels: int) -> np.ndarray:
    """Copy runs of consecutive frames, spread over the movie, of about `pixels` pixels in all.

    The result is (runs, run, height, width). Large frames are cut, each run in another place.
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
        if not np.isnan(piece[run // 2]).all():
            runs.append(piece)
        if len(runs) * piece.size >= pixels:
            break
    return np.stack(runs or [piece])
