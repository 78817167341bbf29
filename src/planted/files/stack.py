"""What every movie format is reduced to: numbered planes, labelled axes and units."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from planted.core.errors import PlantedError
from planted.files.frames import Reader, read_raw

MAX_PLANE_PIXELS = 2**28
MAX_PLANES = 10**8

_MICRONS = {
    **dict.fromkeys(["um", "µm", "μm", "\\u00b5m", "micron", "micrometer", "micrometre"], 1.0),
    **{"nm": 1e-3, "nanometer": 1e-3, "mm": 1e3, "millimeter": 1e3, "cm": 1e4, "m": 1e6},
    **{"meter": 1e6, "inch": 25400.0, "in": 25400.0, "å": 1e-4, "pm": 1e-6},
}
_SECONDS = {
    **dict.fromkeys(["s", "sec", "second"], 1.0),
    **dict.fromkeys(["ms", "msec", "millisecond"], 1e-3),
    **dict.fromkeys(["us", "µs", "μs", "\\u00b5s", "usec"], 1e-6),
    **{"ns": 1e-9, "min": 60.0, "minute": 60.0, "h": 3600.0, "hr": 3600.0, "hour": 3600.0},
    **{"d": 86400.0, "day": 86400.0},
}


@dataclass(frozen=True)
class Stack:
    """An opened file, of which only the header has been read.

    Attributes
    ----------
    axes, sizes
        The axes over which planes are numbered, slowest first: T (time), Z (depth), C (channel),
        P (stage position) or Q (unnamed).
    plane
        The shape of one plane: (H, W), (H, W, samples) for colour, or (L,) for a line.
    pixel_size
        Height and width, in µm.
    still
        Whether a lone plane is known to be a picture, and so no kymograph.
    time_axis
        Where the header puts time, counted from the last axis (-1), if not first.
    """

    axes: str
    sizes: tuple[int, ...]
    plane: tuple[int, ...]
    dtype: np.dtype
    read: Reader
    pixel_size: tuple[float | None, float | None] = (None, None)
    frame_interval: float | None = None
    channels: tuple[str, ...] = ()
    still: bool = False
    spectrogram: bool = False
    time_axis: int | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_shape(self.sizes, self.plane)
        if self.dtype.kind not in "biuf":
            raise PlantedError(f"holds {self.dtype} values. Save it as real numbers.")


def check_shape(sizes: tuple[int, ...], plane: tuple[int, ...]) -> None:
    """Refuse a shape that is empty or past the limits, before anything is allocated."""
    shape = " x ".join(map(str, (*sizes, *plane)))
    if min(*sizes, *plane, 1) < 1:
        raise PlantedError(f"holds no pixels (its shape is {shape}). Check that it is whole.")
    if math.prod(plane[:2]) > MAX_PLANE_PIXELS or math.prod((*sizes, *plane[2:])) > MAX_PLANES:
        raise PlantedError(
            f"claims a shape of {shape}, past the limits of {MAX_PLANE_PIXELS:,} pixels a frame "
            f"and {MAX_PLANES:,} frames. Check that it is whole, or crop it."
        )


def truncated(detail: str) -> PlantedError:
    """The error for a file that ends before its header says it should."""
    return PlantedError(f"is cut short ({detail}). Copy or save it again.")


def check_length(path: Path, needed: int) -> None:
    """Refuse a file of fewer than `needed` bytes."""
    if (size := path.stat().st_size) < needed:
        raise truncated(f"its header claims {needed:,} bytes and it has {size:,}")


def raw_reader(
    path: Path, offset: int, count: int, plane: tuple[int, ...], dtype: np.dtype
) -> Reader:
    """A reader of `count` uncompressed planes that lie one after another."""
    check_length(path, offset + count * math.prod(plane) * dtype.itemsize)
    path = path.resolve()

    def read(positions: np.ndarray) -> np.ndarray:
        with path.open("rb") as file:
            return read_raw(file, offset, plane, dtype, positions)

    return read


def microns(value: object, unit: object) -> float | None:
    """A length in µm, or None if the number or the unit is of no use."""
    return _converted(value, unit, _MICRONS)


def seconds(value: object, unit: object) -> float | None:
    """A duration in seconds, or None if the number or the unit is of no use."""
    return _converted(value, unit, _SECONDS)


def _converted(value: object, unit: object, factors: dict[str, float]) -> float | None:
    name = str(unit).strip().lower()
    factor = factors.get(name) or factors.get(name.removesuffix("s"))
    if factor is None or not isinstance(value, int | float) or not 0 < value < math.inf:
        return None
    return value * factor
