"""The smooth background of every frame, and the stripes that a camera's read-out adds.

Block means are expanded in smooth modes of space and cosines of time, and only the coefficients
that stand out are kept. A flat background thus costs one number, while vignetting, flicker and
bleaching each get what they need. Noise and scattered particles give all modes alike, so they
set the level that a coefficient must pass, and are not taken for background.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from planted.core.jit import bare_kernel
from planted.core.lanes import LANES, load, multiply, store
from planted.core.threads import slices, thread_map
from planted.tracking.levels import clipped_rms

_SIGNIFICANT = 4.0


class Axis(NamedTuple):
    """One axis of a frame, cut into blocks."""

    edges: np.ndarray
    modes: np.ndarray
    """(blocks, blocks): orthonormal columns, from smooth to rough."""
    pixel_modes: np.ndarray
    """(pixels, kept): the smooth ones at every pixel."""


class Survey(NamedTuple):
    """Means over blocks, rows and columns of each frame; NaN where there is no pixel."""

    blocks: np.ndarray
    variances: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


@functools.lru_cache(maxsize=8)
def axis(size: int, psf: float) -> Axis:
    """Modes no finer than about seven spot widths from crest to trough."""
    kept = min(max(round(size / (7 * psf)), 8), 20, max(size // 4, 1))
    blocks = min(2 * kept if kept > 1 else 1, size)
    edges = np.arange(blocks + 1) * size // blocks
    place = (np.arange(size) + 0.5) / size
    # Cosines have no slope at the edges, so a ramp and a bowl come first.
    waves = [place**power for power in range(3)]
    waves += [np.cos(np.pi * k * place) for k in range(1, blocks)]
    at_pixels = np.stack(waves[:blocks], axis=1)
    at_blocks = np.add.reduceat(at_pixels, edges[:-1]) / np.diff(edges)[:, None]
    modes, triangle = np.linalg.qr(at_blocks)
    return Axis(edges, modes, at_pixels[:, :kept] @ np.linalg.inv(triangle[:kept, :kept]))


def survey(residual: np.ndarray, down: Axis, across: Axis) -> Survey:
    """Take every mean in one pass over the pixels."""
    length, height, _ = residual.shape
    width = across.edges[-1]
    blocks = np.zeros((length, 4, len(down.modes), len(across.modes)), np.float32)
    rows, columns = np.zeros((length, 2, height), "f4"), np.zeros((length, 2, width), "f4")

    def add_up(part: slice) -> None:
        lines = np.zeros((4, width), np.float32)
        for t in range(part.start, part.stop):
            planes = residual[t], residual[t - 1]
            _add_up(*planes, down.edges, across.edges, lines, blocks[t], rows[t], columns[t])

    thread_map(add_up, slices(length) if height > 1 else [slice(0, length)])
    with np.errstate(invalid="ignore"):
        means = (sums[:, 0] / sums[:, 1] for sums in (blocks, blocks[:, 2:], rows, columns))
        return Survey(*means)


@bare_kernel
def _add_up(
    plane: np.ndarray,
    previous: np.ndarray,
    row_edges: np.ndarray,
    column_edges: np.ndarray,
    lines: np.ndarray,
    blocks: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
) -> None:
    """Sums and counts of pixels, and of the squares of their differences in time and along x."""
    sums, counts, squares, pairs = lines[0], lines[1], lines[2], lines[3]
    zero, one = np.float32(0), np.float32(1)
    for band in range(len(row_edges) - 1):
        for x in range(len(sums)):
            sums[x] = counts[x] = squares[x] = pairs[x] = zero
        for y in range(row_edges[band], row_edges[band + 1]):
            now, then = plane[y], previous[y]
            row_sum = row_count = zero
            for x in range(len(sums)):
                present = now[x] == now[x]
                value, count = (now[x], one) if present else (zero, zero)
                sums[x] += value
                counts[x] += count
                row_sum += value
                row_count += count
            rows[0, y], rows[1, y] = row_sum, row_count
            for x in range(len(sums) - 1):
                change = (now[x + 1] - then[x + 1] - now[x] + then[x]) * np.float32(0.5)
                squares[x] += change * change if change == change else zero
                pairs[x] += one if change == change else zero
        for x in range(len(sums)):
            columns[0, x] += sums[x]
            columns[1, x] += counts[x]
        for kind in range(4):
            for block in range(len(column_edges) - 1):
                piece, subtotal = lines[kind, column_edges[block] : column_edges[block + 1]], zero
                for x in range(len(piece)):
                    subtotal += piece[x]
                blocks[kind, band, block] = subtotal


def keep_significant(values: np.ndarray) -> np.ndarray:
    """Smooth a series, along its first axis, by dropping the cosines that are like the rest."""
    waves = fft.dct(values, axis=0, norm="ortho")
    waves[1:] *= np.abs(waves[1:]) > _SIGNIFICANT * np.median(np.abs(waves), axis=0) / 0.6745
    return fft.idct(waves, axis=0, norm="ortho")


def fit(blocks: np.ndarray, down: Axis, across: Axis) -> np.ndarray:
    """The (T, kept, kept) coefficients of the smooth modes that explain (T, n, m) block means."""
    missing = np.isnan(blocks)
    rows, columns = down.pixel_modes.shape[1], across.pixel_modes.shape[1]
    modes_y, modes_x = down.modes.astype(np.float32), across.modes.astype(np.float32)
    filled = _fill(blocks, missing)
    for _ in range(12 if missing.any() else 1):
        waves = fft.dct(modes_y.T @ filled @ modes_x, axis=0, norm="ortho")
        sizes = np.abs(waves[:, : rows * 3 // 2, : columns * 3 // 2]).reshape(len(waves), -1)
        level = np.sort(sizes, axis=1)[:, sizes.shape[1] // 2] / 0.6745
        level = np.maximum(level, np.median(level)) / math.sqrt(1 - 0.9 * missing.mean())
        waves = waves[:, :rows, :columns]
        standing_out = np.abs(waves) > _SIGNIFICANT * level[:, None, None]
        standing_out |= _expected(waves * standing_out) > level[:, None, None] ** 2
        standing_out[0, 0, 0] = True
        coefficients = fft.idct(waves * standing_out, axis=0, norm="ortho")
        if missing.any():
            smooth = modes_y[:, :rows] @ coefficients @ modes_x[:, :columns].T
            filled = np.where(missing, smooth, blocks)
    return coefficients


def _expected(waves: np.ndarray) -> np.ndarray:
    """The power of each coefficient, were the change over time one pattern times one series."""
    power = np.square(waves, dtype=float)
    power[0] = power[:, 0, 0] = 0
    return power.sum(axis=(1, 2), keepdims=True) * (power.sum(axis=0) / (power.sum() + 1e-300))


def _fill(blocks: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """A first guess at missing blocks: the nearest one in the same frame, else in the movie."""
    if not missing.any() or missing.all():
        return np.nan_to_num(blocks)
    from scipy import ndimage

    nearest = ndimage.distance_transform_edt(
        missing, sampling=(100, 1, 1), return_distances=False, return_indices=True
    )
    return blocks[tuple(nearest)]


def has_stripes(means: np.ndarray, pixels: int) -> bool:
    """Do the means of lines, of this many pixels each, jump more than noise of sd one explains?

    Sixth differences are blind to anything as smooth as a spot.
    """
    if min(means.shape[1], pixels) < 16:
        return False
    jumps = clipped_rms(np.diff(means, n=6, axis=1)) ** 2 / math.comb(12, 6)
    by_chance = (1.3 + 10 / math.sqrt(means.size)) / pixels
    # Taking out the means smears particles along the lines, which weak stripes are not worth.
    return jumps > by_chance and jumps > 0.2 * clipped_rms(means) ** 2


def subtract(
    residual: np.ndarray,
    coefficients: np.ndarray,
    down: Axis,
    across: Axis,
    stripes: tuple[np.ndarray, np.ndarray],
    gains: tuple[np.ndarray, np.ndarray],
) -> None:
    """Take out the background and the (T, H) and (T, W) `stripes`, then multiply by the `gains`
    of each frame and each pixel."""
    length, height, padded = residual.shape
    width, kept = across.pixel_modes.shape
    modes = np.zeros((kept + 2, padded), np.float32)
    modes[:kept, :width], modes[kept, :width] = across.pixel_modes.T, 1
    pixel_gain = np.zeros((height, padded), np.float32)
    pixel_gain[:, :width] = gains[1]
    weights = np.ones((length, height + 3, kept + 2), np.float32)
    weights[:, :height, :kept] = down.pixel_modes.astype(np.float32) @ coefficients
    weights[:, :height, kept] = stripes[0]
    frame_gain, columns = gains[0].astype(np.float32), stripes[1].astype(np.float32)

    def take_out(part: slice) -> None:
        lines = np.empty((4, padded), np.float32)
        pieces = residual[part], weights[part], columns[part], frame_gain[part]
        _subtract(*pieces, pixel_gain, modes.copy(), lines)

    thread_map(take_out, slices(length))


@bare_kernel
def _subtract(
    planes: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    frame_gain: np.ndarray,
    pixel_gain: np.ndarray,
    modes: np.ndarray,
    lines: np.ndarray,
) -> None:
    _, height, padded = planes.shape
    for t in range(len(planes)):
        for x in range(columns.shape[1]):
            modes[-1, x] = columns[t, x]
        for top in range(0, height, 4):
            multiply(weights[t, top:], modes, lines, 4, len(modes), padded)
            for y in range(top, min(top + 4, height)):
                for x in range(0, padded, LANES):
                    rest = load(planes, (t, y, x)) - load(lines, (y - top, x))
                    store(planes, (t, y, x), rest * load(pixel_gain, (y, x)) * frame_gain[t])
