"""Frames that stay on disk until they are asked for.

Every request is read into a fresh array. A memory map would be simpler, but the pages it touches
stay resident, so a pass over a 4 GB movie would count as 4 GB of memory.
"""

import itertools
import math
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from planted.core.errors import PlantedError

IN_MEMORY_BYTES = 256 * 2**20
"""Larger movies are read on demand."""
_PIECE = 2**17
"""Values read at a time: few enough to have their bytes swapped within the cache."""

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


def read_raw(
    file: Any, offset: int, shape: tuple[int, ...], dtype: np.dtype, positions: np.ndarray
) -> np.ndarray:
    """Read entries of `shape` that lie one after another from `offset` in an open file."""
    out = np.empty((len(positions), *shape), dtype.newbyteorder("="))
    for place, start in runs(positions):
        file.seek(offset + start * out[0].nbytes)
        values = out[place].reshape(-1)
        for at in range(0, len(values), _PIECE):
            piece = values[at : at + _PIECE]
            if file.readinto(piece.view(np.uint8)) < piece.nbytes:
                raise EOFError("the file ends early")
            if not dtype.isnative:
                piece[:] = piece.view(dtype).astype(piece.dtype)
    return out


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
    lock = threading.Lock()

    def read(positions: np.ndarray) -> np.ndarray:
        with lock:
            return read_raw(file, 0, shape[1:], frames.dtype, positions)

    return LazyFrames(shape, frames.dtype, read)
