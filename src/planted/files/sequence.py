"""A folder or glob of pictures as one stack, in natural order: 2 comes before 10.

Microscopes write channels, planes and positions into the names (``cell_t03_c2.tif``). These
become axes, since reading such a folder in order would interleave them.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from planted.core.errors import PlantedError, reading
from planted.core.threads import thread_map
from planted.files.formats import FRAME_FILES, open_file
from planted.files.stack import Stack

_LABELS = {"P": "position|pos|xy|s", "Z": "z", "C": "channel|ch|c|w"}


def open_sequence(candidates: Iterable[Path]) -> Stack:
    """Read the first picture's header, and arrange the others by their names."""
    paths, notes = _frame_files(candidates)
    places = [_place(path) for path in paths]
    if len({place[-1] for place in places}) > len(paths) / 2:  # Names without a common pattern.
        places = [(*place[:-1], "") for place in places]
    keys = [(position, depth, (name, channel)) for position, depth, channel, name in places]
    levels = [sorted(set(values)) for values in zip(*keys, strict=True)]
    groups: dict[tuple[object, ...], list[Path]] = {key: [] for key in itertools.product(*levels)}
    for key, path in zip(keys, paths, strict=True):
        groups[key].append(path)
    if len(groups) == len(paths) == max(map(len, levels)) > 7 and len(levels[1]) == 1:
        groups, levels = {(): paths}, [[0], [0], [("", 0)]]  # A mere counter, as in s001.png.
    if len(set(map(len, groups.values()))) > 1:
        few, many = (pick(filter(None, groups.values()), key=len) for pick in (min, max))
        raise PlantedError(
            f"holds unequal series of pictures, such as {many[0].name} and {few[-1].name}. "
            'Choose one with a pattern such as "folder/name_*.tif".'
        )
    ordered = [path for group in groups.values() for path in group]
    first = _open_frame(ordered[0])

    def read_one(path: Path, out: np.ndarray) -> None:
        frame = _open_frame(path)
        if (frame.plane, frame.dtype) != (first.plane, first.dtype):
            raise PlantedError(
                f"{path.name} is {frame.plane} {frame.dtype}, but {ordered[0].name} is "
                f"{first.plane} {first.dtype}. Remove the pictures that do not belong."
            )
        with reading(path, "a picture"):
            out[...] = frame.read(np.zeros(1, int))[0]

    def read(positions: np.ndarray) -> np.ndarray:
        out = np.empty((len(positions), *first.plane), first.dtype.newbyteorder("="))
        thread_map(lambda i: read_one(ordered[positions[i]], out[i]), range(len(out)))
        return out

    times = len(ordered) // len(groups)
    return Stack(
        "PZCT",
        (*map(len, levels), times),
        first.plane,
        first.dtype,
        read,
        pixel_size=first.pixel_size,
        frame_interval=first.frame_interval,
        channels=tuple(f"{name}{'' if n < 0 else f' {n}'}" for name, n in levels[2]),
        still=True,
        notes=(*notes, *_gaps(ordered[:times])),
    )


def open_listed(paths: list[Path]) -> Stack:
    """The same for pictures named one by one, each of which must exist."""
    if missing := [path for path in paths if not path.is_file()]:
        raise PlantedError(f"{missing[0]} is no file. Check the name.")
    return open_sequence(paths)


def are_frames(paths: list[Path]) -> bool:
    """Whether these files are single pictures, and so the frames of one movie."""
    if not all(path.suffix.lower() in FRAME_FILES for path in paths):
        return False
    try:
        for path in paths[0], paths[-1]:
            _open_frame(path)
    except PlantedError:
        return False
    return not open_file(paths[0]).spectrogram


def _frame_files(candidates: Iterable[Path]) -> tuple[list[Path], list[str]]:
    """The pictures of the commonest type, less any lone one that is named unlike the rest."""
    pictures = [
        path
        for path in candidates
        if path.suffix.lower() in FRAME_FILES and not path.name.startswith(".") and path.is_file()
    ]
    if not pictures:
        raise PlantedError("holds or matches no pictures. Check the name, or give one movie file.")
    pictures.sort(key=_natural)
    suffix = Counter(path.suffix.lower() for path in pictures).most_common(1)[0][0]
    paths = [path for path in pictures if path.suffix.lower() == suffix]
    patterns = Counter(map(_pattern, paths))
    if max(patterns.values()) > len(paths) / 2:
        paths = [path for path in paths if patterns[_pattern(path)] > 1] or paths
    strays = sorted(set(pictures) - set(paths))
    note = (
        f"Left out {len(strays)} picture(s) unlike the rest, such as {(strays or paths)[0].name}."
    )
    return paths, [note] if strays else []


def _natural(path: Path) -> list[str | int]:
    pieces = re.split(r"(\d+)", str(path).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "#", path.stem.casefold())


def _place(path: Path) -> tuple[int, int, int, str]:
    """The position, plane and channel in a name (-1 where it has none), and its pattern."""
    position, depth, channel = (
        int(found[1])
        if (found := re.search(rf"(?<![a-z])(?:{words})(\d+)", path.stem, re.I))
        else -1
        for words in _LABELS.values()
    )
    return position, depth, channel, _pattern(path)


def _open_frame(path: Path) -> Stack:
    with reading(path, "a picture"):
        try:
            frame = open_file(path)
        except PlantedError as error:
            raise PlantedError(f"{path.name} {error}") from error
    if len(frame.plane) == 1:  # A 2-D array, which by itself would be a kymograph.
        lines, read = frame.sizes[-1], frame.read
        plane = (lines, *frame.plane)
        return Stack("", (), plane, frame.dtype, lambda _: read(np.arange(lines))[None])
    if math.prod(frame.sizes) > 1:
        raise PlantedError(f"{path.name} is a stack by itself. Give such files one at a time.")
    return frame


def _gaps(paths: list[Path]) -> list[str]:
    """A note if a frame counter skips a number."""
    counters = [re.findall(r"\d+", path.stem) for path in paths]
    for column in zip(*counters, strict=False):
        steps = np.diff(np.array(column, float))
        if len(steps) > 2 and np.median(steps) == 1 == steps.min() < steps.max():
            after = paths[int(np.argmax(steps > 1))].name
            return [f"The numbering skips after {after}; the frames were read as evenly spaced."]
    return []
