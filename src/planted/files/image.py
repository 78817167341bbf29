"""Read an image or a volume from FITS, TIFF, a picture or ``.npy``, with its units."""

import math
import warnings
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError, reading
from planted.files.formats import PICTURES, open_file

MOST_VALUES = 2**26
"""An image of 8192 x 8192."""
_ERROR_PLANES = {"ERR": 1.0, "ERROR": 1.0, "SIGMA": 1.0, "UNCERT": 1.0, "VAR": 0.5, "IVAR": -0.5}


@dataclass(frozen=True, eq=False)
class Measurements:
    """What a file holds. NumPy takes it for its `values`.

    Attributes
    ----------
    values : array
        Floats, with NaN in gaps.
    noise : array or None
        The file's own error bars.
    coordinates : DataFrame or None
        A row for each value, unless they lie on a grid.
    origin : dict
        The ``format``, and whichever of ``unit``, ``name``, FITS ``header`` and ``pixel_size`` (µm)
        the file gives.
    notes : tuple of str
        What the reader chose or left out.
    covariates : DataFrame or None
        A row for each value, of numbers or labels that may explain it.
    """

    values: np.ndarray
    noise: np.ndarray | None = None
    coordinates: pd.DataFrame | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    covariates: pd.DataFrame | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values."""
        return self.values.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]


class NotAnImage(PlantedError):
    """The file may still hold a series."""


def read_image(
    source: str | PathLike[str], *, channel: int | None = None, variable: str | None = None
) -> Measurements:
    """Read an array of one to three dimensions.

    Parameters
    ----------
    source : path
        FITS, TIFF, PNG or another picture, or ``.npy``. From FITS come the first image, its header
        and any error plane. Fully transparent pixels are gaps.
    channel : int, optional
        The colour or channel to take. By default, colour is averaged into grey.
    variable : str, optional
        The variable of a NetCDF file. By default, the one with the most dimensions.
    """
    from planted.files import geotiff, netcdf

    path = Path(source)
    with reading(source, "an image"):
        with path.open("rb") as file:
            start = file.read(8)
        try:
            if netcdf.is_netcdf(path, start):
                return netcdf.read_netcdf(path, variable)
            if is_fits(path, start):
                return _read_fits(path)
            if start.startswith(b"\x93NUMPY"):
                array = np.load(path, mmap_mode="r")
                _check_size(array.shape)
                return Measurements(_floats(array), origin={"format": "npy"})
            if start[:3] in (b"II*", b"II+", b"MM\0"):
                return geotiff.georeferenced(path, _read_planes(path, channel))
            if path.suffix.lower() in PICTURES | {".tif", ".tiff"}:
                return _read_planes(path, channel)
            if path.suffix.lower() in (".fits", ".fit", ".fts", ".npy"):
                raise PlantedError(f"does not start as a {path.suffix} file does. Save it again.")
            raise NotAnImage(
                "is not a FITS, TIFF, picture or .npy file. Use read_series for tables."
            )
        except PlantedError as error:
            raise type(error)(f"{source}: {error}") from error


def is_fits(path: Path, start: bytes) -> bool:
    """Whether a file that begins with these bytes is FITS, plain or compressed."""
    return start.startswith(b"SIMPLE ") or path.name.lower().endswith((".fits.gz", ".fit.gz"))


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MOST_VALUES:
        raise PlantedError(f"has shape {shape}, past the limit of {MOST_VALUES:,} values. Crop it.")
    if not math.prod(shape) or sum(length > 1 for length in shape) > 3:
        raise PlantedError(f"has shape {shape}. Save a series, an image or a volume.")


def _floats(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise PlantedError(f"holds {array.dtype} values. Save it as real numbers.")
    return np.atleast_1d(np.array(array, float).squeeze())


def _read_fits(path: Path) -> Measurements:
    from astropy.io import fits

    # Astropy warns of odd cards, which do not matter, and of a short file, which then fails.
    with warnings.catch_warnings(action="ignore"), fits.open(path, memmap=False) as file:
        images = [unit for unit in file if unit.is_image and unit.shape]
        timed = any(
            "TIME" in map(str.upper, unit.columns.names)
            for unit in file
            if hasattr(unit, "columns") and not unit.is_image
        )
        images = [unit for unit in images if not (timed and unit.name == "APERTURE")]
        if not images:
            raise NotAnImage("holds no image. Use read_series for a light curve.")
        image = next((unit for unit in images if unit.name == "SCI"), images[0])
        _check_size(image.shape)
        values, noise, notes = _floats(image.data), None, []
        for other in images:
            if other is not image and other.name in _ERROR_PLANES and other.shape == image.shape:
                kind = {"VarianceUncertainty": 0.5, "InverseVariance": -0.5}.get(
                    other.header.get("UTYPE")
                )
                noise = _floats(other.data) ** (kind or _ERROR_PLANES[other.name])
                noise[~(noise > 0)] = np.nan
                notes.append(f"The noise is from the {other.name} plane.")
                break
        if len(images) > 1 + (noise is not None):
            notes.append(
                f"Read {image.name or 'the first'} of the {len(images)} images in the file."
            )
        image.verify("silentfix+ignore")
        origin = {"format": "fits", "header": image.header.tostring(), "shape": list(image.shape)}
        origin["unit"] = str(image.header.get("BUNIT", "")).strip()
    return Measurements(values, noise, origin=origin, notes=tuple(notes))


def _read_planes(path: Path, channel: int | None) -> Measurements:
    from planted.files.colour import to_grey
    from planted.files.frames import LazyFrames

    stack = open_file(path)
    _check_size((*stack.sizes, *stack.plane[:2]))
    numbers, notes = np.arange(math.prod(stack.sizes)).reshape(stack.sizes), list(stack.notes)
    if "C" in stack.axes and (count := stack.sizes[stack.axes.index("C")]) > 1:
        if channel is None or not 0 <= channel < count:
            raise PlantedError(
                f"has {count} channels. Choose with --channel, from 0 to {count - 1}."
            )
        numbers, channel = np.asarray(numbers.take(channel, stack.axes.index("C"))), None
    planes = stack.read(numbers.ravel())
    if len(stack.plane) == 3:
        grey = to_grey(LazyFrames(planes.shape, planes.dtype, planes.__getitem__), channel, notes)
        clear = planes[..., -1] == 0 if stack.plane[2] in (2, 4) else False
        planes = np.where(clear, np.nan, grey[:])
    elif channel:
        raise PlantedError("has only one channel. Leave out --channel.")
    origin: dict[str, Any] = {"format": "png", "bits": 8 * stack.dtype.itemsize}
    if path.suffix.lower() not in PICTURES:
        origin = {"format": "tiff", "pixel_size": list(stack.pixel_size)}
    values = _floats(planes.reshape(*numbers.shape, *stack.plane[:2]))
    return Measurements(values, origin=origin, notes=tuple(notes))
