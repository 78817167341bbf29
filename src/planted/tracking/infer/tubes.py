"""Smooth faint tracks on the score map itself, each with the others taken out.

A faint frame's likelihood has many peaks, and no Gaussian describes it. So the track is smoothed on
a lattice, in a *tube* of small windows along it and past its ends. Each row then becomes a
candidate again: its posterior, divided by what the other frames predicted.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from planted.core.jit import bare_kernel, kernel
from planted.core.lanes import load, store
from planted.tracking import rows as records
from planted.tracking.model.drawing import at, stamp_round
from planted.transfer import window
from planted.transfer.window import SIDE

_MIDDLE = SIDE // 2
_LOST, _BEYOND = 6.0, 3
"""A tube is extended until it has lost this much log evidence, and kept this far past its best."""


class Scene(NamedTuple):
    """What all tubes share."""

    scores: np.ndarray
    """With every tube's spots taken out."""
    gain: np.ndarray
    response: np.ndarray
    reach: float
    """The profile of a spot in the scores, and its radius."""
    width: float
    skew: float
    clock: np.ndarray
    drift: np.ndarray
    """(T, 2)"""
    birth: float
    death: float
    off: float
    on: float


@bare_kernel
def _stamp(scene: Scene, row: Any, sign: float) -> None:
    """A row's mean image, which the doubt about its place has widened."""
    if row.presence > 0.01:
        wider = 1 + max(row["var"][0], row["var"][1]) / (2 * scene.width**2)
        thinner = wider if scene.gain.shape[0] > 1 else math.sqrt(wider)
        width = scene.gain.shape[1]
        peak = sign * row.presence * row.amplitude * at(scene.gain, width, row["mean"]) / thinner
        reach = scene.reach * math.sqrt(wider)
        stamp_round(scene.scores[row.frame], width, row["mean"], reach, scene.response, peak)


@bare_kernel
def stamp_all(scene: Scene, rows: np.ndarray, sign: float) -> None:
    """Add rows' mean images to the scores, or with a negative sign take them out."""
    for index in range(len(rows)):
        _stamp(scene, rows[index], sign)


@bare_kernel
def _cubic(place: float) -> tuple[int, float, float, float, float]:
    """The first of four pixels, and their Catmull–Rom weights."""
    below = math.floor(place)
    f = place - below
    first, last = -0.5 * f * (1 - f) ** 2, -0.5 * f * f * (1 - f)
    second = 1 + f * f * (1.5 * f - 2.5)
    return below - 1, first, second, 1 - first - second - last, last


@bare_kernel
def _look(
    scene: Scene,
    frame: int,
    y: float,
    x: float,
    pitch: float,
    amplitude: float,
    lines: np.ndarray,
    out: np.ndarray,
    seen: np.ndarray,
) -> None:
    """The scores, and the log likelihood ratio, in the window whose middle site is at y and x."""
    plane, (height, width) = scene.scores[frame], scene.gain.shape
    rows = SIDE if height > 1 else 1
    top = math.floor(y - _MIDDLE * pitch) - 1 if height > 1 else 0
    count = min(int(SIDE * pitch) + 5, len(lines)) if height > 1 else 1
    for column in range(SIDE):
        left, a, b, c, d = _cubic(min(max(x + (column - _MIDDLE) * pitch, 0.0), width - 4.0))
        for line in range(count):
            source = plane[min(max(top + line, 0), height - 1)]
            value = a * source[max(left, 0)] + b * source[left + 1] + c * source[left + 2]
            lines[line, column] = value + d * source[left + 3]
    strength = slope = cost = -1.0
    for row in range(rows):
        level = y + (row - _MIDDLE) * pitch if height > 1 else 0.0
        value = load(lines, (0, 0))
        if height > 1:
            first, a, b, c, d = _cubic(level)
            first -= top
            value = load(lines, (first, 0)) * a + load(lines, (first + 1, 0)) * b
            value += load(lines, (first + 2, 0)) * c + load(lines, (first + 3, 0)) * d
        store(seen, (row, 0), value)
        for column in range(SIDE):
            place, gain = x + (column - _MIDDLE) * pitch, 0.0
            if -0.5 <= level < height - 0.5 and -0.5 <= place < width - 0.5:
                gain = scene.gain[int(level + 0.5), int(place + 0.5)]
            if abs(amplitude * gain - strength) > 0.01 * strength:
                strength = amplitude * gain
                excess = max(scene.skew * strength, 1e-4)
                slope = strength * math.log1p(excess) / excess
                cost = (strength / excess) ** 2 * (excess - math.log1p(excess))
            # Off the frame or behind a mask, a particle is out of view.
            out[row, column] = slope * seen[row, column] - cost if gain > 0 else -8.0


