"""The noise of an endless lattice, as a function of the sample, the time and the site.

A pixel is a hash of its address (SplitMix64's mixer) turned into a normal number (Box and Muller).
So no image is ever stored: the backward pass meets the same pixels as the forward pass, every
choice of parameters and lattice size sees the same noise, and threads cannot change a result.
A stream generator offers none of that, and its numbers cost more than all the rest of a step.
"""

import math

import numpy as np

from planted.core.jit import exact_kernel
from planted.core.randomness import Seed, generator
from planted.polymer.model import Walk

# Odd constants that spread the parts of an address over all 64 bits.
_SAMPLE = np.uint64(0xD1342543DE82EF95)
_TIME = np.uint64(0xC2B2AE3D27D4EB4F)
_AXES = np.array([0x9E3779B97F4A7C15, 0xDB4F0B9175AE2165, 0xBBE0563303A4615F], np.uint64)
_ORIGIN = np.uint64(0xA0F2EC75A1FE1575)

_f32 = np.float32
_ATANH = tuple(_f32(2 / n) for n in (9, 7, 5, 3, 1))
_SINE = tuple(_f32((-1) ** (n // 2) / math.factorial(n)) for n in (11, 9, 7, 5, 3, 1))
_ROOT_HALF = 0x3F3504F3  # The bits of √½.


def draw_seed(rng: Seed) -> np.uint64:
    """The one number that fixes all samples. Without `rng` it is the same on every run."""
    return generator(rng).integers(2**64, dtype=np.uint64)


def recorded(rng: Seed) -> int | None:
    """`rng` as a result's settings can hold it."""
    return int(rng) if isinstance(rng, int | np.integer) else None


def image(
    seed: np.uint64, sample: int, time: int, sites: np.ndarray, dimensions: int
) -> np.ndarray:
    """The standard normal noise of one image, with `sites` along each axis and x the last."""
    grid = np.array(np.meshgrid(*[sites] * dimensions, indexing="ij")[::-1])
    spare, pixels = np.empty((2, grid[0].size), np.float32)
    fill_noise(seed, sample, time, addresses(grid.reshape(dimensions, -1)), spare, pixels)
    return pixels.reshape(grid[0].shape).astype(float)


def true_path(walk: Walk, seed: np.uint64, sample: int) -> np.ndarray:
    """The teacher's sites, as (steps, dimensions) with x first."""
    path = np.empty((walk.steps, walk.dimensions), np.int64)
    fill_path(seed, sample, walk.teacher, path)
    return path


def addresses(sites: np.ndarray) -> np.ndarray:
    """The address of each of the (dimensions, N) integer `sites`."""
    return _ORIGIN + _AXES[: len(sites)] @ sites.astype(np.uint64)


@exact_kernel
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@exact_kernel
def _log(x: np.float32) -> np.float32:
    """A logarithm that vectorises: split off a power of two, then sum the series of atanh."""
    bits = _f32(x).view(np.int32)
    exponent = np.int32(bits - _ROOT_HALF) >> 23
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    ratio = (mantissa - _f32(1)) / (mantissa + _f32(1))
    series = _f32(0)
    for coefficient in _ATANH:
        series = series * (ratio * ratio) + coefficient
    return series * ratio + _f32(np.int32(exponent)) * _f32(math.log(2))


@exact_kernel
def _sine(angle: np.float32) -> np.float32:
    """For angles within a quarter turn of zero."""
    series = _f32(0)
    for coefficient in _SINE:
        series = series * (angle * angle) + coefficient
    return series * angle


@exact_kernel
def _frame_key(seed: np.uint64, sample: int, time: int) -> np.uint64:
    return _mix(_mix(seed + np.uint64(sample) * _SAMPLE) + np.uint64(time) * _TIME)


@exact_kernel
def fill_noise(
    seed: np.uint64, sample: int, time: int, address: np.ndarray, spare: np.ndarray, out: np.ndarray
) -> None:
    """Write one image's standard normal pixels to the float32 `out`, using its twin `spare`.

    Tails reach 7.5 sd. The loops are kept apart because one long loop runs three times slower:
    its 64-bit numbers halve the vector's length, and its chain of results stalls the processor.
    """
    key = _frame_key(seed, sample, time)
    for i in range(out.size):
        bits = _mix(key + address[i])
        out[i] = (_f32(np.int64(bits >> np.uint64(24))) + _f32(0.5)) * _f32(2.0**-40)
        spare[i] = _f32(np.int32(bits & np.uint64(2**24 - 1))) - _f32(2**23 - 0.5)
    for i in range(out.size):
        out[i] = _f32(-2) * _log(out[i])
    for i in range(out.size):
        out[i] = np.sqrt(out[i]) * _sine(spare[i] * _f32(math.pi * 2.0**-24))


@exact_kernel
def fill_path(seed: np.uint64, sample: int, moves: np.ndarray, out: np.ndarray) -> None:
    """Write the teacher's sites at steps 1, 2, ... to the (steps, dimensions) `out`."""
    for axis in range(out.shape[1]):
        key = _frame_key(seed, sample, -1 - axis)
        site = 0
        for time in range(len(out)):
            left = (_mix(key + np.uint64(time) * _TIME) >> np.uint64(11)) * 2.0**-53
            site -= moves.size // 2
            for move in range(moves.size - 1):
                left -= moves[move]
                site += left >= 0
            out[time, axis] = site
