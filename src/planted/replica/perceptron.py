"""Gardner's analysis of the perceptron: how much it can store, and how it learns when heated."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr

from planted.core.errors import PlantedError
from planted.replica.channels import Sign, layer_nodes, normal_nodes
from planted.replica.checks import number, numbers
from planted.replica.curves import Curve, curve
from planted.replica.iteration import fixed_point
from planted.replica.priors import Binary


class Capacity(float):
    """Patterns for each weight, as a number with the saddle point attached.

    Attributes
    ----------
    overlap, conjugate_overlap : float
        q between two solutions at capacity, and its conjugate.
    stable : bool
        If false, replica symmetry is broken and the number is only an upper bound.
    """

    overlap: float = 1.0
    conjugate_overlap: float = np.inf
    stable: bool = True

    def __repr__(self) -> str:
        return f"{float(self)}" + ("" if self.stable else " (replica symmetry is unstable)")


def capacity(margin: float = 0.0, weights: str = "spherical") -> Capacity:
    """The most random labels, for each weight, that a perceptron can store with this `margin`.

    `weights` is "spherical" (real, with |w|² = N) or "binary" (±1).

    Examples
    --------
    >>> capacity()
    2.0
    >>> round(capacity(weights="binary"), 3)
    0.833
    """
    margin = number("margin", margin, *((-3, 3) if weights == "binary" else (-6, 1e6)))
    if weights == "spherical":
        density = np.exp(-(margin**2) / 2) / np.sqrt(2 * np.pi)
        result = Capacity(1 / ((1 + margin**2) * ndtr(margin) + margin * density))
        result.stable = margin >= 0
        return result
    if weights != "binary":
        raise PlantedError(f'weights must be "spherical" or "binary", not {weights!r}.')
    # Binary solutions run out while they are still far apart: where their entropy reaches zero.
    conjugate = brentq(lambda value: _binary_storage(value, margin)[0], 1e-9, 40, xtol=1e-12)
    _, alpha, overlap, instability = _binary_storage(conjugate, margin)
    result = Capacity(alpha)
    result.overlap, result.conjugate_overlap, result.stable = overlap, conjugate, instability < 1
    return result


def _binary_storage(conjugate: float, margin: float) -> tuple[float, ...]:
    """The entropy, α, overlap and replicon product of the saddle point with this conjugate."""
    nodes, weights = normal_nodes(301)
    fields = np.sqrt(conjugate) * nodes
    _, _, variances = Binary().posterior(fields / conjugate, 1 / conjugate)
    loose = weights @ variances
    log_volume, slope, curvature = Sign().score(1, np.sqrt(1 - loose) * nodes - margin, loose)
    alpha = conjugate / (weights @ slope**2)
    entropy = weights @ (np.logaddexp(fields, -fields) + alpha * log_volume) - conjugate * loose / 2
    instability = alpha * (weights @ curvature**2) * (weights @ variances**2)
    return float(entropy), float(alpha), float(1 - loose), float(instability)


def gibbs(*, alpha: ArrayLike, temperature: float = 0.0, flip: float = 0.0) -> Curve:
    """A spherical perceptron drawn with weight exp(-training errors / `temperature`).

    The labels come from another perceptron, and a fraction `flip` of them are wrong.

    Returns
    -------
    Curve
        ``generalization_error`` of one draw and ``vote_error`` of the majority of all draws,
        against labels with flips; ``training_error``; ``overlap`` with the teacher and
        ``self_overlap`` between draws; and ``pac_bound``, Vapnik's worst case for any rule with
        that training error, over all laws of the data.
    """
    ratios = numbers("alpha", alpha, 1e-6, 1e4)
    temperature = number("temperature", temperature, 0, 1e3)
    flip = number("flip", flip, 0, 0.499)
    if flip and temperature < 0.05:
        raise PlantedError(
            "Flipped labels cannot all be fitted. Set a temperature of 0.05 or more."
        )
    floor = np.exp(-1 / temperature) if temperature else 0.0
    rows = np.array([_heated(value, floor, flip) for value in ratios.flat])
    overlap, self_overlap, training, instability = rows.T
    slack = 4 * (1 + np.log(np.maximum(2 * ratios.ravel(), 1))) / ratios.ravel()
    bound = training + slack / 2 * (1 + np.sqrt(1 + 4 * training / slack))
    angles = np.arccos([overlap, overlap / np.sqrt(self_overlap)]) / np.pi
    columns = {
        "alpha": ratios,
        "generalization_error": flip + (1 - 2 * flip) * angles[0],
        "vote_error": flip + (1 - 2 * flip) * angles[1],
        "training_error": training,
        "pac_bound": np.minimum(bound, 1),
        "overlap": overlap,
        "self_overlap": self_overlap,
        "stable": instability < 1,
    }
    panels = [["generalization_error", "vote_error", "training_error", "pac_bound"]]
    model = f"Gibbs learning at temperature {temperature:g}, with {flip:.0%} of labels flipped"
    return curve(model, columns, panels, {"temperature": temperature, "flip": flip})


def _heated(alpha: float, floor: float, flip: float) -> tuple[float, ...]:
    """Both overlaps, the training error and the replicon product. An error has weight `floor`."""

    def step(conjugates: np.ndarray) -> tuple[np.ndarray, tuple[float, ...]]:
        signal, noise = conjugates
        power = signal**2 + noise
        loose = 2 / (1 + np.sqrt(1 + 4 * power))  # 1 - q, from the spherical constraint.
        overlap, self_overlap = signal * loose, power * loose**2
        unexplained = noise / power
        mean, weights = layer_nodes(np.sqrt(self_overlap), np.sqrt(min(loose, unexplained)), 201)
        log_agree, lean, _ = Sign().score(1, mean * overlap / self_overlap, unexplained)
        agree = (1 - 2 * flip) * np.exp(log_agree)
        log_right, slope, curvature = Sign().score(1, mean, loose)
        log_wrong = log_ndtr(-mean / np.sqrt(loose))
        with np.errstate(divide="ignore"):
            log_total = np.logaddexp(log_right, np.log(floor) + log_wrong)
            wrong = np.exp(np.log(floor) + log_wrong - log_total)
        share = (1 - floor) * np.exp(log_right - log_total)
        curvature = share * curvature - share * (1 - share) * slope**2
        slope = share * slope
        chance = 2 * weights * (flip + agree)
        updated = alpha * np.array([2 * weights @ (agree * lean * slope), chance @ slope**2])
        instability = alpha * loose**2 * (chance @ curvature**2)
        return updated, (overlap, self_overlap, chance @ wrong, instability)

    return fixed_point(step, np.full(2, alpha / 2))
