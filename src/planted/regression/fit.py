"""`regress`: standardise the table, pass messages, and return to the user's units."""

from typing import Any

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError
from planted.core.randomness import Seed, generator
from planted.regression import copies, inputs
from planted.regression.result import Regression
from planted.regression.strategy import infer
from planted.replica.channels import Abs, Channel, Linear, Probit, ReLU, check_channel
from planted.replica.priors import Prior, check_prior

MAX_SIDE = 20_000
"""Of the lesser of rows and columns."""


def regress(
    X: Any,
    y: Any,
    *,
    prior: Prior | None = None,
    channel: Channel | str | None = None,
    intercept: bool = True,
    rng: Seed = None,
) -> Regression:
    """Fit a sparse linear or logistic regression, with error bars and nothing to tune.

    Parameters
    ----------
    X : DataFrame or array, shape (rows, columns)
        In any units. A text column becomes one indicator for each level but the commonest.
    y : array, shape (rows,)
        Numbers, or two labels. Rows with an empty cell are left out; if that would be most of
        them, the empty cells of X are predicted from the rest of their rows.
    prior : planted.replica.Prior, optional
        The law of each coefficient, in your units. By default its sparsity and size are learned.
    channel : str or planted.replica.Channel, optional
        How y depends on the columns: linear, logistic or probit. By default it is logistic if y
        has two values, and otherwise linear with the noise learned.
    intercept : bool
        Fit a constant term.
    rng : int or Generator, optional
        Seeds the shuffles behind the p-value, and the sampler that nearly equal columns need.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(40, 60))
    >>> fit = regress(X, 5 + 2 * X[:, 3] + random.normal(0, 0.1, 40))
    >>> fit.table.query("inclusion > 0.9")[["feature", "mean"]].round(1)
      feature  mean
    3      x3   2.0
    """
    data, random = inputs.prepare(X, y, fewest_rows=3), generator(rng)
    if min(data.X.shape) > MAX_SIDE:
        raise PlantedError(f"X has over {MAX_SIDE:,} rows and columns both. Use fewer of either.")
    response, link, classes = _response(data.y, channel)
    design, centres, scales, varies = _standardize(data.X, intercept, common=prior is not None)
    if prior is not None:
        check_prior(prior)
    inference = infer(design, response, link, intercept, prior, random)
    state, p_value = inference.state, inference.p_value
    mean, variance, inclusion = np.zeros((3, len(varies)))
    mean[varies] = state.posterior.mean / scales
    variance[varies] = state.posterior.variance / scales**2
    inclusion[varies] = state.posterior.inclusion
    notes, names, groups = list(data.notes), data.columns["feature"].to_numpy(), []
    if not varies.all():
        notes.append(f"Constant, and so given no effect: {inputs.listed(names[~varies])}.")
    if inference.draws is not None:
        groups = copies.joint_effects(design, inference.draws, names[varies], scales)
    constant = state.intercept - centres @ mean
    fitted, linear = constant + data.X @ mean, link is None or isinstance(link, Linear)
    if linear:
        notes += _strays(response - fitted, data.index)
    summary = {
        "found": p_value <= 0.05,
        "p_value": p_value,
        "predicted_mse": variance.mean(),
        "intercept": constant,
        "noise": np.sqrt(state.rows.variance) if linear else None,
        "density": inclusion.mean(),
        "joint_effects": groups,
        "channel": type(link or Linear()).__name__.lower(),
        "classes": classes,
        "rows": len(design),
        "method": inference.method,
        "converged": state.converged,
        "iterations": state.iterations,
        "notes": notes,
    }
    table = {"mean": mean, "sd": np.sqrt(variance), "inclusion": inclusion}
    return Regression(
        table=pd.DataFrame({"feature": data.columns["feature"], **table}),
        summary=summary,
        settings={"prior": prior, "channel": channel, "intercept": intercept},
        columns=data.columns.assign(spread=data.X.std(axis=0)),
        observed=response,
        fitted=fitted,
    )


def _strays(residuals: np.ndarray, index: pd.Index) -> list[str]:
    """A note on a few rows that carry most of the misfit, as a slip or a code like 999 does."""
    misses = np.abs(residuals - np.median(residuals))
    far = np.flatnonzero(misses > 10 * np.quantile(misses, 0.8))
    if np.sum(misses[far] ** 2) <= np.sum(misses**2) / 2:
        return []
    return [
        f"Most of the noise comes from {inputs.counted(len(far), 'row')} far from the fit, which "
        f"can hide real effects. Check row {inputs.listed(index[far[np.argsort(-misses[far])]])}."
    ]


def _response(y: np.ndarray, channel: Any) -> tuple[np.ndarray, Channel | None, list[Any] | None]:
    """y as numbers, its channel (None for learned Gaussian noise) and its two classes, if any."""
    values = np.unique(y)
    if channel is None:
        channel = "logistic" if len(values) == 2 or y.dtype.kind == "U" else "linear"
    link = _named(channel) if isinstance(channel, str) else channel
    if link is not None:
        check_channel(link)
    if isinstance(link, Abs):
        raise PlantedError("regress cannot recover lost signs. Abs() serves the theory only.")
    if link is None or not link.labels:
        if y.dtype.kind == "U":
            raise PlantedError(f"y is text, which the channel {channel} cannot give. Leave it out.")
        if values[0] < 0 and (isinstance(link, ReLU) or hasattr(link, "rate")):
            raise PlantedError(f"y is negative in places, which {link} cannot give. Check both.")
        return y, link, None
    if len(values) != 2:
        raise PlantedError(
            f"y has {len(values):,} different labels. Give numbers or exactly two labels, "
            "such as one class against the rest."
        )
    classes = [int(x) if isinstance(x, float) and x.is_integer() else x for x in values.tolist()]
    labels = link.outcomes(np.zeros(1), np.ones(1))[0]
    return labels[(y == values[1]).astype(int)], link, classes


def _named(channel: str) -> Channel | None:
    if channel.lower() == "logistic":
        from planted.replica.likelihoods import Logistic

        return Logistic()
    if channel.lower() not in ("linear", "probit"):
        raise PlantedError(f"channel must be linear, logistic or probit, not {channel!r}.")
    return Probit() if channel.lower() == "probit" else None


def _standardize(X: np.ndarray, intercept: bool, common: bool) -> tuple[np.ndarray, ...]:
    """The columns that vary, centred, and of unit size unless they must keep a `common` unit."""
    centres = X.mean(axis=0) * intercept
    design = X - centres
    sizes = np.sqrt(np.einsum("ij,ij->j", design, design) / len(X))
    varies = sizes > 1e-13 * np.abs(centres) * np.sqrt(len(X))
    if not varies.any():
        raise PlantedError("Every column of X is constant, so there is nothing to fit. Check X.")
    if not varies.all():
        design, sizes = design[:, varies], sizes[varies]
    scales = np.ones_like(sizes) if common else sizes
    design /= scales
    return design, centres, scales, varies
