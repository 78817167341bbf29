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
from planted.files.formats import FRAME_FILES, PICTURES, format_of, open_file
from planted.files.stack import Choices, check_choice, choose

MOST_VALUES = 2**26
"""An image of 8192 x 8192."""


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
    source: str | PathLike[str],
    *,
    channel: int | None = None,
    position: int | None = None,
    variable: str | None = None,
) -> Measurements:
    """Read an array of one to three dimensions.

    Parameters
    ----------
    source : path
        NetCDF, or a file that `read_movie` takes. From FITS come the first image, its header and
        any error plane. Pixels that are masked, without weight or fully transparent are gaps.
    channel : int, optional
        The colour or channel to take. By default, colour is averaged into grey.
    position : int, optional
        The stage position or series, from 0, of a file that has several.
    variable : str, optional
        The variable of a NetCDF file, the data set of HDF5 or Zarr, or the extension of FITS.
        By default, the one with the most dimensions, or the first in FITS.
    """
    from planted.files import geotiff, netcdf

    path = Path(source)
    choices = {"channel": channel, "position": position, "dataset": variable, "flag": "variable"}
    with reading(source, "an image", naming=True):
        kind = format_of(path)
        if path.is_file():
            with path.open("rb") as file:
                if netcdf.is_netcdf(path, file.read(8)):
                    return netcdf.read_netcdf(path, variable)
        if kind == "fits":
            return _read_fits(path, choices)
        if kind == "npy":
            array = np.load(path, mmap_mode="r")
            _check_size(array.shape)
            return Measurements(_floats(array), origin={"format": "npy"})
        if kind is not None:
            image = _read_planes(path, choices)
            return (
                geotiff.georeferenced(path, image)
                if kind == "tiff" and path.suffix != ".ome"
                else image
            )
        if path.suffix.lower() in FRAME_FILES:
            raise PlantedError(f"does not start as a {path.suffix} file does. Save it again.")
        raise NotAnImage("is no kind of image that is known. Use read_series for tables.")


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MOST_VALUES:
        raise PlantedError(f"has shape {shape}, past the limit of {MOST_VALUES:,} values. Crop it.")
    if not math.prod(shape) or sum(length > 1 for length in shape) > 3:
        raise PlantedError(f"has shape {shape}. Save a series, an image or a volume.")


def _floats(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise PlantedError(f"holds {array.dtype} values. Save it as real numbers.")
    return np.atleast_1d(np.array(array, float).squeeze())


def _read_fits(path: Path, choices: Choices) -> Measurements:
    from planted.files import fits_cube

    with warnings.catch_warnings(action="ignore"), fits_cube.open_units(path) as file:
        images = fits_cube.science_images(file, choices, least=1)
        if not images:
            raise NotAnImage("holds no image. Use read_series for a light curve.")
        image = images[0]
        _check_size(image.shape)
        values, noise, notes = _floats(image.data), None, []
        if count := np.count_nonzero(gaps := np.squeeze(fits_cube.gaps(file, image))):
            values[gaps] = np.nan
            notes.append(f"{count:,} pixel(s) that are masked or have no weight count as gaps.")
        if found := fits_cube.noise_of(file, image):
            noise = _floats(found[0])
            notes.append(f"The noise is from the {found[1]} plane.")
        if (total := sum(unit.is_image and bool(unit.shape) for unit in file)) > 1 + len(notes):
            notes.append(
                f"Read {image.name or 'the first'} of {total} images; --variable picks another."
            )
        image.verify("silentfix+ignore")
        origin = {"format": "fits", "header": image.header.tostring(), "shape": list(image.shape)}
        origin["unit"] = str(image.header.get("BUNIT", "")).strip()
    return Measurements(values, noise, origin=origin, notes=tuple(notes))


def _read_planes(path: Path, choices: Choices) -> Measurements:
    from planted.files.colour import to_grey
    from planted.files.frames import LazyFrames

    stack = open_file(path, choices)
    numbers, notes = np.arange(math.prod(stack.sizes)).reshape(stack.sizes), list(stack.notes)
    for axis, label in reversed(list(enumerate(stack.axes))):
        if option := {"C": "channel", "P": "position"}.get(label):
            names = (
                stack.channels if label == "C" and len(stack.channels) == stack.sizes[axis] else ()
            )
            chosen = choose(choices, option, names or range(stack.sizes[axis]), f"{option}s")
            numbers = np.asarray(numbers.take(chosen, axis))
    check_choice("position", choices.get("position"), 1)
    _check_size((*numbers.shape, *stack.plane[:2]))
    channel = choices.get("channel")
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
