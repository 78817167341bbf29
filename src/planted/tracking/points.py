"""The working form of tracks: one record for each particle in each frame, in one flat array.

Records are sorted by track and then by frame, and tracks are numbered from zero. Brightness is
kept as *strength*: the length of the spot's image as a vector, in units of the noise of one
pixel. It is the signal-to-noise ratio of an ideal detector in one frame. The *amplitude*, the peak
in the data's units, is filled in last.
"""

import numpy as np

from planted.core.jit import kernel

_REAL_FIELDS = [
    # What the track is believed to be.
    *("y_var", "x_var", "presence", "strength", "width", "y_sample", "x_sample"),
    # Its motion into this frame: the expected move, and the sd about it.
    *("vy", "vx", "step"),
    # The grid of positions that is weighed, and the noise that its likelihood assumes.
    *("spacing", "noise"),
    # What this frame alone says, each with its precision; the width as a logarithm.
    *("seen_strength", "strength_weight", "seen_width", "width_weight"),
    # The mean square of what the spot leaves unexplained.
    "misfit",
    # The variance of the move, summed over axes, and the step with which that was found.
    *("move_var", "move_step"),
    # The log Bayes factor of the whole track.
    "evidence",
]
POINT = np.dtype(
    [(name, "f8") for name in ("y", "x", "grid_y", "grid_x", "amplitude")]
    + [(name, "f4") for name in _REAL_FIELDS]
    + [("track", "i4"), ("frame", "i4"), ("crowded", "?"), ("settled", "?")],
    align=True,
)
_BYTES = np.dtype((np.void, POINT.itemsize))


def blank(count: int) -> np.ndarray:
    """Records of zeros."""
    return np.zeros(count, POINT)


def join(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate records. As plain bytes, NumPy copies them whole and not field by field."""
    return np.concatenate([part.view(_BYTES) for part in parts]).view(POINT)


def select(points: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The records where `chosen` is true."""
    return points.take(np.flatnonzero(chosen))


def arrange(points: np.ndarray) -> np.ndarray:
    """Sort by track and frame, and number the tracks from zero."""
    key = (points["track"].astype(np.int64) << 32) + points["frame"]
    points = points.take(np.argsort(key, kind="stable"))
    points["track"] = np.cumsum(np.diff(points["track"], prepend=-1) != 0) - 1
    return points


def is_first(points: np.ndarray) -> np.ndarray:
    """Whether each record opens its track."""
    first = np.zeros(len(points) + 1, bool)
    first[bounds(points)] = True
    return first[:-1]


@kernel
def bounds(points: np.ndarray) -> np.ndarray:
    """Track k is ``points[bounds[k]:bounds[k + 1]]``."""
    edges = np.zeros(points[-1].track + 2 if len(points) else 1, np.int64)
    for track in range(1, len(edges)):
        low, high = edges[track - 1], len(points)
        while low < high:
            middle = (low + high) // 2
            if points[middle].track < track:
                low = middle + 1
            else:
                high = middle
        edges[track] = low
    return edges


def per_track(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum `values` over each track."""
    return np.add.reduceat(values, bounds(points)[:-1], dtype=float) if len(points) else np.zeros(0)


def track_mean(points: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of `values` over each track; zero where it has no weight."""
    return per_track(points, values * weights) / (per_track(points, weights) + 1e-30)


def neighbours(points: np.ndarray, reach: float) -> np.ndarray:
    """The (n, 2) pairs of records that lie in one frame and within `reach` pixels."""
    if not len(points):
        return np.empty((0, 2), np.int64)
    x = points["x"]
    along = points["frame"] * (np.ptp(x) + 2 * reach) + x
    order = np.argsort(along)
    return order[_sweep(along[order], points["y"][order], float(reach))]


@kernel
def _sweep(along: np.ndarray, y: np.ndarray, reach: float) -> np.ndarray:
    pairs = np.empty((0, 2), np.int64)
    for filling in range(2):  # Count, then fill.
        count = 0
        for i in range(len(along)):
            j = i + 1
            while j < len(along) and along[j] - along[i] < reach:
                if (along[j] - along[i]) ** 2 + (y[j] - y[i]) ** 2 < reach**2:
                    if filling:
                        pairs[count, 0] = i
                        pairs[count, 1] = j
                    count += 1
                j += 1
        if not filling:
            pairs = np.empty((count, 2), np.int64)
    return pairs


def gap(points: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The distance between records."""
    return np.hypot(points["y"][one] - points["y"][other], points["x"][one] - points["x"][other])
