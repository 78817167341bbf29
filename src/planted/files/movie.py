"""Read a movie, kymograph or spectrogram from any format, as frames with time first."""

import dataclasses
import glob
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from planted.core.errors import PlantedError, reading
from planted.files import frames as lazy
from planted.files.colour import to_grey
from planted.files.formats import open_file
from planted.files.frames import LazyFrames
from planted.files.sequence import open_listed, open_sequence
from planted.files.stack import Stack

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
        In seconds.
    notes : tuple of str
        What was assumed in reading.
    spectrogram : bool
        Whether the header shows power against time and frequency.
    times : (T,) array or None
        Each frame's time, in seconds from the first frame.
    """

    frames: np.ndarray | LazyFrames = dataclasses.field(repr=False)
    pixel_size: float | None = None
    frame_interval: float | None = None
    notes: tuple[str, ...] = ()
    spectrogram: bool = False
    times: np.ndarray | None = dataclasses.field(default=None, repr=False)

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
) -> Movie:
    """Read a movie, a kymograph or a spectrogram.

    Parameters
    ----------
    source : path or list of paths
        TIFF, ND2, FITS, .npy, a video, one picture, or a folder, glob or list of pictures.
    plane : int, optional
        The Z plane, from 0, of a file that has both Z and time.
    channel : int, optional
        The channel, from 0, of a file that has several. Red, green and blue are 0, 1 and 2.
    position : int, optional
        The stage position, from 0, of a file that has several.
    time_axis : int, optional
        The axis along which time runs, as NumPy counts: 0 is down a picture and 1 is across it.
        By default the first, unless a FITS header names another.
    """
    listed: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if not listed or not all(isinstance(path, str | PathLike) for path in listed):
        raise PlantedError(
            f"A movie is read from paths, not from this {type(source).__name__}. Give a file, "
            'a folder or a pattern such as "folder/name_*.tif".'
        )
    name = listed[0] if len(listed) == 1 else f"{listed[0]} and {len(listed) - 1:,} more"
    choices = {"plane": plane, "channel": channel, "position": position}
    with _naming(name):
        stack = _open(fspath(name)) if len(listed) == 1 else open_listed(list(map(Path, listed)))
        notes = list(stack.notes)
        frames = _series(stack, choices, notes)
        if len(stack.plane) == 3:
            frames = to_grey(frames, choices.pop("channel", None), notes)
        for option, value in choices.items():
            _check_choice(option, value, 1)
        frames = _with_time_first(frames.map(_workable), stack, time_axis, notes)
    pixel_size = _pixel_size(stack, frames.ndim, time_axis, notes)

    def read(positions: np.ndarray) -> np.ndarray:
        with _naming(name):
            return np.ascontiguousarray(frames.read(positions))

    named = dataclasses.replace(frames, read=read)
    held = named[:] if named.nbytes <= lazy.IN_MEMORY_BYTES else named
    times = stack.frame_interval * np.arange(len(held)) if stack.frame_interval else None
    return Movie(held, pixel_size, stack.frame_interval, tuple(notes), stack.spectrogram, times)


@contextmanager
def _naming(source: str | PathLike[str]) -> Iterator[None]:
    with reading(source, "a movie"):
        try:
            yield
        except PlantedError as error:
            if str(error).startswith(str(Path(source).parent / Path(source).name)):
                raise
            raise PlantedError(f"{source}: {error}") from error


def _open(source: str) -> Stack:
    path = Path(source)
    if path.is_dir():
        return open_sequence(path.iterdir())
    if not path.exists() and glob.escape(source) != source:
        if path.parent.is_dir():  # Brackets in its name are then no part of the pattern.
            return open_sequence(path.parent.glob(path.name))
        return open_sequence(map(Path, glob.glob(source)))  # noqa: PTH207 (it may be absolute)
    return open_file(path)


def _series(stack: Stack, choices: dict[str, int | None], notes: list[str]) -> LazyFrames:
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
            _check_choice(option, chosen, size)
            first += chosen * math.prod(stack.sizes[axis + 1 :])
    count = 1 if time is None else stack.sizes[time]
    if missing:
        found, flags = (" and ".join(part) for part in zip(*missing, strict=True))
        beside = f" at each of {count} time points" if count > 1 else ""
        raise PlantedError(f"has {found}{beside}. Choose with {flags}.")
    stride = 0 if time is None else math.prod(stack.sizes[time + 1 :])
    dtype = stack.dtype.newbyteorder("=")
    return LazyFrames((count, *stack.plane), dtype, lambda at: stack.read(first + stride * at))


def _time_among(stack: Stack, choices: dict[str, int | None], notes: list[str]) -> int | None:
    """The axis to read as time. Programs often store time under another name."""
    for label in "TQZC":
        for axis, size in enumerate(stack.sizes):
            if stack.axes[axis] != label or size == 1:
                continue
            if label == "Z" and choices["plane"] is not None:
                continue
            if label == "C" and (size <= _MOST_CHANNELS or choices["channel"] is not None):
                continue
            if label in "ZC":
                notes.append(f"{'Z' if label == 'Z' else 'The channel axis'} was read as time.")
            return axis
    return None


def _check_choice(option: str, value: int | None, size: int) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and 0 <= value < size):
        allowed = f"from 0 to {size - 1}" if size > 1 else f"left out, as there is one {option}"
        raise PlantedError(f"--{option} must be {allowed}, not {value!r}.")


def _workable(frames: np.ndarray) -> np.ndarray:
    """Native byte order, and a type that compiled code takes."""
    dtype = frames.dtype.newbyteorder("=")
    wider = {"?": np.uint8, "e": np.float32, "g": np.float64}
    return frames.astype(wider.get(dtype.char, dtype), copy=False)


def _with_time_first(
    frames: LazyFrames, stack: Stack, time_axis: int | None, notes: list[str]
) -> LazyFrames:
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
    if axis:
        frames = lazy.time_first(frames, axis)
    if frames.ndim == 3 and 1 in frames.shape[1:]:
        notes.append("Frames of one line were read as a kymograph.")
        length = math.prod(frames.shape[1:])
        return frames.map(lambda lines: lines.reshape(-1, length))
    return frames


def _pixel_size(stack: Stack, ndim: int, time_axis: int | None, notes: list[str]) -> float | None:
    height, width = stack.pixel_size
    if ndim == 2:
        return height if time_axis in (1, -1) else width
    if height and width and not math.isclose(height, width, rel_tol=0.01):
        notes.append(f"Pixels are not square ({width:.4g} by {height:.4g} µm), so no size is used.")
        return None
    return width
