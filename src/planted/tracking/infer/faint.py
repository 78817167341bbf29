"""Faint tracks: grow them from seeds, smooth them in tubes, and learn their step and width."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from planted.tracking import rows as records
from planted.tracking.infer import tubes
from planted.tracking.infer.graph import Stage
from planted.tracking.infer.scores import Filter, pixels_of
from planted.tracking.infer.search import Target, search
from planted.tracking.infer.tubes import Scene
from planted.tracking.model.camera import Camera
from planted.tracking.model.dynamics import Dynamics
from planted.tracking.model.spot import Spot

_WORTH_TRYING = -4.0
"""The log odds below which a tube is given up."""


def scene_of(scores: np.ndarray, one: Filter, dynamics: Dynamics, stage: Stage) -> Scene:
    """What the tubes' kernels need of the model."""
    birth = max(dynamics.switches[-1, :-1].sum(), 1 / (stage.area * len(scores)))
    off, on = dynamics.blinking()
    drift = np.zeros((len(scores), 2))
    drift[:, -stage.axes :] = stage.drift
    death = min(float(dynamics.share @ dynamics.switches[:-1, -1]), 0.5)
    shape = *one.response[1:], one.spot.width, max(one.skew, 0.0)
    return Scene(scores, one.gain, *shape, stage.clock, drift, birth, death, off * (off > 2e-3), on)


def refined(
    scene: Scene, tracks: Iterable[np.ndarray], rng: np.random.Generator, *, extend: bool
) -> np.ndarray:
    """Smooth stamped tracks one after another, and return those that may be real."""
    out, parts = records.blank(len(scene.scores)), [records.blank()]
    uniform = rng.random(2 * len(out))
    for track in tracks:
        numbers = uniform[rng.integers(len(out)) :]
        count, odds = tubes.refine(scene, track, extend, numbers, out)
        seen = np.flatnonzero(out["presence"][:count] > 0.02)
        start, stop = (seen[0], seen[-1] + 1) if odds > _WORTH_TRYING and len(seen) else (0, 0)
        tubes.stamp_all(scene, out[:start], 1.0)
        tubes.stamp_all(scene, out[stop:count], 1.0)
        out["track"][start:stop] = len(parts) - 1
        parts += [records.join([out[start:stop]])] * int(stop > start)
    return records.join(parts)


def each(tracks: np.ndarray) -> list[np.ndarray]:
    """The tracks one by one."""
    return np.split(tracks, records.bounds(tracks)[1:-1]) if len(tracks) else []


def searched(
    scene: Scene, step: float, strength: float, known: int, rng: np.random.Generator
) -> np.ndarray:
    """New tracks, stamped, from the seeds of a search where so many are already `known`."""
    threshold = math.log(scene.scores.size / (1 + known) ** 0.7) - 1.5
    step = max(step, 0.15 * scene.width)
    seeds = search(scene.scores, Target(scene.width, step, strength, scene.skew, threshold))
    heights = scene.scores[tuple(seeds.T)]

    def unexplained() -> Iterable[np.ndarray]:
        for (frame, y, x), height in zip(seeds.tolist(), heights, strict=True):
            if scene.scores[frame, y, x] > height - 0.3 * strength and scene.gain[y, x] > 0:
                seed = records.blank(1)
                seed["frame"], seed["mean"], seed["assumed"] = frame, (y, x), step**2
                seed["amplitude"] = max(1.15 * strength, height - 1.8) / scene.gain[y, x]
                seed["var"] = 0.3 * scene.width**2
                yield seed

    return refined(scene, unexplained(), rng, extend=True)


def restepped(dynamics: Dynamics, tracks: np.ndarray) -> tuple[Dynamics, float]:
    """Scale every mode's step to what the tubes' evidence asks for. Also return that factor."""
    square = tracks["assumed"].astype(float)
    information = np.sum(square**2 * tracks["precision"] * tracks["presence"]) + 2
    factor = 1 + square @ tracks["slope"] / information
    factor = 1.0 if dynamics.known_step else min(max(factor, 0.4), 2.0)
    return replace(dynamics, square=dynamics.square * factor), factor


def width_of(tracks: np.ndarray, spot: Spot, camera: Camera) -> float:
    """The sd of the Gaussian that fits the mean of the frames around faint tracks.

    Each frame is centred where the *other* frames put the particle, so noise cannot sharpen it.
    """
    rows = records.select(
        tracks, (tracks["presence"] > 0.8) & (tracks["prior_var"][:, 1] < 1.2 * spot.width**2)
    )
    rows = rows[:: 1 + int(len(rows) * spot.width**camera.axes / 10_000)]
    if len(rows) < 30:
        return spot.width
    doubt = float(np.mean(rows["prior_var"][:, -camera.axes :]))
    side = np.arange(-(reach := math.ceil(4 * math.sqrt(spot.width**2 + doubt))), reach + 1)
    y, x = (centre[:, None, None] for centre in pixels_of(rows["prior"], camera.noise.shape))
    y, x = y + side[:, None] * (camera.axes > 1), x + side
    height, width = camera.noise.shape
    values = camera.frames[
        rows["frame"][:, None, None], y.clip(0, height - 1), x.clip(0, width - 1)
    ]
    radii = np.hypot(y - rows["prior"][:, :1, None], x - rows["prior"][:, 1:, None])
    usable = (
        np.isfinite(values) & (y >= 0) & (y < height) & (x >= 0) & (x < width) & (radii < reach)
    )
    rings = (radii[usable] * (40 / reach)).astype(int)
    counts = np.bincount(rings) + 1e-9
    radii, values = (np.bincount(rings, part[usable]) / counts for part in (radii, values))
    widths = spot.width * np.geomspace(0.6, 1.7, 60)
    bells = np.exp(-0.5 * radii**2 / (widths[:, None] ** 2 + doubt))
    bells -= (bells @ counts / counts.sum())[:, None]
    return float(
        widths[np.argmax(spot.sign * (bells @ (counts * values)) / np.sqrt(bells**2 @ counts))]
    )


def mean_images(rows: np.ndarray, width: float, axes: int) -> np.ndarray:
    """Rows that draw the posterior mean of each one's spot."""
    images = records.join([rows])
    wider = 1 + images["var"][:, -axes:].mean(axis=1) / width**2
    images["centre"], images["kind"], images["shape"] = images["mean"], 0, 0
    images["shape"][:, 0] = np.minimum(np.log(wider) / 2, 1.5)
    images["amplitude"] *= images["presence"] / wider ** (axes / 2)
    return images
