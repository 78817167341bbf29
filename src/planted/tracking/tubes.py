"""The frames that a track spans: trimmed to where it was seen, then extended to look further."""

import numpy as np

from planted.tracking import points as records
from planted.tracking.identity import LONGEST_GAP
from planted.tracking.motion import frame_error

EXTENSION = 12
"""Dark frames added at each end of a track. The smoother finds out whether they are dark."""


def _nearest_seen(points: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last seen record up to each record and the first from it on, or -1 if its track has none."""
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
    """Keep the `wanted` tracks from first to last sighting, split where they break; and the rest."""
    seen = (points["presence"] > 0.5) & (points["strength_weight"] > 0)
    before, after = _nearest_seen(points, seen)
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
    for name in "yx":
        bridge = (points[name][following] - added[name]) / gap
        added[name] += frames * np.where(inside, bridge, added[f"v{name}"])
        added[f"{name}_var"] += np.abs(frames) * added["step"] ** 2 * (added[f"{name}_var"] > 0)
    added["frame"] += frames
    for name in "presence", "strength_weight", "width_weight", "misfit", "move_step":
        added[name] = 0
    added["settled"] = True
    out.put(new, added)
    return out


def _posterior_width(points: np.ndarray) -> np.ndarray:
    """The sd of each position: as found, or as expected where a coarse grid found less."""
    step, error = points["step"], frame_error(points)
    expected = error * step / np.sqrt(step**2 + 4 * error)
    return np.sqrt(np.maximum(expected, np.maximum(points["y_var"], points["x_var"])))


def _shift(points: np.ndarray) -> np.ndarray:
    return np.maximum(*(np.abs(points[name] - points[f"grid_{name}"]) for name in "yx"))


def choose_spacing(points: np.ndarray) -> None:
    """Make each grid about as fine as the posterior is narrow, and no coarser than a step.

    A grid narrows at most fourfold at a time, and widens where its particle ran to the edge.
    """
    step, sd = points["step"], _posterior_width(points)
    widest = np.minimum(np.clip(0.7 * sd, step, 2 * step), points["width"])
    fine = np.maximum(1.25 * sd, np.maximum(points["spacing"] / 4, _shift(points) / 3))
    points["spacing"] = np.where(points["presence"] < 0.95, widest, np.minimum(fine, widest))


def unresolved(points: np.ndarray) -> np.ndarray:
    """The visible records whose grid was too coarse for them, or too far off."""
    spacing = points["spacing"]
    poor = (spacing > 1.9 * _posterior_width(points)) | (_shift(points) > 4 * spacing)
    return poor & (points["presence"] > 0.95)
