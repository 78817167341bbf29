"""The frames that a track spans: trimmed to where it was seen, then extended to look further."""

import numpy as np

from planted.tracking import points as records
from planted.tracking.identity import LONGEST_GAP

EXTENSION = 12
"""Dark frames added at each end of a track. The smoother finds out whether they are dark."""


def nearest_seen(points: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last seen record up to each one and the first from it on; -1 if its track has none."""
    index, track = np.arange(len(points)), points["track"]
    before = np.maximum.accumulate(np.where(seen, index, 0))
    after = np.minimum.accumulate(np.where(seen, index, len(points) - 1)[::-1])[::-1]
    before, after = (np.where(seen[at] & (track[at] == track), at, -1) for at in (before, after))
    return before, after


def _breaks(points: np.ndarray, seen: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Sightings too long after the last one, or too far from it.

    The smoother lets a track jump rather than break, and a jump means that it changed particles.
    """
    last = np.roll(before, 1)
    frames = points["frame"] - points["frame"][last]
    square = sum((points[n] - points[n][last] - frames * points[f"v{n}"]) ** 2 for n in "yx")
    far = square > np.maximum(25 * frames * points["step"] ** 2, 4 * points["width"] ** 2)
    return seen & (last >= 0) & ~records.is_first(points) & (far | (frames > LONGEST_GAP + 1))


def trim(points: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `wanted` tracks from first to last sighting, split where they break; and the rest."""
    seen = (points["presence"] > 0.5) & (points["strength_weight"] > 0)
    before, after = nearest_seen(points, seen)
    broken = _breaks(points, seen, before)
    keep = (before >= 0) & (after >= 0) & (seen | ~broken[after]) & wanted[points["track"]]
    opens = keep & (records.is_first(points) | ~np.roll(keep, 1) | broken)
    splits = np.flatnonzero(opens & (np.roll(before, 1) >= 0) & ~records.is_first(points))
    points["settled"][splits] = points["settled"][before[splits - 1]] = False
    kept = records.select(points, keep)
    kept["track"] = np.cumsum(opens[keep]) - 1
    return kept, records.select(points, ~keep)


def extend(points: np.ndarray, length: int) -> np.ndarray:
    """Add dark records at both ends of each track, and in the frames that it skips."""
    edges = records.bounds(points)
    frame, track = points["frame"], points["track"]
    start = np.maximum(frame[edges[:-1]] - EXTENSION, 0)
    count = np.minimum(frame[edges[1:] - 1] + EXTENSION + 1, length) - start
    offset = np.cumsum(count) - count - start
    place = offset[track] + frame
    source = np.zeros(count.sum(), np.int64)
    source[place] = np.arange(len(points))
    source[offset + start] = edges[:-1]
    out = points.take(np.maximum.accumulate(source))

    new = np.ones(len(out), bool)
    new[place] = False
    new = np.flatnonzero(new)
    added = out.take(new)
    frames = new - offset[added["track"]] - added["frame"]
    following = np.minimum(np.searchsorted(place, new), len(points) - 1)
    inside = (frames > 0) & (place[following] > new) & (track[following] == added["track"])
    gap = np.maximum(frame[following] - added["frame"], 1)
    away = np.where(inside, frames * (gap - frames) / gap, np.abs(frames))
    for name in "yx":
        bridge = (points[name][following] - added[name]) / gap
        added[name] += frames * np.where(inside, bridge, added[f"v{name}"])
        added[f"{name}_var"] += away * added["step"] ** 2
    added["frame"] += frames
    for name in "presence", "strength_weight", "width_weight", "misfit", "move_step":
        added[name] = 0
    added["settled"] = True
    out.put(new, added)
    return out
