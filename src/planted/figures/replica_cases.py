"""Each class of model as a prediction paired with a simulation of the same number."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from planted import replica
from planted.figures import replica_simulations as run


@dataclass(frozen=True)
class Case:
    """`theory` maps an array of x to predictions; `simulate(x, size, random)` measures one."""

    name: str
    x: str
    y: str
    span: tuple[float, float]
    points: tuple[float, ...]
    """Where to simulate: away from thresholds, which a finite system rounds off."""
    theory: Callable[[np.ndarray], np.ndarray]
    simulate: Callable[[float, int, np.random.Generator], float]

    def measure(
        self, x: float, size: int, repeats: int, random: np.random.Generator
    ) -> tuple[float, float]:
        """The mean of several simulations, and its standard error."""
        values = [self.simulate(x, size, random) for _ in range(repeats)]
        return float(np.mean(values)), float(np.std(values, ddof=1) / np.sqrt(repeats))


def _linear(name: str, prior: replica.Prior, channel: replica.Channel, *points: float) -> Case:
    return Case(
        name,
        "alpha",
        "mse",
        (0.02, 1.25 * points[-1]),
        points,
        lambda x: replica.solve(prior, channel, alpha=x).mse,
        partial(run.linear_model, prior, channel),
    )


def _margins(alpha: np.ndarray) -> np.ndarray:
    margins = np.linspace(3, 0, 300)
    return np.interp(alpha, [replica.capacity(margin) for margin in margins], margins)


_SPARSE, _NORMAL = replica.GaussBernoulli(0.2), replica.Gaussian()
_LOGISTIC = replica.Logistic(3)
_SPECTRUM = np.arange(1.0, 1001) ** -2
_TARGET = np.arange(1.0, 1001) ** -0.8

LINEAR = [
    _linear("Compressed sensing", _SPARSE, replica.Linear(0.1), 0.2, 0.6, 1.0),
    _linear("Binary perceptron", replica.Binary(), replica.Sign(), 0.4, 0.8, 1.2),
    _linear("Logistic labels", _NORMAL, _LOGISTIC, 0.5, 1.5, 2.5),
    _linear("Rectified units", _NORMAL, replica.ReLU(0.3), 0.5, 1.5, 2.5),
    _linear("Poisson counts", _SPARSE, replica.Poisson(5), 0.5, 1.0, 2.0),
    _linear("Phase retrieval", _NORMAL, replica.Abs(0.3), 0.3, 2.0, 3.0),
]
LATENT = [
    Case(
        "Sparse PCA", "snr", "overlap", (0, 8), (4.5, 6, 7.5),
        lambda x: replica.rank_one(replica.GaussBernoulli(0.35), snr=x).overlap,
        partial(run.rank_one, replica.GaussBernoulli(0.35)),
    ),
    Case(
        "Two clusters", "alpha", "misclassification", (0.02, 3), (0.8, 1.5, 2.5),
        lambda x: replica.clustering(snr=1.5, alpha=x).misclassification,
        partial(run.clusters, 1.5),
    ),
    Case(
        "Two linear layers", "alpha", "mse", (0.05, 1.5), (0.25, 0.75, 1.25),
        lambda x: replica.multilayer(_SPARSE, replica.Linear(0.1), alpha=x, widths=[2]).mse,
        partial(run.two_layers, _SPARSE, 0.1),
    ),
    Case(
        "Committee of two", "alpha", "mse", (0.05, 5), (1, 3.5, 4.5),
        lambda x: replica.committee(alpha=x).mse,
        run.committee,
    ),
    Case(
        "Gaussian process", "samples", "mse", (5, 400), (30, 100, 300),
        lambda x: replica.gp_curve(_SPECTRUM, samples=x, noise=0.3).mse,
        lambda x, _, random: run.kernel_regression(
            _SPECTRUM, random.normal(0, np.sqrt(_SPECTRUM)), 0.09, 0.3, x, random
        ),
    ),
    Case(
        "Kernel ridge regression", "samples", "mse", (5, 400), (30, 100, 300),
        lambda x: replica.kernel_curve(_SPECTRUM, _TARGET, samples=x, ridge=0.01, noise=0.3).mse,
        lambda x, _, random: run.kernel_regression(_SPECTRUM, _TARGET, 0.01, 0.3, x, random),
    ),
]  # fmt: skip
MISMATCHED = [
    Case(
        "Ridge: double descent", "alpha", "mse", (0.05, 2.5), (0.5, 0.8, 1.3, 2),
        lambda x: replica.student(_NORMAL, replica.Linear(0.5), alpha=x, ridge=0.003).mse,
        partial(run.ridge, 0.003, 0.5),
    ),
    Case(
        "Lasso", "alpha", "mse", (0.05, 1.5), (0.3, 0.7, 1.2),
        lambda x: replica.student(_SPARSE, replica.Linear(0.1), alpha=x, lasso=0.05).mse,
        partial(run.lasso, _SPARSE, 0.05, 0.1),
    ),
    Case(
        "Logistic regression", "alpha", "test error", (0.1, 4), (0.5, 1.5, 3),
        lambda x: replica.student(
            _NORMAL, _LOGISTIC, alpha=x, ridge=0.05, loss="logistic"
        ).generalization_error,
        partial(run.logistic, _LOGISTIC, 0.05),
    ),
    Case(
        "Gibbs learning at T = 0.5", "alpha", "test error", (0.1, 4), (1, 2, 3),
        lambda x: replica.gibbs(alpha=x, temperature=0.5).generalization_error,
        partial(run.heated_perceptron, 0.5),
    ),
    Case(
        "Gardner's capacity", "alpha", "widest margin", (0.2, 2), (0.4, 0.7, 1),
        _margins,
        run.widest_margin,
    ),
    Case(
        "Spin glass, one step broken", "temperature", "energy", (0.1, 1.6), (0.4, 0.7, 1.4),
        lambda x: replica.one_step_breaking(temperature=x).energy,
        run.spin_glass,
    ),
]  # fmt: skip
CASES = LINEAR + LATENT + MISMATCHED
