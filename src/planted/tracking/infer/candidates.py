"""All that might be a sighting: the fitted spots, and cells of the score map.

Spots too faint to fit are found by cutting the score map along its valleys. Each cell offers the
likelihood ratio of a spot anywhere in it, with the mean and the variance of that place. Cells do
not overlap, so one spot cannot feed two tracks.
"""

import math

import numpy as np

from planted.core.jit import bare_kernel
from planted.core.threads import slices, thread_map
from planted.tracking import rows as records
from planted.tracking.infer.detect import SURE
from planted.tracking.infer.scores import Optics, find_peaks
from planted.tracking.model.amplitude import Amplitudes

_FINEST = 0.002
"""In widths: how far errors of the profile and the background move even the brightest spot."""


def offered(
    fitted: np.ndarray, scores: np.ndarray, optics: Optics, law: Amplitudes, least: float
) -> np.ndarray:
    """The candidates, each with its evidence under this law of amplitudes.

    Cells must score `least`, and are offered only as far down as the law makes them worth it.
    """
    spots, one = records.join([fitted]), optics.main
    spots["seen_var"] += (_FINEST * one.spot.width) ** 2
    spots["origin"] = np.arange(len(spots))
    gains = (spots["score"] / spots["amplitude"]).clip(1e-6)
    spread = np.log(2 * np.pi * spots["seen_var"][:, -one.spot.axes :]).sum(axis=1) / 2
    spots["evidence"] = law.evidence(spots["score"], gains, one.skew) + spread
    least = max(least, law.quantile(0.1) * one.typical - 2.2, law.quantile(0.5) * one.typical / 2.5)
    if least >= SURE:
        return spots
    cells = _cells(scores, optics, law, least)
    return records.join([spots, records.select(cells, cells["evidence"] > 0)])


def _cells(scores: np.ndarray, optics: Optics, law: Amplitudes, least: float) -> np.ndarray:
    """The cells of (T, H, W) scores that peak above `least`."""
    one = optics.main
    slopes = law.quantile(0.2) * one.typical, law.quantile(0.8) * one.typical
    reach = math.ceil(2 * one.spot.width)

    def some_frames(part: slice) -> np.ndarray:
        sites, found = np.empty((scores[0].size // 4 + 4, 3)), []
        inside = np.empty((2 * reach + 1,) * 2, np.bool_)
        for frame in range(part.start, part.stop):
            cells = records.blank(find_peaks(scores[frame], least, sites, 0))
            cells["frame"] = frame
            _integrate(scores[frame], one.scale, sites, slopes, inside, cells)
            found.append(cells)
        return records.join(found)

    cells = records.join(
        thread_map(some_frames, slices(len(scores), None if scores.shape[1] > 1 else 1))
    )
    gains = optics.gain_at(cells)
    cells["evidence"] += law.evidence(cells["score"], gains, one.skew)
    cells["light"], cells["light_var"] = cells["light"] / gains, gains**-2
    cells["amplitude"] = cells["light"]
    return cells


@bare_kernel
def _integrate(
    plane: np.ndarray,
    scale: np.ndarray,
    sites: np.ndarray,
    slopes: tuple[float, float],
    inside: np.ndarray,
    cells: np.ndarray,
) -> None:
    reach = len(inside) // 2
    for index in range(len(cells)):
        cell, y, x, peak = cells[index], int(sites[index, 0]), int(sites[index, 1]), sites[index, 2]
        slope = min(max(peak, slopes[0]), slopes[1])
        mass = sum_y = sum_x = sum_yy = sum_xx = light = 0.0
        # Outwards from the peak, a pixel belongs if it lies below one that does.
        for k in range(2 * reach + 1 if len(plane) > 1 else 1):
            dy = (k + 1) // 2 * (1 - 2 * (k % 2))
            for m in range(2 * reach + 1):
                dx = (m + 1) // 2 * (1 - 2 * (m % 2))
                inside[reach + dy, reach + dx] = False
                if not (0 <= y + dy < len(plane) and 0 <= x + dx < plane.shape[1]):
                    continue
                in_y = dy - ((dy > 0) - (dy < 0)) * (2 * abs(dy) > abs(dx))
                in_x = dx - ((dx > 0) - (dx < 0)) * (2 * abs(dx) > abs(dy))
                value = plane[y + dy, x + dx]
                if (k or m) and not (
                    inside[reach + in_y, reach + in_x]
                    and peak - 6 / slope < value <= plane[y + in_y, x + in_x]
                    and scale[y + dy, x + dx] > 0
                ):
                    continue
                inside[reach + dy, reach + dx] = True
                weight = math.exp(slope * (value - peak))
                mass, light = mass + weight, light + weight * value
                sum_y, sum_yy = sum_y + weight * dy, sum_yy + weight * dy * dy
                sum_x, sum_xx = sum_x + weight * dx, sum_xx + weight * dx * dx
        sum_y, sum_x = sum_y / mass, sum_x / mass
        cell.centre[0] = cell.seen[0] = y + sum_y
        cell.centre[1] = cell.seen[1] = x + sum_x
        cell.seen_var[0] = max(sum_yy / mass - sum_y**2, 0.07)
        cell.seen_var[1] = max(sum_xx / mass - sum_x**2, 0.07)
        cell.score, cell.light, cell.evidence = peak, light / mass, math.log(mass)
