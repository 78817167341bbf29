"""Candidates too faint to fit: the score map, cut along its valleys into cells.

Each cell offers the likelihood ratio of a spot anywhere in it, with the mean and the variance of
that place. Cells do not overlap, so one spot cannot feed two tracks.
"""

import math

import numpy as np

from planted.core.jit import bare_kernel
from planted.core.threads import slices, thread_map
from planted.tracking import rows as records
from planted.tracking.infer.scores import Optics, find_peaks
from planted.tracking.model.amplitude import Amplitudes


def find_cells(scores: np.ndarray, optics: Optics, law: Amplitudes, least: float) -> np.ndarray:
    """The cells of (T, H, W) scores that peak above `least`."""
    one = optics.main
    typical = float(np.median(one.gain[one.gain > 0]))
    slopes = law.quantile(0.2) * typical, law.quantile(0.8) * typical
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

    cells = records.join(thread_map(some_frames, slices(len(scores), None if scores.shape[1] > 1 else 1)))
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
