"""`track`: from frames to a table of particles."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from planted.core.errors import PlantedError, check_count, check_positive
from planted.core.randomness import Seed, generator
from planted.files.movie import Movie
from planted.tracking import inputs
from planted.tracking import points as records
from planted.tracking.block import Block
from planted.tracking.inputs import Region, View
from planted.tracking.preview import preview
from planted.tracking.result import Tracks
from planted.tracking.stretches import track_stretches
from planted.tracking.tables import add_units, strongest, tabulate


def track(
    frames: ArrayLike | Movie,
    *,
    psf: float | None = None,
    step: float | None = None,
    particles: int | None = None,
    polarity: Literal["bright", "dark"] | None = None,
    amplitude: float | None = None,
    noise: float | None = None,
    background: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    region: Region | None = None,
    spectrogram: bool | None = None,
    time_axis: int | None = None,
    pixel_size: float | None = None,
    frame_interval: float | None = None,
    rng: Seed = None,
) -> Tracks:
    """Follow every particle in a movie or kymograph. Whatever is left out is learned.

    Parameters
    ----------
    frames : (T, H, W) or (T, L)
        An array, or what `planted.read_movie` returns. NaN pixels are missing data.
    psf : float, optional
        The spot's Gaussian sd, in pixels.
    step : float, optional
        The sd of one frame's random move along one axis, in pixels.
    particles : int, optional
        Keep at most this many tracks, those with the most evidence.
    polarity : {"bright", "dark"}, optional
        Whether spots are brighter or darker than the background.
    amplitude : float, optional
        How far every spot's peak is from the background, in the data's units.
    noise : float, optional
        The noise sd of one pixel, in the data's units.
    background : float or (H, W), optional
        The level without particles.
    mask : (H, W), optional
        Nonzero where to track; other pixels are missing data.
    region : (top, bottom, left, right), optional
        Track only in these rows and columns, as in a slice. Positions stay the whole frame's.
    spectrogram : bool, optional
        The data is power against time and frequency, so each channel has its own floor and noise.
    time_axis : int, optional
        The axis along which time runs. By default the first.
    pixel_size : float, optional
        In µm. By default the file's.
    frame_interval : float, optional
        In seconds. By default the file's.
    rng : int, optional
        The seed of the path samples.

    Returns
    -------
    Tracks

    Examples
    --------
    >>> import planted
    >>> scene = planted.tracking.simulate(snr=1, particles=3, size=48, transient=0, rng=1)
    >>> planted.track(scene.frames).summary["particles"]
    3
    """
    settings = {name: value for name, value in locals().items() if name != "frames"}
    settings |= {name: "an image" for name in ("background", "mask") if np.ndim(settings[name])}
    check_count("particles", particles)
    check_positive("pixel_size", pixel_size)
    check_positive("frame_interval", frame_interval)
    movie = frames if isinstance(frames, Movie) else Movie(frames)  # type: ignore[arg-type]
    view = inputs.view_of(movie.frames, time_axis, region)
    if spectrogram := movie.spectrogram if spectrogram is None else spectrogram:
        view, polarity = inputs.as_spectrogram(view), polarity or "bright"
    given = inputs.check_settings(
        view,
        psf=psf,
        step=step,
        polarity=polarity,
        amplitude=amplitude,
        noise=noise,
        background=background,
        mask=mask,
    )
    blocks = track_stretches(view, given, generator(rng))
    summary = _about_the_movie(blocks, view) | {"spectrogram": spectrogram, "notes": movie.notes}
    summary["pixel_size"] = pixel_size or movie.pixel_size
    summary["frame_interval"] = frame_interval or movie.frame_interval
    points = records.join([block.points for block in blocks])
    del blocks
    points = records.arrange(points)  # A step of its own, so that only two copies ever exist.
    points = strongest(points, particles)
    tables, found = tabulate(points, view, given)
    if len(view.source.shape) == 2 and time_axis is None and not spectrogram:
        _refuse_a_still(tables["per_particle"])
    summary = found | summary
    add_units(tables, summary)
    pictures, numbers, binning = preview(view)
    return Tracks(
        summary=summary,
        settings=settings,
        preview=pictures,
        preview_frames=numbers,
        preview_place=[view.rows.start, view.columns.start, binning],
        **tables,
    )


def _refuse_a_still(each: pd.DataFrame | None) -> None:
    """Read as a kymograph, one frame's round spots are lines hardly longer than they are wide."""
    if (
        each is not None
        and np.median((each["last_frame"] - each["first_frame"]) / each["width"]) < 7
    ):
        raise PlantedError(
            "This looks like a single frame of round spots, and tracking needs a movie. "
            "If it is a kymograph of brief events, pass --time-axis 0 (time_axis=0)."
        )


def _about_the_movie(blocks: list[Block], view: View) -> dict[str, Any]:
    main = max(blocks, key=lambda block: len(block.points))
    found = len(main.points) > 0
    return main.notes | {
        "polarity": ("bright" if main.learned.sign > 0 else "dark") if found else None,
        "noise": np.median([block.noise for block in blocks]),
        "flashes": sum(block.notes.get("flashes", 0) for block in blocks),
        "shape": view.source.shape,
    }
