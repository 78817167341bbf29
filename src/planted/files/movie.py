"""Read a movie, kymograph or spectrogram from any format, as frames with time first."""

import dataclasses
import glob
import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from planted.core.errors import PlantedError, reading
from planted.files import frames as lazy
from planted.files.colour import to_grey
from planted.files.formats import is_zarr, open_file
from planted.files.frames import LazyFrames
from planted.files.names import matches
from planted.files.sequence import open_listed, open_sequence
from planted.files.stack import Choices, Stack, check_choice

_CHOICES = {
    "C": ("channel", "channels"),
    "Z": ("plane", "Z planes"),
    "P": ("position", "stage positions"),
    "Q": ("plane", "entries on an unnamed axis"),
}
_MOST_CHANNELS = 7


@dataclass(frozen=True, eq=False)
class Movie:
    """Frames, and what their file says about them.

    Attributes
    ----------
    frames : (T, H, W) or (T, L)
        An array or, above 256 MB, `LazyFrames` that are read from disk when indexed.
    pixel_size : float or None
        In µm.
    frame_interval : float or None
        The usual time between frames, in seconds.
    notes : tuple of str
        What was assumed in reading.
    spectrogram : bool
        Whether the header shows power against time and frequency.
    times : (T,) array or None
        Each frame's time, in seconds from the first frame.
    source : str or None
        The file's name, without its folder.
    """

    frames: np.ndarray | LazyFrames = dataclasses.field(repr=False)
    pixel_size: float | None = None
    frame_interval: float | None = None
    notes: tuple[str, ...] = ()
    spectrogram: bool = False
    times: np.ndarray | None = dataclasses.field(default=None, repr=False)
    source: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frames.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.frames, dtype, copy=copy)


def read_movie(
    source: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    plane: int | None = None,
    channel: int | None = None,
    position: int | None = None,
    time_axis: int | None = None,
    dataset: str | None = None,
) -> Movie:
    """Read a movie, a kymograph or a spectrogram.

    Parameters
    ----------
    source : path or list of paths
        TIFF, ND2, CZI, LIF, Zarr, HDF5, FITS, .npy, a video, one picture, or a folder, glob or list
        of pictures.
    plane : int, optional
        The Z plane, from 0, of a file that has both Z and time.
    channel : int, optional
        The channel, from 0, of a file that has several. Red, green and blue are 0, 1 and 2.
    position : int, optional
        The stage position or series, from 0, of a file or folder that has several.
    time_axis : int, optional
        The axis along which time runs, as NumPy counts: 0 is down a picture and 1 is across it.
        By default the first, unless a FITS header names another.
    dataset : str, optional
        The data set of an HDF5 or Zarr file, or the extension of a FITS file.
    """
    listed: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if not listed or not all(isinstance(path, str | PathLike) for path in listed):
        raise PlantedError(
            f"A movie is read from paths, not from this {type(source).__name__}. Give a file, "
            'a folder or a pattern such as "folder/name_*.tif".'
        )
    name = listed[0] if len(listed) == 1 else f"{listed[0]} and {len(listed) - 1:,} more"
    choices: Choices = {
        "plane": plane,
        "channel": channel,
        "position": position,
        "dataset": dataset,
    }
    with reading(name, "a movie", naming=True):
        stack = _open(fspath(name), choices) if len(listed) == 1 else open_listed(listed, choices)
        notes = list(stack.notes)
        numbers = _series(stack, choices, notes)
        shape, dtype = (len(numbers), *stack.plane), stack.dtype.newbyteorder("=")
        frames = LazyFrames(shape, dtype, lambda at: stack.read(numbers.start + numbers.step * at))
        if len(stack.plane) == 3:
            frames = to_grey(frames, choices.pop("channel", None), notes)
        for option, value in choices.items():
            check_choice(option, value, 1)
        frames, axis = _with_time_first(frames.map(_workable), stack, time_axis, notes)
        stamped = len(numbers) > 1 and not axis
        stamps = stack.stamps(np.array(numbers)) if stack.stamps and stamped else None
    times, interval = _timing(stamps, stack.frame_interval, len(frames), notes)
    pixel_size = _pixel_size(stack, frames.ndim, time_axis, notes)

    def read(positions: np.ndarray) -> np.ndarray:
        with reading(name, "a movie", naming=True):
            return np.ascontiguousarray(frames.read(positions))

    named = dataclasses.replace(frames, read=read)
    held = named[:] if named.nbytes <= lazy.IN_MEMORY_BYTES else named
    return Movie(
        held, pixel_size, interval, tuple(notes), stack.spectrogram, times, Path(name).name
    )


def _open(source: str, choices: Choices) -> Stack:
    path = Path(source)
    if path.is_dir() and not is_zarr(path):
        return open_sequence(path.iterdir(), choices)
    if not path.exists() and glob.escape(source) != source:
        found = matches(path)
        return open_file(found[0], choices) if len(found) == 1 else open_sequence(found, choices)
    return open_file(path, choices)