@bare_kernel
def _extend(
    scene: Scene,
    tip: Any,
    way: int,
    pitch: float,
    work: np.ndarray,
    lines: np.ndarray,
    path: np.ndarray,
) -> int:
    """Filter on from a row until the particle is lost. Write the mean position in each further
    frame to `path`, and return how many are worth keeping."""
    tiles, belief, likelihood, seen, found = work[:8], work[8], work[9], work[10], path[-1]
    rows = SIDE if scene.gain.shape[0] > 1 else 1
    for row in range(rows):
        for column in range(SIDE):
            square = (row - _MIDDLE) ** 2 * (rows > 1) + (column - _MIDDLE) ** 2
            belief[row, column] = math.exp(-square / max(2 * tip["var"][1] / pitch**2, 1.0)) + 1e-12
    y, x, down, across = tip["mean"][0], tip["mean"][1], 0.0, 0.0
    mass, level, best, kept = window.moments(belief, rows, found), 0.0, 0.0, 0
    frame, count = tip.frame, 0
    while 0 <= frame + way < len(scene.scores) and level > best - _LOST and count < kept + 40:
        time = scene.clock[frame + way] - scene.clock[frame]
        y += (
            down * pitch
            + time * tip.velocity[0]
            + scene.drift[frame + way, 0]
            - scene.drift[frame, 0]
        )
        x += (
            across * pitch
            + time * tip.velocity[1]
            + scene.drift[frame + way, 1]
            - scene.drift[frame, 1]
        )
        frame += way
        window.advance(
            belief, down, across, max(tip.assumed * abs(time) / pitch**2, 1e-4), rows, tiles
        )
        _look(scene, frame, y, x, pitch, tip.amplitude, lines, likelihood, seen)
        level += window.exponentiate(likelihood, rows)
        window.product(belief, likelihood, 1 / mass, rows, belief)
        mass = window.moments(belief, rows, found)
        level += math.log(mass)
        down, across = round(found[0] - _MIDDLE) * (rows > 1), round(found[1] - _MIDDLE)
        path[count, 0] = y + (found[0] - _MIDDLE) * pitch * (rows > 1)
        path[count, 1] = x + (found[1] - _MIDDLE) * pitch
        count += 1
        if level > best:
            best = level
        if level > best - _LOST / 2:
            kept = count
    return min(kept + _BEYOND, count)


