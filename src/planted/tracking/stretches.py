"""Track a movie of any length in bounded memory, as overlapping stretches joined at their seams."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from planted.core import progress
from planted.tracking import checks
from planted.tracking import rows as records
from planted.tracking.infer.loop import Fit
from planted.tracking.model import spot as kinds
from planted.tracking.model.camera import Camera
from planted.tracking.settings import Given

STRETCH_PIXELS = 2**26
"""Of one stretch. Each takes eight bytes."""
_SHORTEST, _LONGEST = 24, 4096
SIGHTING = np.dtype(
    [(name, "i4") for name in ("frame", "track")]
    + [(name, "f8", 2) for name in ("mean", "sample")]
    + [(name, "f4", 2) for name in ("var", "velocity")]
    + [(name, "f4") for name in ("presence", "score", "width", "assumed", "slope", "precision")]
    + [(name, "f8") for name in ("amplitude", "intensity")]
    + [("sign", "i1")]
)
"""What is kept of a row once its stretch is done, in the data's units."""


class Stretch(NamedTuple):
    """What the frames that one stretch answers for came to."""

    tracks: np.ndarray
    moves: np.ndarray
    """(frames, axes): the drift into each frame."""
    notes: dict[str, Any]
    spots: np.ndarray | None
    residual: np.ndarray | None


def plan(length: int, frame_pixels: int) -> list[tuple[slice, slice]]:
    """For each stretch, the frames that it reads and those that it answers for."""
    most = min(max(STRETCH_PIXELS // frame_pixels, _SHORTEST), _LONGEST)
    rim = min(max(most // 16, 1), 12)
    count = 1 if length <= most else -(-length // (most - 2 * rim))
    cuts = [length * index // count for index in range(count + 1)]
    return [
        (slice(max(start - rim, 0), min(stop + rim, length)), slice(start, stop))
        for start, stop in itertools.pairwise(cuts)
    ]


def track_stretches(
    raw: Any, clock: np.ndarray, given: Given, rng: np.random.Generator
) -> list[Stretch]:
    """Track (T, H, W) frames. Frames and tracks are numbered for the whole movie."""
    stretches: list[Stretch] = []
    hint, named, shared = None, 0, records.blank()
    for read, owned in progress.steps(plan(len(raw), raw.shape[1] * raw.shape[2]), "Tracking"):
        fit = Fit(Camera(raw, read, given), clock[read], rng, hint).run()
        hint, tracks = fit.model or hint, fit.tracks
        done, (notes, spots, residual) = _in_data_units(fit), checks.examine(fit)
        done["frame"] += read.start
        tracks["frame"] += read.start
        names = named + np.arange(len(records.bounds(tracks)) - 1)
        named += len(names)
        _carry_names(shared, tracks, names, fit.width)
        done["track"] = tracks["track"] = names[tracks["track"]]
        shared = records.select(tracks, tracks["frame"] >= 2 * owned.stop - read.stop)
        done = done[(done["frame"] >= owned.start) & (done["frame"] < owned.stop)]
        moves = np.diff(fit.stage.drift, axis=0, prepend=0)[owned.start - read.start :]
        stretches.append(Stretch(done, moves[: owned.stop - owned.start], notes, spots, residual))
        del fit  # Before its successor takes as much memory again.
    return stretches


def _carry_names(earlier: np.ndarray, tracks: np.ndarray, names: np.ndarray, width: float) -> None:
    """Give each track the name of the earlier one that it follows through the frames they share."""
    if not len(earlier) or not len(tracks):
        return
    later = records.select(tracks, tracks["frame"] <= earlier["frame"].max())
    both = records.join([earlier, later])
    pairs = np.sort(records.neighbours(both["frame"], both["mean"], 1.5 * width), axis=1)
    pairs = pairs[(pairs[:, 0] < len(earlier)) & (pairs[:, 1] >= len(earlier))]
    # What counts most is to be close, and to be so at the seam itself.
    seam = (earlier["frame"].max() + earlier["frame"].min()) / 2
    weights = np.exp(-np.sum(np.subtract(*both["mean"][pairs.T]) ** 2, axis=1) / width**2)
    weights /= 1 + (both["frame"][pairs[:, 0]] - seam) ** 2
    couples, which = np.unique(both["track"][pairs], axis=0, return_inverse=True)
    old_used, new_used = set(), set()
    for old, new in couples[np.argsort(-np.bincount(which.ravel(), weights))].tolist():
        if old not in old_used and new not in new_used:
            names[new] = old
            old_used.add(old)
            new_used.add(new)


def joined(stretches: list[Stretch]) -> tuple[np.ndarray, np.ndarray]:
    """The whole movie's tracks, and its drift. The stretches' own are emptied, to save memory."""
    tracks = np.concatenate([stretch.tracks for stretch in stretches])
    drift = np.cumsum(np.concatenate([stretch.moves for stretch in stretches]), axis=0)
    if len(stretches) > 1:
        stretches.clear()
        tracks = records.trimmed(records.by_track(tracks))
    return tracks, drift


def _in_data_units(fit: Fit) -> np.ndarray:
    tracks, camera, spots = fit.tracks, fit.camera, fit.optics.spots
    done = np.zeros(len(tracks), SIGHTING)
    for name in set(SIGHTING.names or ()) & set(records.ROW.names or ()):
        done[name] = tracks[name]
    if not len(tracks):
        return done
    light = fit.own_light()
    size = np.exp(tracks["shape"][:, 0] * (tracks["source"] == records.FITTED))
    unit = camera.unit * camera.frame_noise[tracks["frame"]]
    done["width"] = fit.optics.bank.numbers[tracks["kind"], kinds.WIDTH] * size
    done["intensity"] = light * unit * np.array([spot.volume for spot in spots])[tracks["kind"]]
    done["intensity"] *= size**camera.axes
    done["sign"] = np.array([spot.sign for spot in spots])[tracks["kind"]]
    # Each frame's amplitude is drawn towards its track's, as far as noise explains their spread.
    seen = tracks["presence"] * np.isfinite(tracks["light_var"])
    mean = records.track_mean(tracks, light, seen)[tracks["track"]]
    spread = records.track_mean(tracks, (light - mean) ** 2, seen)
    noise = records.track_mean(tracks, np.nan_to_num(tracks["light_var"], posinf=0), seen)
    own = np.maximum(1 - noise / (spread + 1e-30), 0)[tracks["track"]]
    done["amplitude"] = unit * (
        fit.given.amplitude / unit
        if fit.given.amplitude
        else mean + own * (light - mean) * (seen > 0.5)
    )
    return done
