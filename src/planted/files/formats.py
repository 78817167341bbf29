"""Open one file as a `Stack`: by its first bytes where they tell, else by its extension."""

import math
import threading
from pathlib import Path
from typing import Any

import numpy as np

from planted.core.errors import PlantedError, import_extra
from planted.files.stack import Stack, check_shape, microns, raw_reader, seconds, truncated

PICTURES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".pgm", ".ppm", ".jp2"}
FRAME_FILES = PICTURES | {".tif", ".tiff", ".fits", ".fit", ".fts", ".npy"}
_VIDEOS = {".mp4", ".m4v", ".avi", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"}


def open_file(path: Path) -> Stack:
    """Read a file's header."""
    with path.open("rb") as file:
        start = file.read(8)
    suffix = path.suffix.lower()
    if not start:
        raise PlantedError("is empty. Copy or save it again.")
    if start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        from planted.files.tiff import open_tiff

        return open_tiff(path)
    if start.startswith(b"SIMPLE") or path.name.lower().endswith((".fits.gz", ".fit.gz")):
        from planted.files.fits_cube import open_fits

        return open_fits(path)
    if start.startswith(b"\x93NUMPY"):
        return _open_npy(path)
    if suffix in _VIDEOS:
        from planted.files.video import open_video

        return open_video(path)
    if suffix == ".nd2":
        return _open_nd2(path)
    if suffix in PICTURES:
        return _open_picture(path)
    raise PlantedError(
        "is not a TIFF, ND2, FITS, .npy, video or picture file. Check it, or export it as TIFF."
    )


def _open_npy(path: Path) -> Stack:
    array = np.load(path, mmap_mode="r")  # Only for its header: no page is touched.
    if not 2 <= array.ndim <= 5:
        raise PlantedError(f"has shape {array.shape}. Save (time, y, x), or (time, x).")
    colour = array.ndim > 2 and array.shape[-1] in (1, 3, 4)
    depth = 1 if array.ndim == 2 else array.ndim - 2 - colour
    sizes, plane = array.shape[:depth], array.shape[depth:]
    check_shape(sizes, plane)

    def read_scattered(positions: np.ndarray) -> np.ndarray:
        """Every plane of a Fortran-ordered file is spread over all of it."""
        out = np.empty((len(positions), *plane), array.dtype)
        places = np.unravel_index(positions, sizes) if sizes else (None,)
        columns = max(1, 2**25 * plane[-1] // array.nbytes)
        for start in range(0, plane[-1], columns):
            part = (..., slice(start, start + columns))
            out[part] = np.load(path, mmap_mode="r")[part][places]
        return out

    read = raw_reader(path, array.offset, math.prod(sizes), plane, array.dtype)
    read = read if array.flags.c_contiguous else read_scattered
    return Stack("Q" * depth, sizes, plane, array.dtype, read, still=depth > 0)


def _open_picture(path: Path) -> Stack:
    import imageio.v3 as imageio

    with imageio.imopen(path, "r", plugin="pillow") as file:
        first = file.properties(index=0)
        check_shape((), first.shape)
        pictures = file.read(index=...)  # type: ignore[arg-type]
    return Stack("T", pictures.shape[:1], pictures.shape[1:], pictures.dtype, pictures.__getitem__)


def _open_nd2(path: Path) -> Stack:
    with import_extra("nd2", "video").ND2File(path.resolve()) as file:
        return _describe_nd2(file)


def _describe_nd2(file: Any) -> Stack:
    lock = threading.Lock()
    sizes = dict(file.sizes)
    plane = tuple(sizes.pop(label) for label in "YXS" if label in sizes)
    channels = sizes.pop("C", 1)
    notes: tuple[str, ...] = ()
    # The library would give black frames for the rest of a run that was stopped early.
    if (taken := file.attributes.sequenceCount) < (planned := math.prod(sizes.values())):
        if next(iter(sizes)) != "T":
            raise truncated(f"{taken:,} of its {planned:,} images are there")
        notes = (f"The recording stopped after {taken:,} of {planned:,} images.",)
        sizes["T"] = sizes["T"] * taken // planned

    def read(positions: np.ndarray) -> np.ndarray:
        out = np.empty((len(positions), *plane), file.dtype)
        # The library maps the file, and closing it lets go of the pages.
        with lock, file:
            for target, position in zip(out, positions.tolist(), strict=True):
                frame, channel = divmod(position, channels)
                target[...] = file.read_frame(frame).reshape(channels, *plane)[channel]
        return out

    described = file.metadata.channels or []
    volume = described[0].volume if described else None
    calibrated = volume is not None and all(volume.axesCalibrated[:2])
    width, height = volume.axesCalibration[:2] if volume and calibrated else (None, None)
    return Stack(
        "".join(sizes) + "C",
        (*sizes.values(), channels),
        plane,
        file.dtype,
        read,
        notes=notes,
        pixel_size=(microns(height, "um"), microns(width, "um")),
        frame_interval=_nd2_interval(file, sizes),
        channels=tuple(item.channel.name for item in described),
        still=True,
    )


def _nd2_interval(file: Any, sizes: dict[str, int]) -> float | None:
    """From the time stamps, since the period in the header is only what was asked for."""
    if sizes.get("T", 1) < 2 or file.is_legacy:
        return None
    stride = math.prod(list(sizes.values())[list(sizes).index("T") + 1 :])
    first, last = (
        file.frame_metadata(time * stride).channels[0].time.relativeTimeMs
        for time in (0, sizes["T"] - 1)
    )
    return seconds((last - first) / (sizes["T"] - 1), "ms")
