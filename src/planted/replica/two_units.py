"""The committee machine with two hidden units: y = sign(sign z₁ + sign z₂), which is -1, 0 or 1.

By symmetry the overlaps are diagonal in the sum and the difference of the two units. With little
data only the sum is learned, and the student's units are the same. Past a threshold they
specialise. The saddle points again form one curve: first along the sum's precision, then along
the difference's, with the sum's chosen so that both ask for the same α.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.optimize.elementwise import find_root
from scipy.special import entr, ndtr, owens_t

from planted.core.errors import PlantedError
from planted.replica.branches import phases
from planted.replica.channels import layer_nodes, normal_nodes
from planted.replica.checks import numbers
from planted.replica.curves import Curve, curve
from planted.replica.engine import PANELS
from planted.replica.priors import Gaussian

MAX_ALPHA = 1000
_BLIND = 1e-5
"""A precision of the difference so small that it only probes the stability of zero."""


def committee(*, alpha: ArrayLike, weights: str = "gaussian") -> Curve:
    """Bayes-optimal learning of two hidden units from `alpha` samples for each input.

    `weights` is "gaussian" or "binary".

    Returns
    -------
    Curve
        The four errors of `solve`, with misclassification among three labels; ``own_overlap`` and
        ``other_overlap`` of a student's unit with the teacher's two; and ``phase``. The
        ``summary`` holds the ``specialization`` threshold.
    """
    ratios = numbers("alpha", alpha, 0, MAX_ALPHA)
    if weights not in ("gaussian", "binary"):
        raise PlantedError(f'weights must be "gaussian" or "binary", not {weights!r}.')
    binary, asked = weights == "binary", ratios.ravel()
    path, onset = _path(binary)
    points = path[:, : path[0].argmax() + 1]
    along = PchipInterpolator(np.log(points[0]), np.log(points[1:]), axis=1)
    values = np.exp(along(np.log(np.clip(asked, points[0, 0], points[0, -1]))))
    left_sum, left_difference, error, _ = np.where(asked > points[0, -1], 0, values)
    mse = (left_sum + left_difference) / 2
    summary = {"specialization": onset}
    if binary:
        # Perfect recovery wins once the labels have carried the weights' two bits for each input.
        carried = PchipInterpolator(points[0], points[4]).antiderivative()
        tie = carried.solve(2 * np.log(2) - points[0, 0] * points[4, 0], extrapolate=False)[0]
        summary |= {"information": tie, "algorithmic": points[0, -1]}
    short = asked < summary.get("information", np.inf)
    columns = {
        "alpha": ratios,
        "mse": mse,
        "optimal_mse": mse * short,
        "generalization_error": error,
        "optimal_generalization_error": error * short,
        "own_overlap": 1 - mse,
        "other_overlap": (left_difference - left_sum) / 2,
        "phase": phases(mse, mse * short, short if binary else asked < onset),
    }
    panels = [["own_overlap", "other_overlap"], PANELS[1]]
    model = f"A committee of two units with {weights} weights"
    return curve(model, columns, panels, {"weights": weights}, summary)


def label_chances(
    first: np.ndarray, second: np.ndarray, left_sum: np.ndarray, left_difference: np.ndarray
) -> np.ndarray:
    """For y = -1, 0, 1: its probability, and the slopes along the sum and the difference.

    `first` and `second` are the means of the two pre-activations. The others are the variances of
    their sum and difference over √2. The result has shape (3 quantities, 3 labels, ...).
    """
    sd = np.sqrt((left_sum + left_difference) / 2)
    correlation = (left_sum - left_difference) / (left_sum + left_difference)
    h, k = first / sd + 1e-12, second / sd + 2e-12  # Owen's formula divides by both.
    across_h = (k - correlation * h) / np.sqrt(1 - correlation**2)
    across_k = (h - correlation * k) / np.sqrt(1 - correlation**2)
    split = 2 * (owens_t(h, across_h / h) + owens_t(k, across_k / k)) + (h * k < 0)
    edges = np.exp(-(np.array([h, k]) ** 2) / 2) / (2 * np.sqrt(np.pi) * sd)
    sides = []
    for sign in (-1, 1):
        one, other = sign * edges * ndtr(sign * np.array([across_h, across_k]))
        sides.append([(ndtr(sign * h) + ndtr(sign * k) - split) / 2, one + other, one - other])
    down, up = np.array(sides)
    chances = np.stack([down, [split, *(-down[1:] - up[1:])], up], axis=1)
    chances[0] = np.maximum(chances[0], 1e-14)
    return chances


def _path(binary: bool) -> tuple[np.ndarray, float]:
    """Rows of α, both variances, the error and the labels' entropy; and the α of specialisation."""
    last = np.log(12.0 if binary else 3e6)
    difference = np.exp(np.r_[np.log(_BLIND), -6, -5, -4, -3.3, np.linspace(-2.7, last, 36)])

    def disagreement(log_sum: np.ndarray, difference: np.ndarray) -> np.ndarray:
        alphas = _state(np.exp(log_sum), difference, binary)[:2]
        return np.log(alphas[0] / alphas[1])

    bracket = np.log(0.5 + difference / 2), np.log(8 + 3 * difference)
    found = find_root(disagreement, bracket, args=(difference,), tolerances={"xatol": 1e-6})
    sums = np.exp(found.x)
    early = sums[0] * np.geomspace(1e-6, 0.9, 60)
    states = _state(np.r_[early, sums], np.r_[early * 1e-9, difference], binary)
    states = np.delete(states, 1, axis=0)
    # Resample the smooth specialised stretch, so that its turning point falls close to a node.
    start = len(early) + 5
    steps = np.arange(start, states.shape[1])
    smooth = CubicSpline(steps, np.log(states[:, start:]), axis=1)
    fine = np.exp(smooth(np.linspace(start, steps[-1], 1000)))
    return np.hstack([states[:, :start], fine]), float(states[0, len(early)])