@kernel
def _smooth(
    scene: Scene, tube: np.ndarray, pitch: float, lines: np.ndarray, uniform: np.ndarray
) -> float:
    """Smooth a tube that is not stamped, and return its log odds."""
    count, rows = len(tube), SIDE if scene.gain.shape[0] > 1 else 1
    likelihood, seen = (
        np.zeros((count, SIDE, SIDE), np.float32),
        np.zeros((count, SIDE, SIDE), np.float32),
    )
    chain, middles, out = np.zeros((count, 5)), np.empty((count, 2)), np.zeros((count, 13))
    for t in range(count):
        row = tube[t]
        for axis in range(2):
            # The lattice itself moves with the velocity and the drift, and windows by whole sites.
            middles[t, axis] = row["mean"][axis]
            if t:
                time = scene.clock[row.frame] - scene.clock[row.frame - 1]
                ahead = middles[t - 1, axis] + time * tube[t - 1].velocity[axis]
                ahead += scene.drift[row.frame, axis] - scene.drift[row.frame - 1, axis]
                chain[t - 1, axis] = round((row["mean"][axis] - ahead) / pitch)
                chain[t - 1, window.VARIANCE] = max(tube[t - 1].assumed * time / pitch**2, 1e-4)
                middles[t, axis] = ahead + chain[t - 1, axis] * pitch
        births = scene.birth / (scene.death if row.frame == 0 else 1)
        chain[t, window.BIRTH] = births * (pitch * pitch if rows > 1 else pitch)
        chain[t, window.DEATH] = 1 if row.frame == len(scene.scores) - 1 else scene.death
        _look(
            scene,
            row.frame,
            middles[t, 0],
            middles[t, 1],
            pitch,
            row.amplitude,
            lines,
            likelihood[t],
            seen[t],
        )
    evidence = window.smooth_window(likelihood, chain, (scene.off, scene.on), rows, uniform, out)
    for t in range(count):
        row, found = tube[t], out[t]
        row.source, row.presence = records.TUBE, found[window.PRESENCE]
        row.score = window.overlap(likelihood[t], seen[t], rows)
        row.evidence = found[window.LOG_RATIO]
        for axis in range(0 if rows > 1 else 1, 2):
            origin = middles[t, axis] - _MIDDLE * pitch
            row.centre[axis] = row["mean"][axis] = origin + pitch * found[window.MEAN + axis]
            row.sample[axis] = origin + pitch * found[window.SAMPLE + axis]
            row["var"][axis] = pitch**2 * max(found[window.VAR + axis], 1 / 12)
        gain = max(at(scene.gain, scene.gain.shape[1], row["mean"]), 1e-6)
        row.light, row.light_var = row.score / gain, gain**-2
        usual = (row.amplitude * gain / scene.width) ** 2 / 2
        for axis in range(0 if rows > 1 else 1, 2):
            prior = pitch**2 * max(found[window.PRIOR_VAR + axis], 1 / 12)
            before = middles[t, axis] + pitch * (found[window.PRIOR_MEAN + axis] - _MIDDLE)
            row.prior[axis], row.prior_var[axis] = before, prior
            # A frame that widens the posterior has no Gaussian, so it keeps its pull alone.
            own = 1 / max(1 / row["var"][axis] - 1 / prior, 0.3 * min(usual, 1 / prior), 1e-3)
            miss = (row["mean"][axis] - before) * (prior + own) / prior
            row.seen[axis], row.seen_var[axis] = before + miss, own
            row.evidence += 0.5 * (math.log(2 * math.pi * (prior + own)) + miss**2 / (prior + own))
        row.slope = found[window.SCORE] / pitch**2
    return evidence


@kernel
def refine(
    scene: Scene,
    track: np.ndarray,
    extend: bool,
    uniform: np.ndarray,
    out: np.ndarray,
) -> tuple[int, float]:
    """Put a stamped track's light back, extend and smooth it into `out`, and stamp that.

    Return its length and its log odds. A track that is likelier noise is left out of the scores.
    """
    stamp_all(scene, track, 1.0)
    spread = weight = 0.0
    for t in range(len(track)):
        spread += (track[t].presence + 1e-3) / max(track[t]["var"][1], 1e-4)
        weight += track[t].presence + 1e-3
    pitch = max(1.1 * math.sqrt(weight / spread), 0.7 * math.sqrt(track[len(track) // 2].assumed))
    pitch = min(max(pitch, 0.12 * scene.width), 0.8 * scene.width)
    lines = np.empty((int(SIDE * pitch) + 6, SIDE), np.float32)
    work, path = np.zeros((11, SIDE, SIDE), np.float32), np.empty((len(scene.scores) + 1, 4))
    count = 0
    for way in -1, 1:
        tip = track[0 if way < 0 else len(track) - 1]
        added = _extend(scene, tip, way, pitch, work, lines, path) if extend else 0
        for k in range(added):
            at_k = added - 1 - k if way < 0 else k
            out[count] = tip
            row = out[count]
            row.frame, row["mean"][0], row["mean"][1] = (
                tip.frame + way * (at_k + 1),
                path[at_k, 0],
                path[at_k, 1],
            )
            count += 1
        for t in range(len(track) if way < 0 else 0):
            out[count] = track[t]
            count += 1
    evidence = _smooth(scene, out[:count], pitch, lines, uniform)
    real = 1 / (1 + math.exp(min(max(-evidence, -30.0), 30.0)))
    for t in range(count):
        out[t].presence *= real
    stamp_all(scene, out[:count], -1.0)
    return count, evidence
