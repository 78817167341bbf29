"""Smooth one track along its chain of grids: forward, backward, and one path drawn on the way."""

import math

import numpy as np

from planted.core import lanes
from planted.core.jit import bare_kernel
from planted.core.lanes import LANES, load, multiply, store
from planted.tracking import grid, spots
from planted.tracking.appearance import Population, fit_strength, fit_width
from planted.tracking.grid import DARK, MIDDLE, TURN_OFF, TURN_ON, VISIBLE

_FILTERED, _LIKELIHOOD, _SCORES = range(3)
Scratch = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def scratch(frames: int) -> Scratch:
    """One thread's working space, for tracks of up to this many frames."""
    kept = np.zeros((frames + 1, 3, 2, LANES, LANES), np.float32)
    return spots.scratch(), grid.scratch(), kept, np.zeros((frames, 4))


@bare_kernel
def smooth_tracks(
    residual: np.ndarray,
    width: int,
    drawn: np.ndarray,
    points: np.ndarray,
    spans: np.ndarray,
    population: Population,
    uniform: np.ndarray,
    scratch: Scratch,
) -> None:
    """Update ``points[start:stop]`` for each span. `drawn` is what the residual has had taken out.

    The residual is only read, so tracks that do not meet can be smoothed at the same time.
    """
    for index in range(len(spans)):
        rows = slice(spans[index, 0], spans[index, 1])
        track = points[rows]
        fit_strength(track, population, scratch[3])
        evidence = _forward(residual, width, drawn[rows], track, population.most_gain, scratch)
        _backward(residual, width, drawn[rows], track, uniform[rows], scratch)
        assumed = _mean_appearance(track)
        fit_strength(track, population, scratch[3])
        fit_width(track, population, scratch[3])
        found = _mean_appearance(track)
        steady = abs(found[0] / assumed[0] - 1) < 0.05 and abs(found[1] / assumed[1] - 1) < 0.03
        for t in range(len(track)):
            track[t].evidence = evidence
        settled = steady and _well_placed(track, len(residual))
        for t in range(len(track)):
            track[t].settled = settled


@bare_kernel
def _mean_appearance(track: np.ndarray) -> tuple[float, float]:
    clarity = width = 1e-9
    for t in range(len(track)):
        clarity += track[t].presence * track[t].strength / track[t].noise
        width += track[t].presence * track[t].width
    return clarity, width


@bare_kernel
def _well_placed(track: np.ndarray, length: int) -> bool:
    """Did the grids reach past the track's ends, hold it, and resolve nearly all of it?"""
    first, last = track[0], track[len(track) - 1]
    if (first.presence > 0.1 and first.frame > 0) or (
        last.presence > 0.1 and last.frame < length - 1
    ):
        return False
    coarse = 0
    for t in range(len(track)):
        point = track[t]
        if point.presence > 0.95:
            if grid.shift(point) > 4.5 * point.spacing:
                return False
            ratio = point.spacing / grid.posterior_width(point)
            coarse += (ratio > 1.9) + len(track) * (ratio > 4)
    return coarse <= 0.03 * len(track)


@bare_kernel
def _forward(
    residual: np.ndarray,
    width: int,
    drawn: np.ndarray,
    track: np.ndarray,
    most_gain: float,
    scratch: Scratch,
) -> float:
    """Filter, and return the log Bayes factor of a track expected once in every pixel."""
    work, tiles, kept, _ = scratch
    nodes = LANES if residual.shape[1] > 1 else 1
    evidence = best = 0.0
    for t in range(len(track)):
        point, belief, scores = track[t], kept[t, _FILTERED], kept[t, _SCORES]
        grid.place(point)
        if t:
            grid.predict(kept[t - 1, _FILTERED], track[t - 1], point, nodes, tiles, belief)
        else:
            cell = point.spacing**2 if nodes > 1 else point.spacing
            visible = TURN_ON if point.frame else 0.5
            for row in range(nodes):
                store(belief, (VISIBLE, row, 0), lanes.full(cell * visible))
                store(belief, (DARK, row, 0), lanes.full(cell * (1 - visible)))
        spots.score_grid(residual[point.frame], width, drawn[t], point, work, scores[0], scores[1])
        gain = grid.likelihood(scores[0], scores[1], point, nodes, kept[t, _LIKELIHOOD])
        gain += math.log(grid.combine(belief, kept[t, _LIKELIHOOD], nodes, belief))
        evidence += min(gain, most_gain)
        best = max(best, min(gain, most_gain))
    # The best frame may be a flash, so the others must make the case.
    return evidence - max(best - 5, 0)