def _series(stack: Stack, choices: Choices, notes: list[str]) -> range:
    """The planes along time, at the chosen place on each other axis. Uses up those `choices`."""
    time = _time_among(stack, choices, notes)
    first, missing = 0, []
    for axis, (label, size) in enumerate(zip(stack.axes, stack.sizes, strict=True)):
        if axis == time or size == 1:
            continue
        option, what = _CHOICES.get(label, _CHOICES["Q"])
        if label == "Q" and choices.get("plane") is None and choices.get("channel") is not None:
            option = "channel"
        chosen = choices.pop(option, None)
        if chosen is None:
            names = f" ({', '.join(stack.channels)})" if label == "C" and stack.channels else ""
            missing.append((f"{size} {what}{names}", f"--{option} 0 to {size - 1}"))
        else:
            check_choice(option, chosen, size)
            first += chosen * math.prod(stack.sizes[axis + 1 :])
    count = 1 if time is None else stack.sizes[time]
    if missing:
        found, flags = (" and ".join(part) for part in zip(*missing, strict=True))
        beside = f" at each of {count} time points" if count > 1 else ""
        raise PlantedError(f"has {found}{beside}. Choose with {flags}.")
    stride = 1 if time is None else math.prod(stack.sizes[time + 1 :])
    return range(first, first + count * stride, stride)


def _timing(
    stamps: np.ndarray | None, stated: float | None, count: int, notes: list[str]
) -> tuple[np.ndarray | None, float | None]:
    """Each frame's time, and the usual interval. A stated one is often only what was asked for."""
    steps = np.zeros(1) if stamps is None else np.diff(stamps)
    if stamps is None or not (np.all(steps >= 0) and 0 < steps.sum() < np.inf):
        if np.any(steps < 0):
            notes.append("The time stamps are out of order, and were not used.")
        return (stated * np.arange(count) if stated else None), stated
    if not steps.all():  # The clock is coarser than the frames.
        return np.linspace(0, steps.sum(), count), float(steps.mean())
    # A mean evens out stamps that were rounded; it must leave out pauses and dropped frames.
    usual = np.abs(steps / np.quantile(steps, 0.5, method="lower") - 1) < 0.5
    interval = float(f"{steps[usual].mean():.9g}")
    if not usual.all():
        notes.append(
            f"Frames are unevenly spaced: usually {interval:.4g} s apart, but from "
            f"{steps.min():.4g} to {steps.max():.4g} s."
        )
    return stamps - stamps[0], interval


def _time_among(stack: Stack, choices: Choices, notes: list[str]) -> int | None:
    """The axis to read as time. Programs often store time under another name."""
    for label in "TQZC":
        for axis, size in enumerate(stack.sizes):
            if stack.axes[axis] != label or size == 1:
                continue
            if label == "Z" and choices.get("plane") is not None:
                continue
            if label == "C" and (size <= _MOST_CHANNELS or choices.get("channel") is not None):
                continue
            if label in "ZC":
                notes.append(f"{'Z' if label == 'Z' else 'The channel axis'} was read as time.")
            return axis
    return None


def _workable(frames: np.ndarray) -> np.ndarray:
    """Native byte order, and a type that compiled code takes."""
    dtype = frames.dtype.newbyteorder("=")
    wider = {"?": np.uint8, "e": np.float32, "g": np.float64}
    return frames.astype(wider.get(dtype.char, dtype), copy=False)


def _with_time_first(
    frames: LazyFrames, stack: Stack, time_axis: int | None, notes: list[str]
) -> tuple[LazyFrames, int]:
    """The frames, and the axis that time was on."""
    if len(frames) == 1:
        if frames.ndim == 2 or (stack.still and time_axis is None):
            raise PlantedError(
                "is a single frame, and tracking needs a movie. Give a stack or a folder of "
                "frames or, if it is a kymograph, --time-axis 0."
            )
        picture = frames[0]
        frames = LazyFrames(picture.shape, picture.dtype, picture.__getitem__)
    axis = (stack.time_axis or 0) if time_axis is None else time_axis
    if not isinstance(axis, int | np.integer) or not -frames.ndim <= axis < frames.ndim:
        raise PlantedError(f"--time-axis must be from 0 to {frames.ndim - 1}, not {axis!r}.")
    axis = int(axis) % frames.ndim
    if frames.ndim == 2 and not stack.spectrogram:
        notes.append(
            f"One image was read as a kymograph, with time running {('down', 'across')[axis]}."
        )
    if time_axis is None and stack.time_axis is None and stack.axes == "Q" and frames.ndim == 3:
        count, height, width = frames.shape
        if 1 < width < min(count, height) / 4:
            notes.append(
                f"Read {count:,} frames of {height:,} x {width:,} pixels. If time is the last "
                "axis, give --time-axis 2."
            )
    if axis:
        frames = lazy.time_first(frames, axis)
    if frames.ndim == 3 and 1 in frames.shape[1:]:
        notes.append("Frames of one line were read as a kymograph.")
        length = math.prod(frames.shape[1:])
        return frames.map(lambda lines: lines.reshape(-1, length)), axis
    return frames, axis


def _pixel_size(stack: Stack, ndim: int, time_axis: int | None, notes: list[str]) -> float | None:
    height, width = stack.pixel_size
    if ndim == 2:
        return height if time_axis in (1, -1) else width
    if height and width and not math.isclose(height, width, rel_tol=0.01):
        notes.append(f"Pixels are not square ({width:.4g} by {height:.4g} µm), so no size is used.")
        return None
    return width
