"""A small copy of the movie, kept with the result so that the report can show it."""

import math
from typing import Any

import numpy as np

from planted.core.threads import slices, thread_map
from planted.tracking.filters import bin_pixels

_SIDE, _PIXELS, _FRAMES = 384, 3_200_000, 100
_LINES, _LINE_LENGTH = 1500, 1200


def preview(raw: Any) -> tuple[np.ndarray, np.ndarray, int]:
    """Evenly spaced frames of (T, H, W) as bytes; their numbers; and the binning along an axis."""
    length, height, width = raw.shape
    factor = math.ceil(max(height, width) / _SIDE if height > 1 else width / _LINE_LENGTH)
    most = _LINES if height == 1 else min(_PIXELS * factor**2 // (height * width), _FRAMES)
    numbers = np.arange(0, length, math.ceil(length / most))

    def small(number: int) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return bin_pixels(raw[number], factor)

    shown = np.stack([small(n) for n in numbers[:: 1 + len(numbers) // (3 if height > 1 else 200)]])
    shown = shown[np.isfinite(shown)][:: 1 + shown.size // 50_021].astype(float)
    low, high = np.quantile(shown, [0.0005, 0.9995]) if shown.size else (0, 1)
    scale = 255 / (high - low) if high > low else 0.0
    out = np.empty((len(numbers), *small(0).shape), np.uint8)

    def convert(part: slice) -> None:
        for index in range(part.start, part.stop):
            with np.errstate(invalid="ignore"):
                grey = (small(numbers[index]) - float(low)) * float(scale)
                out[index] = np.fmin(np.fmax(grey, 0), 255)

    thread_map(convert, slices(len(numbers), None if height > 1 else 1))
    return out, numbers, factor
