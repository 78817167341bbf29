"""FITS cubes and spectrograms. FITS numbers its axes from the fastest, NumPy from the slowest."""

import math
import re
import threading
import warnings
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from planted.core.errors import PlantedError
from planted.files.frames import runs
from planted.files.stack import Stack, check_length, check_shape, seconds

_KINDS = {
    "T": r"\b(?:time|utc?|tai|tt|tdb|mjd|jd)\b|\|(?:m?s|sec|min)$",
    "Z": r"freq|hz\b|wave|\b(?:vrad|vopt|velo)",
    "C": r"stokes",
    "sky": r"^(?:ra-|dec-|glon|glat|elon|elat|hpln|hplt|solar)",
}


def open_fits(path: Path) -> Stack:
    """Read the header of the first image in a FITS file."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of odd cards, and of a length that is checked below.
        file = fits.open(path, memmap=False, lazy_load_hdus=False)
    images = [unit for unit in file if unit.is_image and len(unit.shape) >= 2]
    try:
        if not images:
            raise PlantedError("holds no image or cube. Check that it is the right file.")
        stack = _open(path, images)
    except BaseException:
        file.close()
        raise
    weakref.finalize(stack.read, file.close)
    return stack


def _open(path: Path, images: list[Any]) -> Stack:
    image = images[0]
    header, shape = image.header, image.shape
    depth = max(len(shape) - 2, 1)
    sizes, plane = shape[:depth], shape[depth:]
    check_shape(sizes, plane)
    if not isinstance(image, fits.CompImageHDU) and path.suffix.lower() != ".gz":
        check_length(path, image.fileinfo()["datLoc"] + image.size)
    numbers = range(len(shape), 0, -1)
    kinds = [_kind(header, number) for number in numbers]
    flat = math.prod(shape[:-2]) == 1
    if flat and "Z" in kinds[-2:] and "Q" in kinds[-2:]:
        kinds[-2:] = [kind.replace("Q", "T") for kind in kinds[-2:]]
    if flat and kinds[-2:] == ["sky", "sky"] and depth == len(shape) - 1:
        sizes, plane, depth = (), shape, 0
    time = max((axis for axis, kind in enumerate(kinds) if kind == "T"), default=None)
    lock = threading.Lock()

    def read(positions: np.ndarray) -> np.ndarray:
        with lock:
            if depth == 1:
                pieces = [image.section[at : at + s.stop - s.start] for s, at in runs(positions)]
                return np.concatenate(pieces)
            places = (np.unravel_index(position, sizes) for position in positions)
            return np.stack([image.section[(*map(int, place), ...)] for place in places])

    others = f"Read the first of {len(images)} images in the file."
    return Stack(
        "".join(kind if kind in "TZC" and len(shape) > 2 else "Q" for kind in kinds[:depth])
        if time is None or time < depth
        else "Q" * depth,
        sizes,
        plane,
        image.section[(0,) * (len(shape) - 1)].dtype,
        read,
        frame_interval=None if time is None else _interval(header, numbers[time]),
        still=(len(shape) > 2 and time is None) or kinds[-2:] == ["sky", "sky"],
        spectrogram=flat and sorted(kinds[-2:]) == ["T", "Z"],
        time_axis=time - len(shape) if time is not None and time >= depth else None,
        notes=(others,) if len(images) > 1 else (),
    )


def _kind(header: Any, number: int) -> str:
    text = f"{header.get(f'CTYPE{number}', '')}|{header.get(f'CUNIT{number}', '')}".lower()
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, text)), "Q")


def _interval(header: Any, number: int) -> float | None:
    step = header.get(f"CDELT{number}", header.get(f"CD{number}_{number}"))
    days = "jd" in str(header.get(f"CTYPE{number}")).lower()
    return seconds(
        step, header.get(f"CUNIT{number}") or header.get("TIMEUNIT", "d" if days else "s")
    )
