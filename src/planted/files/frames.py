"""Frames that stay on disk until they are asked for.

Every request is read into a fresh array. A file is mapped for one piece at a time: the pages that a
map touches stay resident, so a pass over a 4 GB movie would else count as 4 GB of memory.
"""

import functools
import itertools
import math
import tempfile
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from planted.core.errors import PlantedError

IN_MEMORY_BYTES = 256 * 2**20
"""Larger movies are read on demand."""
_PIECE_BYTES = 8 * 2**20

Reader = Callable[[np.ndarray], np.ndarray]
"""From positions along the first axis to a new array of those entries. Safe in threads."""


@dataclass(frozen=True)
class LazyFrames:
    """Indexed like an array; each index reads those frames from disk. Safe in threads."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Reader

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if first is Ellipsis:
            first, rest = slice(None), [Ellipsis, *rest]
        if isinstance(first, slice):
            wanted = np.arange(*first.indices(len(self)))
        else:
            wanted = np.arange(len(self))[first]
        frames = np.empty((0, *self.shape[1:]), self.dtype)
        if wanted.size:
            frames = self.read(wanted.reshape(-1))
        return frames[(slice(None) if wanted.ndim else 0, *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "LazyFrames":
        """These frames, with `change` applied to each batch as it is read."""
        probe = change(np.empty((0, *self.shape[1:]), self.dtype))
        shape = (len(self), *probe.shape[1:])
        return LazyFrames(shape, probe.dtype, lambda wanted: change(self.read(wanted)))


def runs(positions: np.ndarray) -> list[tuple[slice, int]]:
    """Cut positions into runs of consecutive ones: where each run goes, and where it starts."""
    edges = [0, *(np.flatnonzero(np.diff(positions) != 1) + 1).tolist(), len(positions)]
    return [(slice(a, b), int(positions[a])) for a, b in itertools.pairwise(edges)]


def array_reader(
    opened: Callable[[], Any], shape: tuple[int, ...], inner: Collection[int], dtype: np.dtype
) -> Reader:
    """A reader of the planes, which span the axes `inner`, of what is sliced like an array."""
    outer = [axis for axis in range(len(shape)) if axis not in inner]
    sizes, plane = [shape[axis] for axis in outer], [shape[axis] for axis in sorted(inner)]
    lock = threading.Lock()

    def read(positions: np.ndarray) -> np.ndarray:
        out = np.empty((len(positions), *plane), dtype.newbyteorder("="))
        if not outer:
            out[:] = opened()[...]
            return out
        places = np.column_stack(np.unravel_index(positions, sizes))
        steps = np.diff(places, axis=0)
        along = int(np.abs(steps).sum(0).argmax())
        begins = np.r_[True, (steps != (np.arange(len(outer)) == along)).any(1)]
        begins[:: max(_PIECE_BYTES // out[0].nbytes, 1)] = True
        for start, stop in itertools.pairwise([*np.flatnonzero(begins).tolist(), len(out)]):
            first = dict(zip(outer, places[start].tolist(), strict=True))
            index = [first.get(axis, slice(None)) for axis in range(len(shape))]
            index[outer[along]] = slice(first[outer[along]], first[outer[along]] + stop - start)
            with lock:
                piece = opened()[tuple(index)]
            out[start:stop] = np.moveaxis(piece, sum(axis < outer[along] for axis in inner), 0)
        return out

    return read


def time_first(frames: LazyFrames, axis: int) -> LazyFrames:
    """Bring `axis` to the front, through a temporary file if the frames do not fit in memory."""
    shape = (frames.shape[axis], *frames.shape[:axis], *frames.shape[axis + 1 :])
    if frames.nbytes <= IN_MEMORY_BYTES:
        return LazyFrames(shape, frames.dtype, np.moveaxis(frames[:], axis, 0).__getitem__)
    frame_bytes = frames.nbytes // shape[0]
    rows = max(1, IN_MEMORY_BYTES // 2 * len(frames) // frames.nbytes)
    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the frames do)
        for start in range(0, len(frames), rows):
            for time, strip in enumerate(np.moveaxis(frames[start : start + rows], axis, 0)):
                file.seek(time * frame_bytes + start * frame_bytes // len(frames))
                file.write(strip.tobytes())
        file.flush()
    except OSError as error:
        raise PlantedError(
            f"cannot be reordered in {tempfile.gettempdir()} ({error.strerror}). "
            "Make room there, or save it with time as the first axis."
        ) from error
    mapped = functools.partial(np.memmap, file, frames.dtype, "r", shape=shape)
    read = array_reader(mapped, shape, range(1, len(shape)), frames.dtype)
    return LazyFrames(shape, frames.dtype, read)
