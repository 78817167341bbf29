"""What real cameras add to a simulated movie whose noise has sd one."""

from collections.abc import Collection
from typing import Literal

import numpy as np

Artefact = Literal[
    "uneven", "changing", "flicker", "hot", "dead", "cosmic", "saturation", "rows", "correlated"
]
_LEVEL = 100.0


def spoil(
    frames: np.ndarray, artefacts: Collection[Artefact], random: np.random.Generator
) -> np.ndarray:
    """Return (T, H, W) frames on a background of 100, with these artefacts."""
    from scipy import ndimage

    length, height, width = frames.shape
    t, y, x = np.meshgrid(*(np.linspace(0, 1, n) for n in frames.shape), indexing="ij", sparse=True)

    def glow(size: float) -> np.ndarray:
        centre = random.uniform(0.2, 0.8, 2)
        return np.exp(-((y - centre[0]) ** 2 + (x - centre[1]) ** 2) / (2 * size**2))

    def some_pixels(share: float) -> np.ndarray:
        return random.random((height, width)) < share

    out = frames.astype(float) + _LEVEL
    if "correlated" in artefacts:
        smooth = ndimage.gaussian_filter(random.normal(size=frames.shape), (0, 4, 4), mode="wrap")
        out += 0.3 * smooth / smooth.std()
    if "uneven" in artefacts:
        out += 20 * glow(0.35) + 5 * glow(0.15) + 8 * x - 4 * y
    if "changing" in artefacts:
        out += 10 * np.exp(-2 * t) + 4 * glow(0.25) * np.sin(4 * t)
    if "flicker" in artefacts:
        out *= 1 + 0.02 * random.normal(size=(length, 1, 1))
    if "rows" in artefacts:
        out += 0.5 * random.normal(size=(length, height, 1))
    if "hot" in artefacts:
        out += some_pixels(0.002) * np.exp(random.uniform(0, np.log(100), (height, width)))
    if "cosmic" in artefacts:
        for _ in range(1 + out.size // 30_000):
            frame, row, column = (random.integers(n) for n in frames.shape)
            tall, wide = random.permutation([random.integers(1, 3), random.integers(1, 6)])
            out[frame, row : row + tall, column : column + wide] += random.uniform(10, 200)
    if "dead" in artefacts:
        out[:, some_pixels(0.001)] = 0
    if "saturation" in artefacts:
        out = np.minimum(out, np.quantile(out, 0.99))
    return out.astype(np.float32)
