"""One particle's transfer matrix, on a small grid that follows it.

A *belief* has shape (2, 16, 16): the probability of each node with the particle visible, and with
it dark. Dark stands for unborn, blinking and ended alike. Each frame's grid has its own centre
and spacing, so the same sixteen nodes an axis cover a faint particle's wide posterior and resolve
a bright one's narrow peak. On a kymograph only the first row of nodes is used.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from planted.core import lanes
from planted.core.jit import bare_kernel
from planted.core.lanes import LANES, load, multiply, ramp, store, total

VISIBLE, DARK = 0, 1
TURN_OFF, TURN_ON = 0.005, 0.03
"""The prior chance, in each frame, that a visible particle goes dark, and the reverse."""
NEGLIGIBLE = 1e-7
MIDDLE = (LANES - 1) / 2
DOWN, ACROSS, DOWN_SQUARE, ACROSS_SQUARE, HALFWAY, SPARE, SCORE, NORM = range(8)
_LEAST_LOG_MOVE, _LEAST_LOG_LIKELIHOOD = -16.0, -35.0
"""Floors that keep float32 in range, and let a track survive one frame that defies the model."""


def scratch() -> np.ndarray:
    """Working space for these kernels; each thread needs its own."""
    return np.zeros((8, LANES, LANES), np.float32)


@register_jitable
def frame_error(clarity: Any, width: Any) -> Any:
    """One frame's variance of a position along one axis, for this strength over the noise."""
    # A faint spot's likelihood has false peaks, and says less than its curvature promises.
    return 2 * (width / clarity) ** 2 * (1 + 4 / clarity**2)


@bare_kernel
def _expected_width(point: Any) -> float:
    """The sd of a smoothed position, while the particle is visible."""
    error = frame_error(point.strength / point.noise, point.width)
    return math.sqrt(error * point.step / math.sqrt(point.step**2 + 4 * error))


@bare_kernel
def posterior_width(point: Any) -> float:
    """The sd of a position: as found, or as expected where a coarse grid found less."""
    return max(_expected_width(point), math.sqrt(max(point.y_var, point.x_var)))


@bare_kernel
def shift(point: Any) -> float:
    """How far a position is from its grid's centre."""
    return max(abs(point.y - point.grid_y), abs(point.x - point.grid_x))


@bare_kernel
def place(point: Any) -> None:
    """Centre a grid, about as fine as the posterior is narrow and no coarser than a step.

    It narrows at most fourfold at a time, and widens where its particle ran to the edge.
    """
    sd, expected = posterior_width(point), _expected_width(point)
    widest = min(max(0.7 * sd, point.step), 2 * point.step, point.width)
    if point.presence < 0.95:
        fine = max(1.25 * expected, max(sd, point.step) / (2.2 if point.presence == 0 else 1.2))
    else:
        # The search blurs a bright spot's position on purpose, so what it found does not count.
        fine = 1.25 * (expected if point.evidence == 0 else sd)
        fine = max(fine, point.spacing / 4, shift(point) / 3)
    point.spacing = min(fine, widest)
    point.grid_y, point.grid_x = point.y, point.x


@bare_kernel
def _couple_axis(
    offset: float, spacings: tuple[float, float], later: Any, out: np.ndarray, square: np.ndarray
) -> None:
    """The chance of the move between each row's node and each lane's, and that times its square."""
    row_spacing, lane_spacing = spacings
    scale = later.spacing / (math.sqrt(2 * math.pi) * later.step)
    curvature = -0.5 / later.step**2
    lane_nodes = (ramp() - MIDDLE) * lane_spacing + (offset + MIDDLE * row_spacing)
    for row in range(LANES):
        move = lane_nodes - row * row_spacing
        move *= move
        chance = lanes.exp(lanes.maximum(move * curvature, _LEAST_LOG_MOVE)) * scale
        store(out, (row, 0), chance)
        store(square, (row, 0), chance * move)


@bare_kernel
def couple(earlier: Any, later: Any, forward: bool, nodes: int, tiles: np.ndarray) -> None:
    """Prepare the two matrices that carry a belief from one frame's grid to the other's."""
    sign = 1.0 if forward else -1.0
    source, target = (earlier, later) if forward else (later, earlier)
    dy = sign * (later.grid_y - earlier.grid_y - later.vy)
    dx = sign * (later.grid_x - earlier.grid_x - later.vx)
    old, new = float(source.spacing), float(target.spacing)
    _couple_axis(dx, (old, new), later, tiles[ACROSS], tiles[ACROSS_SQUARE])
    if nodes > 1:
        _couple_axis(-dy, (new, old), later, tiles[DOWN], tiles[DOWN_SQUARE])
    else:
        tiles[DOWN, 0, 0] = 1
        tiles[DOWN_SQUARE, 0, 0] = 0


