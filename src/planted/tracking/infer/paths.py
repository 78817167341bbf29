"""Given who is who: which modes of motion the tracks need, and where each particle was."""

import math
from dataclasses import replace

import numpy as np

from planted.tracking import rows as records
from planted.tracking.infer.graph import Graph, Stage, brightness
from planted.tracking.model.dynamics import Brightness, Dynamics
from planted.transfer import kalman

_ROWS = 2000
"""Enough sightings to choose the modes from."""
_MODE_COST, _ROW_COSTS = 6.0, (0.02, 0.1)
"""A further mode must gain this much log evidence, and this much for each fitted spot and each
faint one. Motion blur, and noise that was linked for being close, give any mode a little."""


def chained(tracks: np.ndarray, stage: Stage) -> tuple[Graph, np.ndarray]:
    """The graph of the tracks' sightings and the links between them; and those rows' indices."""
    seen = np.flatnonzero(np.isfinite(tracks["seen_var"][:, 1]))
    rows = tracks.take(seen)
    earlier = np.flatnonzero(~records.is_last(rows))
    return Graph(rows, np.stack([earlier, earlier + 1]), stage, held=True), seen


def simplest(tracks: np.ndarray, dynamics: Dynamics, stage: Stage) -> Dynamics:
    """The fewest modes that these tracks need, fitted to them."""
    lengths = np.diff(records.bounds(tracks))
    wanted = (lengths > 1) & (
        np.arange(len(lengths)) % (1 + lengths[lengths > 1].sum() // _ROWS) == 0
    )
    graph = chained(records.keep_tracks(tracks, wanted), stage)[0]
    if not len(graph.spans):
        return dynamics
    full = graph.learn(dynamics, 5).pruned()
    order = np.argsort(full.speed > 0, kind="stable").tolist()
    diffusive = [mode for mode in order if not full.speed[mode]]
    directed = [mode for mode in order if full.speed[mode]]
    families = [full] * bool(diffusive) + [_diffusing(full)] * (len(order) > 1 or bool(directed))
    families += [
        full.merged([[max(diffusive, key=full.share.__getitem__)]]) for _ in diffusive[1:2]
    ]
    families += [full.merged([[mode] for mode in diffusive])] * (
        len(diffusive) > 1 and bool(directed)
    )
    families.append(full.running())
    misleading = np.sum(
        np.where((graph.rows["source"] == records.FITTED) & (graph.rows["score"] > 7), *_ROW_COSTS)
    )
    fitted, merits = [], []
    for family in families:
        fitted.append(graph.learn(family, 5 if family is families[-1] else 3))
        graph.propagate(fitted[-1])
        size = (
            1.5
            if family is families[-1]
            else len(family.share) + np.count_nonzero(family.speed) / 2
        )
        cost = _MODE_COST * size + (
            misleading if size >= 2 else _ROW_COSTS[0] * (size - 1) * len(graph.spans)
        )
        merits.append(graph.normaliser.sum() - cost)
    best = fitted[int(np.argmax(merits))].pruned()
    # Births and gaps are those of the whole movie, and not of these few tracks.
    switches = best.switches.copy()
    switches[-1] = np.append(
        dynamics.switches[-1, :-1].sum() * best.share, dynamics.switches[-1, -1]
    )
    return replace(best, switches=switches, gaps=dynamics.gaps, lifetime=dynamics.lifetime)


def _diffusing(dynamics: Dynamics) -> Dynamics:
    one = replace(
        dynamics,
        speed=0 * dynamics.speed,
        square=dynamics.square + dynamics.speed * (not dynamics.known_step),
    )
    return one.merged([list(range(len(dynamics.share)))])


def learn_brightness(tracks: np.ndarray, alone: np.ndarray, noise: float) -> Brightness:
    """Fit the chain of brightness to the rows that are `alone`. `noise` is a typical error."""
    seen, knee = alone & (tracks["presence"] > 0.5), 3 * noise
    value, var = brightness(tracks, knee)
    if seen.any():
        seen &= var < 2 * np.median(var[seen])
    halves = {}
    for lag in 1, 2, 5, 30:
        both = seen[lag:] & seen[:-lag] & (tracks["track"][lag:] == tracks["track"][:-lag])
        if len(changes := (value[lag:] - value[:-lag])[both] ** 2 / 2) > 30:
            halves[lag] = np.mean(np.minimum(changes, 15 * np.median(changes))), len(changes)
    if not halves:
        return Brightness()
    soon = halves.pop(first := min(halves))[0]
    rates = [
        (late - soon * (1 + 3 / math.sqrt(count))) / (lag - first)
        for lag, (late, count) in halves.items()
    ]
    spread = float(np.var(value[seen]) - soon)
    if spread < 0.02 * soon:
        return Brightness()
    wander = max(0.0, *rates) if rates else 0.1 * spread
    flicker = max(soon - wander - float(np.median(var[seen])), 0)
    return Brightness(
        knee, float(np.mean(value[seen])), spread, flicker, math.exp(-wander / spread - 1e-4)
    )


def smooth(
    tracks: np.ndarray, dynamics: Dynamics, stage: Stage, rng: np.random.Generator
) -> np.ndarray:
    """Fill in the rows' posterior by a Kalman smoother; return each track's log odds.

    Each move takes its likeliest kind of mode, with the step that the modes of that kind give it.
    """
    graph, seen = chained(tracks, stage)
    graph.propagate(dynamics)
    odds = records.per_track(graph.rows, graph.normaliser + graph.rows["evidence"])
    chances = np.tile(dynamics.share, (len(seen), 1))
    chances[graph.pairs[0]] = graph.modes + 1e-100 * dynamics.share
    chances = chances[np.searchsorted(seen, np.arange(len(tracks)), "right") - 1]
    last = np.flatnonzero(records.is_last(tracks) & ~records.is_first(tracks))
    chances[last] = chances[last - 1]
    kind = np.where(dynamics.speed > 0, np.arange(len(dynamics.speed)), np.argmin(dynamics.speed))
    mode = np.argmax(chances @ (kind[:, None] == np.arange(len(kind))), axis=1)
    chances *= kind == mode[:, None]
    square = chances @ dynamics.square / chances.sum(axis=1)
    time = np.append(np.diff(stage.clock), 1)[tracks["frame"]]
    memory = (
        dynamics.persistence[mode] * (np.diff(mode, prepend=-1) == 0) * ~records.is_first(tracks)
    )
    moves = np.column_stack([time, square * time, memory, dynamics.speed[mode] * (1 - memory**2)])
    places, edges = stage.places(tracks, "seen"), records.bounds(tracks)
    score = curvature = 0.0
    for k, axis in enumerate(range(2 - stage.axes, 2)):
        noise, normal = (
            tracks["seen_var"][:, axis].astype(float),
            rng.standard_normal((len(tracks), 3)),
        )
        out = kalman.smooth_gaussian(places[:, k].copy(), noise, moves, edges, normal)
        shift = stage.drift[tracks["frame"], k]
        tracks["mean"][:, axis] = out[:, kalman.MEAN] + shift
        tracks["sample"][:, axis] = out[:, kalman.SAMPLE] + shift
        tracks["var"][:, axis], tracks["velocity"][:, axis] = (
            out[:, kalman.VAR],
            out[:, kalman.VELOCITY],
        )
        score += time * (out[:, kalman.PULL] ** 2 - out[:, kalman.CURVATURE]) / 2
        curvature += time * out[:, kalman.CURVATURE] / stage.axes
    tracks["assumed"] = square
    tracks["precision"] = stage.axes * curvature * (1 + (square * curvature) ** 2) / (4 * square)
    # No track is long enough to tell a very slow step from none.
    noise = np.nan_to_num(tracks["seen_var"][:, 1], posinf=0)
    length = np.repeat(np.diff(edges), np.diff(edges))
    tracks["precision"] *= np.sqrt(square / (square + 10 * noise / length**2))
    tracks["slope"] = score
    own = 1 / tracks["seen_var"].clip(1e-12)
    others = np.maximum(1 / tracks["var"].clip(1e-12) - own, 0.01 / stage.width**2)
    tracks["prior"] = tracks["mean"] + (tracks["mean"] - tracks["seen"]) * (own / others)
    tracks["prior_var"] = 1 / others
    return odds