def _state(sums: np.ndarray, differences: np.ndarray, binary: bool) -> np.ndarray:
    """The α that each precision asks for, then both variances, the error and the entropy."""
    precisions = np.array([sums, differences])
    left = _binary_variances(sums, differences) if binary else Gaussian().mmse(precisions)
    known = np.maximum(1 - left, 1e-18)
    layer = np.sqrt(left.mean(axis=0))
    # Labels change along the axes, where the nodes must be fine if the units have specialised.
    first, outer = layer_nodes(np.sqrt(known.mean(axis=0)), layer, 41)
    slope = ((known[0] - known[1]) / known.sum(axis=0))[:, None, None]
    sd = np.sqrt(2 * known.prod(axis=0) / known.sum(axis=0))[:, None, None]
    centre, scale = slope * first[..., None], np.minimum(layer[:, None, None], 2 * sd)
    ends = np.arcsinh((centre + 6.5 * sd * np.array([-1, 1])) / scale)
    stretch = np.linspace(ends[..., 0], ends[..., 1], 40, axis=-1)
    second = scale * np.sinh(stretch)
    weights = np.exp(-(((second - centre) / sd) ** 2) / 2) * np.cosh(stretch)
    weights *= (outer / weights.sum(axis=-1))[..., None]
    first = np.broadcast_to(first[..., None], second.shape)
    chances, *slopes = label_chances(first, second, *left[..., None, None])
    terms = [np.sum(slope**2 / chances, axis=0) for slope in slopes]
    terms += [1 - chances.max(axis=0), entr(chances).sum(axis=0)]
    averages = np.sum(weights * terms, axis=(-2, -1))
    return np.concatenate([precisions / averages[:2], left, averages[2:]])


def _binary_variances(sums: np.ndarray, differences: np.ndarray) -> np.ndarray:
    """A pair of signs has a sum of ±√2 and no difference, or the reverse."""
    nodes, weights = normal_nodes(61)
    variances = []
    for own, other in ((sums, differences), (differences, sums)):
        own, other = own[:, None, None], other[:, None, None]
        total = 0.0
        for truth in (0, 1):
            field = 2 * own * truth + np.sqrt(2 * own) * nodes[:, None]
            rival = 2 * other * (1 - truth) + np.sqrt(2 * other) * nodes
            ours, theirs = np.cosh(field) * np.exp(-own), np.cosh(rival) * np.exp(-other)
            share = ours / (ours + theirs)
            total = total + (share * np.tanh(field)) ** 2 @ weights @ weights
        variances.append(1 - total)
    return np.array(variances)
