"""`reconstruct`: check the input, choose the method for its kind, and assemble the result."""

import math
import numbers
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from planted.core.errors import PlantedError, check_count
from planted.core.randomness import Seed, generator
from planted.core.threads import one_blas_thread
from planted.fields import inputs
from planted.fields.estimate import Estimate, Problem
from planted.fields.result import Reconstruction
from planted.files.image import MOST_VALUES, Measurements

_FEWEST = 3


def reconstruct(
    data: ArrayLike | Measurements,
    *,
    coordinates: ArrayLike | None = None,
    at: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    psf: ArrayLike | None = None,
    response: Any = None,
    shape: tuple[int, ...] | None = None,
    nonlinearity: float | None = 0.0,
    model: Literal["linear", "lognormal"] | None = None,
    spectrum: Callable[[np.ndarray], np.ndarray] | None = None,
    outliers: bool = True,
    samples: int = 0,
    rng: Seed = None,
) -> Reconstruction:
    """Recover a field from noisy, gappy or blurred data, with an error bar at every point.

    The model is d = R(s + r s²) + n. The spectrum of s, its mean and the noise are learned.

    Parameters
    ----------
    data : array
        A series, an image or a volume; NaN marks gaps. What `read_image` or `read_series` returns
        brings its units, coordinates and error bars, and a pandas Series its index.
    coordinates : array, optional
        Where each value was taken: (n,) times or dates in any order, or (n, 2) or (n, 3) points.
    at : array, optional
        Where to predict, in the form of `coordinates`. By default, at the data.
    noise : float or array, optional
        The sd of the noise, for all values or for each.
    psf : float or array, optional
        The blur: a Gaussian's sd in pixels, or a kernel centred on the pixel ``shape // 2``.
    response : LinearOperator or matrix, optional
        Maps the flattened field, after any blur, to the flattened data.
    shape : tuple, optional
        The shape of the field behind a `response`, if it is not the data's.
    nonlinearity : float, optional
        r, in one over the data's unit. None learns it.
    model : {"linear", "lognormal"}, optional
        Insist on a stationary Gaussian field (linear), or on its exponential (lognormal). By
        default the data choose, and may also call for a roughness that varies from place to place.
    spectrum : callable, optional
        The known power of a gridded field against |k| in cycles per pixel; white noise has σ².
    outliers : bool
        Set aside and list single values that their neighbours contradict.
    samples : int
        How many fields to draw from the posterior.
    rng : int or Generator, optional
        The seed of the sampling. Left out, every run gives the same answer.

    Returns
    -------
    Reconstruction
        With the arrays ``mean`` and ``sd``; ``sd`` does not include the noise.

    Examples
    --------
    >>> from planted.fields import simulate
    >>> data, truth = simulate(shape=(64, 64), noise=0.3, rng=1)
    >>> result = reconstruct(data)
    >>> result.summary["found"], round(result.summary["noise"], 1)
    (True, 0.3)
    >>> bool(np.mean(abs(result.mean - truth) < 2 * result.sd) > 0.9)
    True
    """
    settings = {"noise": noise, "psf": psf, "response": response, "spectrum": spectrum}
    settings = {name: _setting(value) for name, value in settings.items()}
    settings |= {"nonlinearity": nonlinearity, "model": model, "outliers": outliers}
    settings |= {"samples": samples, "rng": _setting(rng)}
    _check_settings(nonlinearity, model, spectrum, samples)
    if isinstance(data, str | os.PathLike):
        raise PlantedError("data is a file's name. Pass read_image(name) or read_series(name).")
    source = data if isinstance(data, Measurements) else None
    if source is not None:
        data = source.values
        coordinates = source.coordinates if coordinates is None else coordinates
        noise = source.noise if noise is None else noise
    elif isinstance(data, pd.Series) and coordinates is None and data.index.dtype.kind in "fMm":
        coordinates = data.index

    values = inputs.real_array("data", data)
    if not 1 <= values.ndim <= 3:
        raise PlantedError(f"data have {values.ndim} dimensions. Give a series, image or volume.")
    sd = inputs.noise_map(noise, values)
    operator = None
    if response is not None:
        if coordinates is not None:
            raise PlantedError("A response acts on a grid. Leave out coordinates, or response.")
        operator, shape = inputs.operator(response, values, shape)
    elif shape is not None:
        raise PlantedError("shape describes the field behind a response. Give both, or neither.")
    shape = shape or values.shape
    problem = Problem(
        values=values,
        shape=shape,
        noise=sd,
        kernel=inputs.kernel(psf, shape),
        operator=operator,
        nonlinearity=nonlinearity,
        model=model,
        spectrum=spectrum,
        outliers=outliers,
        samples=samples,
    )
    if samples * math.prod(shape) > 4 * MOST_VALUES:
        raise PlantedError(f"{samples:,} samples of this size would not fit. Ask for fewer.")

    where = wanted = None
    if coordinates is None and (values.ndim > 1 or operator is not None):
        if at is not None:
            raise PlantedError("at is for series and scattered points. Index the result's mean.")
        estimate = _on_grid(problem, generator(rng))
    else:
        index = pd.DataFrame({"index": np.arange(len(values))})
        where = index if coordinates is None else _data_coordinates(coordinates, values)
        estimate, wanted = _at_points(problem, where, at, generator(rng))
    return Reconstruction.assemble(estimate, values, where, wanted, source, settings)


