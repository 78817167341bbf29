"""Spots and pixels: draw a spot's image, and score a grid of positions against a frame.

The tracker works on the *residual*: the whitened frames minus the expected image of every known
spot. That image is a Gaussian as wide as the spot and the doubt about its position together. A
spot is scored against the residual with its own image added back, so that it sees what its
neighbours leave unexplained.

A residual's rows have spare zeros on the right, so that sixteen pixels can always be loaded.
NaN marks a missing pixel. A frame one pixel high is a line of a kymograph.
"""

import math
from typing import Any

import numpy as np

from planted.core import lanes
from planted.core.jit import bare_kernel
from planted.core.lanes import LANES, load, multiply, ramp, store, total

WINDOW = 112
"""The most pixels, along one axis, that one spot's score looks at."""
_PATCH, _MISSING, _DOWN, _ACROSS, _PARTIAL, _LINES = range(6)
_ROOT_PI = math.sqrt(math.pi)


def scratch() -> np.ndarray:
    """Working space for these kernels; each thread needs its own."""
    return np.zeros((6, WINDOW + 1, WINDOW + 2 * LANES), np.float32)


def spot_norm(width: Any, dimensions: int) -> Any:
    """Strength divided by peak height."""
    return (_ROOT_PI * width) ** (dimensions / 2)


@bare_kernel
def _bell(start: int, centre: float, variance: float, limit: int) -> Any:
    """A Gaussian of height one at sixteen pixels from `start`, and zero from pixel `limit` on."""
    offset = ramp() + (start - centre)
    return lanes.if_below(ramp(), limit - start, lanes.exp(offset * offset * (-0.5 / variance)), 0)


@bare_kernel
def _span(centre: float, reach: float, limit: int) -> tuple[int, int]:
    """The first pixel within `reach` of `centre`, and how many there are."""
    reach = min(reach, WINDOW / 2 - 1)
    first = min(max(math.ceil(centre - reach), 0), limit)
    return first, max(min(math.floor(centre + reach) + 1, limit) - first, 0)


@bare_kernel
def _image(point: Any, height: int) -> tuple[float, float, float]:
    """The peak and the two variances of a spot's expected image, per unit of strength."""
    square = float(point.width) ** 2
    down, across = square + point.y_var, square + point.x_var
    peak = math.sqrt(point.width / (_ROOT_PI * across))
    return peak * math.sqrt(point.width / (_ROOT_PI * down)) if height > 1 else peak, down, across


@bare_kernel
def add_bell(
    plane: np.ndarray,
    width: int,
    point: Any,
    shape: tuple[float, float, float],
    work: np.ndarray,
) -> None:
    """Add a Gaussian at `point`; its `shape` is the peak and the variance along y and x."""
    peak, down, across = shape
    top, rows = _span(point.y, 4 * math.sqrt(down), len(plane))
    left, columns = _span(point.x, 4 * math.sqrt(across), width)
    line = work[_LINES]
    for row in range(0, rows, LANES):
        store(line, (0, row), _bell(top + row, point.y, down, len(plane)) * peak)
    for x in range(left, left + columns, LANES):
        bell = _bell(x, point.x, across, width)
        for row in range(rows):
            store(plane, (top + row, x), load(plane, (top + row, x)) + bell * line[0, row])


@bare_kernel
def draw(plane: np.ndarray, width: int, point: Any, sign: float, work: np.ndarray) -> None:
    """Add `sign` times a spot's expected image."""
    if point.presence > 1e-3:
        peak, down, across = _image(point, len(plane))
        peak *= sign * point.strength * point.presence
        add_bell(plane, width, point, (peak, down, across), work)


@bare_kernel
def redraw(
    residual: np.ndarray,
    width: int,
    old: np.ndarray,
    new: np.ndarray,
    rows: np.ndarray,
    work: np.ndarray,
) -> None:
    """Give back to the residual what `old[rows]` took, and take out `new[rows]`, if any."""
    for row in rows:
        plane = residual[old[row].frame]
        draw(plane, width, old[row], 1.0, work)
        if len(new):
            draw(plane, width, new[row], -1.0, work)


@bare_kernel
def _cut_out(
    plane: np.ndarray, width: int, drawn: Any, box: tuple[int, int, int, int], work: np.ndarray
) -> bool:
    """Copy a box of the residual with the spot `drawn` added back. Is any pixel missing?"""
    top, rows, left, columns = box
    patch, missing, line = work[_PATCH], work[_MISSING], work[_LINES]
    peak, down, across = _image(drawn, len(plane))
    peak *= drawn.strength * drawn.presence if drawn.presence > 1e-3 else 0.0
    for row in range(0, rows, LANES):
        store(line, (0, row), _bell(top + row, drawn.y, down, len(plane)) * peak)
    holes = lanes.full(0)
    for column in range(0, columns, LANES):
        bell = _bell(left + column, drawn.x, across, width)
        for row in range(rows):
            value = load(plane, (top + row, left + column)) + bell * line[0, row]
            hole = lanes.if_below(value, np.inf, 0, 1)
            store(patch, (row, column), lanes.if_below(value, np.inf, value, 0))
            store(missing, (row, column), hole)
            holes += hole
    return total(holes) > 0