@bare_kernel
def _backward(
    residual: np.ndarray,
    width: int,
    drawn: np.ndarray,
    track: np.ndarray,
    uniform: np.ndarray,
    scratch: Scratch,
) -> None:
    work, tiles, kept, _ = scratch
    nodes = LANES if residual.shape[1] > 1 else 1
    future, belief = kept[-1, 0], kept[-1, 1]
    for row in range(nodes):
        store(future, (VISIBLE, row, 0), lanes.full(1))
        store(future, (DARK, row, 0), lanes.full(1))
    node, square = (-1, 0, 0), 0.0
    for t in range(len(track) - 1, -1, -1):
        point, filtered = track[t], kept[t, _FILTERED]
        if t + 1 < len(track):
            grid.couple(point, track[t + 1], False, nodes, tiles)
            grid.combine(future, kept[t + 1, _LIKELIHOOD], nodes, future)
            square = _step_back(filtered, nodes, tiles, future)
        node = _draw_node(filtered, node, uniform[t], nodes, tiles, belief)
        point.y_sample = point.grid_y + (node[1] - (nodes - 1) / 2) * point.spacing
        point.x_sample = point.grid_x + (node[2] - MIDDLE) * point.spacing
        grid.combine(filtered, future, nodes, belief)
        grid.locate(belief, kept[t, _SCORES, 0], kept[t, _SCORES, 1], nodes, point)
        if t + 1 < len(track):
            later = track[t + 1]
            dy, dx = later.y - point.y - later.vy, later.x - point.x - later.vx
            later.move_var, later.move_step = max(square - dy * dy - dx * dx, 0), later.step
        if point.presence > 0.05:
            spots.inspect(residual[point.frame], width, drawn[t], point, work)
        else:
            point.width_weight = 0
            point.misfit = 0


@bare_kernel
def _step_back(filtered: np.ndarray, nodes: int, tiles: np.ndarray, future: np.ndarray) -> float:
    """Carry the likelihood of the future one frame back; return the mean square of that move."""
    for row in range(nodes):
        visible, dark = load(future, (VISIBLE, row, 0)), load(future, (DARK, row, 0))
        store(future, (VISIBLE, row, 0), visible * (1 - TURN_OFF) + dark * TURN_OFF)
        store(future, (DARK, row, 0), visible * TURN_ON + dark * (1 - TURN_ON))
    halfway, spare = tiles[grid.HALFWAY], tiles[grid.SPARE]
    weight = square = 0.0
    for state in range(2):
        if state == DARK and grid.mass(filtered[DARK], nodes) <= grid.NEGLIGIBLE:
            for row in range(nodes):
                store(future, (DARK, row, 0), lanes.full(0))
            break
        multiply(tiles[grid.DOWN_SQUARE], future[state], halfway, nodes, nodes, LANES)
        multiply(halfway, tiles[grid.ACROSS], spare, nodes, LANES, LANES)
        square += grid.overlap(filtered[state], spare, nodes)
        grid.carry(future[state], nodes, tiles, future[state])
        multiply(halfway, tiles[grid.ACROSS_SQUARE], spare, nodes, LANES, LANES)
        square += grid.overlap(filtered[state], spare, nodes)
        weight += grid.overlap(filtered[state], future[state], nodes)
    return square / (weight + 1e-36)


@bare_kernel
def _draw_node(
    filtered: np.ndarray,
    later: tuple[int, int, int],
    uniform: float,
    nodes: int,
    tiles: np.ndarray,
    weights: np.ndarray,
) -> tuple[int, int, int]:
    """Draw (state, row, column) given the node drawn in the next frame; state -1 means none."""
    last = later[0] < 0
    across = lanes.full(1) if last else load(tiles, (grid.ACROSS, later[2], 0))
    columns = lanes.full(0)
    for state in range(2):
        leave = TURN_OFF if state == VISIBLE else TURN_ON
        switch = 1 - leave if state == later[0] else leave
        for row in range(nodes):
            down = 1.0 if last else switch * tiles[grid.DOWN, row, later[1]]
            weight = load(filtered, (state, row, 0)) * across * down
            store(weights, (state, row, 0), weight)
            columns += weight
    # Spend one uniform number: first on the column, then what is left of it within the column.
    store(tiles, (grid.SPARE, 0, 0), columns)
    left = uniform * lanes.total(columns)
    column = 0
    while column < LANES - 1 and left >= tiles[grid.SPARE, 0, column]:
        left -= tiles[grid.SPARE, 0, column]
        column += 1
    chosen = (VISIBLE, nodes // 2, column)
    for state in range(2):
        for row in range(nodes):
            if left >= 0 and weights[state, row, column] > 0:
                chosen = (state, row, column)
            left -= weights[state, row, column]
    return chosen