def _setting(value: Any) -> Any:
    return value if value is None or isinstance(value, numbers.Real) else "given"


def _check_settings(nonlinearity: Any, model: Any, spectrum: Any, samples: int) -> None:
    check_count("samples", samples, least=0)
    real = isinstance(nonlinearity, numbers.Real) and math.isfinite(nonlinearity)
    if nonlinearity is not None and not real:
        raise PlantedError(f"nonlinearity must be a number or None, not {nonlinearity!r}.")
    if model not in (None, "linear", "lognormal"):
        raise PlantedError(f'model must be "linear" or "lognormal", not {model!r}.')
    if model == "lognormal" and nonlinearity != 0:
        raise PlantedError("A log-normal model has no nonlinearity. Leave out one of the two.")
    if spectrum is not None and not callable(spectrum):
        raise PlantedError("spectrum must be a function of |k|, such as lambda k: k**-3.")


def _check_enough(values: np.ndarray) -> None:
    count = np.count_nonzero(np.isfinite(values))
    if count == 0:
        raise PlantedError("There are no data: every value is NaN or missing. Check the input.")
    if count < _FEWEST:
        raise PlantedError(f"Only {count} value(s) are not missing. At least {_FEWEST} are needed.")


def _data_coordinates(coordinates: Any, values: np.ndarray) -> pd.DataFrame:
    where, _ = inputs.coordinate_table("coordinates", coordinates)
    if values.shape != (len(where),):
        raise PlantedError(
            f"There are {len(where):,} coordinates for data of shape {values.shape}. "
            "Give flat data, and one row of coordinates for each value."
        )
    return where


def _on_grid(problem: Problem, rng: np.random.Generator) -> Estimate:
    from planted.fields.gridded import reconstruct_grid

    _check_enough(problem.values)
    with one_blas_thread():
        return reconstruct_grid(problem, rng)


def _at_points(
    problem: Problem, where: pd.DataFrame, at: Any, rng: np.random.Generator
) -> tuple[Estimate, pd.DataFrame]:
    """The estimate, and the coordinates at which it holds."""
    places = inputs.positions(where)
    placed = np.isfinite(places).all(axis=1)
    if not placed.all():
        problem = replace(problem, values=np.where(placed, problem.values, np.nan))
        places[~placed] = places[np.argmax(placed)]
    _check_enough(problem.values)
    wanted, shape, targets = where, problem.shape, None
    if at is not None:
        wanted, shape = inputs.coordinate_table("at", at)
        wanted = wanted[where.columns] if set(wanted) == set(where) else wanted
        targets = inputs.positions(wanted)
        dated = [[dtype.kind == "M" for dtype in table.dtypes] for table in (where, wanted)]
        if dated[0] != dated[1] or not np.isfinite(targets).all():
            raise PlantedError("at must be like the coordinates (axes, dates), and have no gaps.")
        wanted = wanted.set_axis(where.columns, axis="columns")

    if problem.needs_grid():
        _check_even(places, placed, at)
        return _on_grid(problem, rng), wanted
    if places.shape[1] == 1:
        from planted.fields.series import reconstruct_series

        times = None if targets is None else targets[:, 0]
        with one_blas_thread():
            estimate = reconstruct_series(problem, places[:, 0], times, rng)
    else:
        from planted.fields.scattered import reconstruct_scattered

        with one_blas_thread():
            estimate = reconstruct_scattered(problem, places, targets, rng)
    if at is None:
        estimate.mean[~placed] = estimate.sd[~placed] = estimate.samples[:, ~placed] = np.nan
    estimate.mean, estimate.sd = estimate.mean.reshape(shape), estimate.sd.reshape(shape)
    estimate.samples = estimate.samples.reshape(problem.samples, *shape)
    return estimate, wanted


def _check_even(places: np.ndarray, placed: np.ndarray, at: Any) -> None:
    steps = np.diff(places[:, 0])
    even = places.shape[1] == 1 and placed.all() and np.ptp(steps) < 0.11 * abs(np.median(steps))
    if at is not None or not even:
        raise PlantedError(
            "psf, nonlinearity, spectrum and a log-normal model need evenly spaced data in order, "
            "and no at. Put the data on a grid, with NaN in the gaps."
        )