@bare_kernel
def _contract(
    image: np.ndarray, nodes: int, rows: int, columns: int, work: np.ndarray, out: np.ndarray
) -> None:
    """Correlate an image with the spot at every node, one axis at a time."""
    multiply(work[_DOWN], image, work[_PARTIAL], nodes, rows, columns)
    multiply(work[_PARTIAL], work[_ACROSS], out, nodes, columns, LANES)


@bare_kernel
def score_grid(
    plane: np.ndarray,
    width: int,
    drawn: Any,
    point: Any,
    work: np.ndarray,
    score: np.ndarray,
    norm: np.ndarray,
) -> None:
    """For a spot of strength one at each node of `point`'s grid, find its product with the data
    (`score`) and with itself over the pixels that exist (`norm`)."""
    nodes = LANES if len(plane) > 1 else 1
    square, unit = float(point.width) ** 2, 1 / math.sqrt(_ROOT_PI * point.width)
    reach = 6 * point.spacing + 3.2 * point.width + 0.5
    top, rows = _span(point.grid_y, reach, len(plane))
    left, columns = _span(point.grid_x, reach, width)
    holes = _cut_out(plane, width, drawn, (top, rows, left, columns), work)

    down, across = work[_DOWN], work[_ACROSS]
    node_x = (ramp() - (LANES - 1) / 2) * point.spacing
    norm_x = lanes.full(0)
    for column in range(columns):
        offset = node_x + (point.grid_x - left - column)
        bell = lanes.exp(offset * offset * (-0.5 / square)) * unit
        store(across, (column, 0), bell)
        norm_x += bell * bell
    for node in range(nodes):
        y = point.grid_y + (node - (nodes - 1) / 2) * point.spacing
        norm_y = lanes.full(0)
        for row in range(0, rows, LANES):
            bell = _bell(top + row, y, square, top + rows) * (unit if nodes > 1 else 1.0)
            store(down, (node, row), bell)
            norm_y += bell * bell
        store(norm, (node, 0), norm_x * total(norm_y))

    if holes:
        _subtract_holes(nodes, rows, columns, work, score, norm)
    else:
        _contract(work[_PATCH], nodes, rows, columns, work, score)


@bare_kernel
def _subtract_holes(
    nodes: int, rows: int, columns: int, work: np.ndarray, score: np.ndarray, norm: np.ndarray
) -> None:
    """Score as usual, then take the missing pixels' share out of `norm`."""
    down, across, lost = work[_DOWN], work[_ACROSS], work[_PATCH]
    _contract(work[_PATCH], nodes, rows, columns, work, score)
    for column in range(columns):
        store(across, (column, 0), load(across, (column, 0)) * load(across, (column, 0)))
    for node in range(nodes):
        for row in range(0, rows, LANES):
            store(down, (node, row), load(down, (node, row)) * load(down, (node, row)))
    _contract(work[_MISSING], nodes, rows, columns, work, lost)
    for node in range(nodes):
        store(norm, (node, 0), lanes.maximum(load(norm, (node, 0)) - load(lost, (node, 0)), 0))


@bare_kernel
def inspect(plane: np.ndarray, width: int, drawn: Any, point: Any, work: np.ndarray) -> None:
    """Record what the pixels around a located spot say about its width and about the noise.

    The width moves by one Newton step. The misfit weighs pixels as the position does, so photon
    noise and a spot that is not Gaussian both widen the error bars.
    """
    flat = len(plane) == 1
    peak, down, across = _image(point, len(plane))
    top, rows = _span(point.y, 4 * math.sqrt(down), len(plane))
    left, columns = _span(point.x, 4 * math.sqrt(across), width)
    _cut_out(plane, width, drawn, (top, rows, left, columns), work)
    patch, missing, line = work[_PATCH], work[_MISSING], work[_LINES]
    share_y, share_x = point.width**2 / down, point.width**2 / across
    for row in range(0, rows, LANES):
        offset = ramp() + (top + row - point.y)
        store(line, (0, row), _bell(top + row, point.y, down, len(plane)) * peak)
        store(line, (1, row), offset * offset * (share_y / down) + (0.0 if flat else 0.5 - share_y))

    slope = curvature = misfit = weights = lanes.full(0)
    least = (0.5 - share_x) + (0.0 if flat else 0.5 - share_y)
    for column in range(0, columns, LANES):
        offset = ramp() + (left + column - point.x)
        bell = _bell(left + column, point.x, across, width)
        widening_x = offset * offset * (share_x / across) + (0.5 - share_x)
        for row in range(rows):
            image = bell * line[0, row] * (1 - load(missing, (row, column)))
            rest = load(patch, (row, column)) - image * point.strength
            widening = widening_x + line[1, row]
            change = image * widening
            weight = image * image * (widening - least)
            slope += change * rest
            curvature += change * change
            misfit += weight * rest * rest
            weights += weight
    # A blurred image loses length as the spot narrows, though the spot itself does not.
    overlap = math.sqrt(share_x * (1.0 if flat else share_y))
    lost = 0.5 * overlap * ((1 - share_x) + (0.0 if flat else 1 - share_y))
    information = total(curvature) + 1e-6
    point.seen_width = math.log(point.width) + (total(slope) / point.strength + lost) / information
    point.width_weight = point.presence * information * (point.strength / point.noise) ** 2
    point.misfit = total(misfit) / (total(weights) + 1e-9)