@bare_kernel
def carry(source: np.ndarray, nodes: int, tiles: np.ndarray, out: np.ndarray) -> None:
    """Apply the matrices from `couple`."""
    multiply(tiles[DOWN], source, tiles[HALFWAY], nodes, nodes, LANES)
    multiply(tiles[HALFWAY], tiles[ACROSS], out, nodes, LANES, LANES)


@bare_kernel
def overlap(one: np.ndarray, other: np.ndarray, nodes: int) -> float:
    """The sum of the product of two tiles."""
    product = lanes.full(0)
    for row in range(nodes):
        product += load(one, (row, 0)) * load(other, (row, 0))
    return total(product)


@bare_kernel
def mass(tile: np.ndarray, nodes: int) -> float:
    """The sum of a tile."""
    sums = lanes.full(0)
    for row in range(nodes):
        sums += load(tile, (row, 0))
    return total(sums)


@bare_kernel
def predict(
    belief: np.ndarray, earlier: Any, later: Any, nodes: int, tiles: np.ndarray, out: np.ndarray
) -> None:
    """Move a belief one frame on. `out` may be `belief` itself."""
    couple(earlier, later, True, nodes, tiles)
    carry(belief[VISIBLE], nodes, tiles, out[VISIBLE])
    any_dark = mass(belief[DARK], nodes) > NEGLIGIBLE
    if any_dark:
        carry(belief[DARK], nodes, tiles, out[DARK])
    for row in range(nodes):
        visible = load(out, (VISIBLE, row, 0))
        dark = load(out, (DARK, row, 0)) if any_dark else lanes.full(0)
        store(out, (VISIBLE, row, 0), visible * (1 - TURN_OFF) + dark * TURN_ON)
        store(out, (DARK, row, 0), visible * TURN_OFF + dark * (1 - TURN_ON))


@bare_kernel
def likelihood(
    score: np.ndarray, norm: np.ndarray, point: Any, nodes: int, out: np.ndarray
) -> float:
    """Write a frame's likelihood in the shape of a belief, and return the log of its scale."""
    gain = point.strength / point.noise**2
    highest = lanes.full(0)
    for row in range(nodes):
        seen = load(norm, (row, 0))
        value = (load(score, (row, 0)) - seen * (0.5 * point.strength)) * gain
        # Off the frame or behind a mask nothing refutes a particle, so it must fade by decree.
        value -= lanes.if_below(seen, 0.2, 1, 0)
        store(out, (VISIBLE, row, 0), value)
        highest = lanes.maximum(highest, value)
    peak = lanes.largest(highest)
    dark = lanes.exp(lanes.maximum(-peak, _LEAST_LOG_LIKELIHOOD))
    for row in range(nodes):
        value = lanes.maximum(load(out, (VISIBLE, row, 0)) - peak, _LEAST_LOG_LIKELIHOOD)
        store(out, (VISIBLE, row, 0), lanes.exp(value))
        store(out, (DARK, row, 0), dark)
    return peak


@bare_kernel
def combine(one: np.ndarray, other: np.ndarray, nodes: int, out: np.ndarray) -> float:
    """Multiply two beliefs and normalise; return the normaliser. `out` may be either of them."""
    weight = overlap(one[VISIBLE], other[VISIBLE], nodes) + overlap(one[DARK], other[DARK], nodes)
    weight += 1e-36
    for state in range(2):
        for row in range(nodes):
            value = load(one, (state, row, 0)) * (1 / weight) * load(other, (state, row, 0))
            store(out, (state, row, 0), lanes.if_below(value, 1e-22, 0, value))
    return weight


@bare_kernel
def locate(belief: np.ndarray, score: np.ndarray, norm: np.ndarray, nodes: int, point: Any) -> None:
    """Record a belief's presence, mean and variance, and the strength that the frame shows."""
    weights = first = second = lanes.full(0)
    for row in range(nodes):
        weight = load(belief, (VISIBLE, row, 0)) + load(belief, (DARK, row, 0))
        node = row - (nodes - 1) / 2
        weights += weight
        first += weight * node
        second += weight * (node * node)
    node_x = ramp() - MIDDLE
    y, x = total(first), total(weights * node_x)
    point.y = point.grid_y + y * point.spacing
    point.x = point.grid_x + x * point.spacing
    point.y_var = max(total(second) - y * y, 0) * point.spacing**2
    point.x_var = max(total(weights * node_x * node_x) - x * x, 0) * point.spacing**2
    point.presence = min(mass(belief[VISIBLE], nodes), 1)
    seen = overlap(belief[VISIBLE], norm, nodes)
    point.seen_strength = overlap(belief[VISIBLE], score, nodes) / (seen + 1e-9)
    point.strength_weight = seen / point.noise**2
