"""The matched filter: how strongly each pixel of a frame suggests a spot, in units of the noise."""

import copy
import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import fft

from planted.core import lanes
from planted.core.jit import bare_kernel
from planted.core.lanes import LANES, load, store
from planted.tracking.filters import Blur, LocalMean
from planted.tracking.model.camera import Camera
from planted.tracking.model.spot import RADII, Bank, Spot

_KEPT = 0.99
"""The share of a spot's sum of squares that the separable terms of its filter hold."""


class Filter:
    """Scores frames for one kind of spot.

    Attributes
    ----------
    gain : (H, padded)
        The score of a spot of amplitude one at each pixel.
    typical : float
        Its median.
    """

    def __init__(self, spot: Spot, camera: Camera) -> None:
        self.spot, self.present = spot, camera.present
        image = spot.image
        # The rim of a profile adds more time than signal.
        tails = np.cumsum((image**2).sum(axis=0)) / (image**2).sum()
        rim = min(int(np.sum(tails < 2e-4)), image.shape[1] // 2 - 1)
        image = image[rim * (len(image) > 1) :, rim:][
            : -rim * (len(image) > 1) or None, : -rim or None
        ]
        down, sizes, across = np.linalg.svd(image / np.linalg.norm(image))
        rank = 1 + int(np.sum(np.cumsum(sizes**2) < _KEPT))
        signs = np.sign(down[len(down) // 2, :rank] + 1e-30)
        self.terms = [(sizes[k] * across[k] * signs[k], down[:, k] * signs[k]) for k in range(rank)]
        self.skew = (
            camera.skew * spot.sign * float(np.sum(np.abs(image) ** 3) / np.sum(image**2) ** 1.5)
        )
        self._prepare(self.present)
        squares = [(np.square(image).sum(axis=axis) / np.sum(image**2)) for axis in (0, 1)]
        cover = Blur(self.present.shape, *squares).each(self.present)
        noise = np.ones_like(cover)
        noise[:, : camera.width] = camera.noise * spot.noise
        usable = (cover > 0.2) & (np.arange(cover.shape[1]) < camera.width)
        self.scale = usable / (np.sqrt(np.maximum(cover, 0.2)) * noise)
        self.gain = np.float32(self.response[0]) * cover * self.scale
        some = self.gain[::3, ::3]
        self.typical = float(np.median(some[some > 0])) if some.any() else 1.0

    def _prepare(self, present: np.ndarray) -> None:
        self.blurs = [Blur(present.shape, *term) for term in self.terms]
        self.haze = LocalMean(present, self.spot.haze) if self.spot.haze else None
        self.spare = np.empty((2, *present.shape), np.float32)

    def twin(self) -> "Filter":
        """The same filter with scratch space of its own, for another thread."""
        other = copy.copy(self)
        other._prepare(self.present)
        return other

    @functools.cached_property
    def response(self) -> tuple[float, np.ndarray, float]:
        """What a spot becomes in the filtered frame: its peak, its profile and that one's reach."""
        image, reach = self.spot.image, 1.3 * self.spot.reach + 0.7 * self.spot.haze
        side = fft.next_fast_len(int(2 * reach + 2 * self.spot.haze) + 4, True)
        shape = side if len(image) > 1 else 1, side
        taps = np.sum([np.outer(down, across) for across, down in self.terms], axis=0)
        spectrum = 1.0
        for part in image, taps:
            padded = np.pad(
                part, [(0, size - own) for size, own in zip(shape, part.shape, strict=True)]
            )
            spectrum = (
                spectrum
                * fft.rfft2(np.roll(padded, [-(own // 2) for own in part.shape], (0, 1))).real
            )
        if self.spot.haze:
            squares = fft.fftfreq(shape[0])[:, None] ** 2 + fft.rfftfreq(side) ** 2
            spectrum = spectrum * -np.expm1(-2 * (np.pi * self.spot.haze) ** 2 * squares)
        line = fft.irfft(np.mean(spectrum, axis=0), 8 * side) * 8
        curve = np.interp(8 * reach * RADII, np.arange(len(line)), line / line[0])
        return line[0], (curve * (RADII < 1)).astype(np.float32), reach

    def correlate(self, plane: np.ndarray, out: np.ndarray) -> None:
        """Filter a plane, in the residual's own units."""
        if self.haze:
            self.haze(plane, self.spare[0])
            plane = np.subtract(plane, self.spare[0], out=self.spare[0])
        self.blurs[0](plane, out)
        for blur in self.blurs[1:]:
            blur(plane, self.spare[1])
            out += self.spare[1]

    def __call__(self, plane: np.ndarray, out: np.ndarray) -> None:
        self.correlate(plane, out)
        out *= self.scale

    def each(self, planes: np.ndarray) -> np.ndarray:
        """The scores of a stack of planes."""
        out = np.empty_like(planes)
        for plane, target in zip(planes, out, strict=True):
            self(plane, target)
        return out


@dataclass(frozen=True, eq=False)
class Optics:
    """The kinds of spot in a movie, the commonest first, each with its filter."""

    filters: list[Filter]
    shot: float = 0.0

    @staticmethod
    def of(spots: list[Spot], camera: Camera, shot: float = 0.0) -> "Optics":
        return Optics([Filter(spot, camera) for spot in spots], shot)

    @property
    def spots(self) -> list[Spot]:
        return [one.spot for one in self.filters]

    @property
    def main(self) -> Filter:
        """The kind that is also sought where no single frame shows it."""
        return self.filters[0]

    @property
    def plain(self) -> bool:
        """Whether the frames hold only spots and white noise, so that every peak is a spot."""
        return all(spot.noise < 1.15 and not spot.haze for spot in self.spots)

    @functools.cached_property
    def bank(self) -> Bank:
        return Bank.of(self.spots, self.shot)

    @functools.cached_property
    def gains(self) -> np.ndarray:
        return np.array([one.gain for one in self.filters])

    def gain_at(self, rows: np.ndarray) -> np.ndarray:
        """The score that each row's spot would have with an amplitude of one."""
        return self.gains[(rows["kind"], *pixels_of(rows["centre"], self.gains.shape[1:]))] + 1e-9


def pixels_of(places: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """The nearest pixel to each (y, x)."""
    return tuple(np.clip(np.rint(places).astype(int), 0, np.array(shape) - 1).T)


@bare_kernel
def find_peaks(plane: np.ndarray, least: float, sites: np.ndarray, count: int) -> int:
    """Add the local maxima above `least` to the first `count` rows of y, x and height."""
    height, width = plane.shape
    for y in range(height):
        for left in range(0, width, LANES):
            start = min(left, width - LANES)
            if width >= LANES and lanes.largest(load(plane, (y, start))) <= least:
                continue
            for x in range(left, min(left + LANES, width)):
                value = plane[y, x]
                if value > least and count < len(sites) and _is_peak(plane, y, x):
                    sites[count, 0], sites[count, 1], sites[count, 2] = y, x, value
                    count += 1
    return count


@bare_kernel
def _is_peak(plane: np.ndarray, y: int, x: int) -> bool:
    value, left, right = plane[y, x], max(x - 1, 0), min(x + 1, plane.shape[1] - 1)
    if plane[y, left] > value or plane[y, right] > value:
        return False
    for row in max(y - 1, 0), min(y + 1, len(plane) - 1):
        if plane[row, left] > value or plane[row, x] > value or plane[row, right] > value:
            return False
    return True


@bare_kernel
def local_excess(plane: np.ndarray, scale: np.ndarray, y: float, x: float, width: float) -> float:
    """The variance of the scores around a place, less twice its error, or else one.

    Only the negative scores count, since spots that are not yet found push the other way.
    """
    reach = max(4.5 * width, 11.0) * (1 if len(plane) > 1 else 3)
    stride = max(int(width), 1)
    squares, count = 0.0, 1e-9
    for row in range(max(int(y - reach), 0), min(int(y + reach) + 1, len(plane)), stride):
        for column in range(
            max(int(x - reach), 0), min(int(x + reach) + 1, plane.shape[1]), stride
        ):
            squares += min(plane[row, column], 0) ** 2
            count += scale[row, column] > 0
    samples = count * (stride / (2.5 * width)) ** (2 if len(plane) > 1 else 1)
    return max(2 * squares / count - 2 * math.sqrt(5 / samples), 1.0)


@bare_kernel
def divide_by_root(plane: np.ndarray, excess: np.ndarray) -> None:
    """Even out scores whose variance is one plus this excess, and clear the excess."""
    for y in range(len(plane)):
        for left in range(0, plane.shape[1], LANES):
            if lanes.largest(load(excess, (y, left))) > 0:
                for x in range(left, left + LANES):
                    plane[y, x] /= np.sqrt(np.float32(1) + excess[y, x])
                store(excess, (y, left), lanes.full(0))
