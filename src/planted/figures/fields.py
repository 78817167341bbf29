"""Field theory: the flaw of the MAP filter, and the diagrams of a non-linear response."""

from typing import TYPE_CHECKING

import numpy as np

from planted.core.report import COLORS, Section
from planted.fields import hierarchy, perturbation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Each diagram has one vertex: its factor, and its open ends, leaves and loops.
_DIAGRAMS = {
    "ln Z − ln Z₀": [("½", 0, 2, 0), ("½", 0, 0, 1), ("⅙", 0, 3, 0), ("½", 0, 1, 1)],
    "mean − m": [("", 1, 1, 0), ("½", 1, 2, 0), ("½", 1, 0, 1)],
    "covariance − D": [("", 2, 0, 0), ("", 2, 1, 0)],
}


def sections(quick: bool) -> list[Section]:
    """Compute every figure. `quick` takes fewer samples."""
    return [
        Section(
            "The MAP filter and its flaw",
            "Ten values of unknown variance in unit noise. When the data are quieter than the "
            "noise, the Hamiltonian has no minimum and the formula for it gives a negative "
            "variance: the filter flips the sign of the data, without bound. Clipping the variance "
            "leaves error bars of zero width. Averaging over a proper prior cures both.",
            lambda figure: _flaw(figure, 300 if quick else 3000),
            size=(10, 3.4),
        ),
        Section(
            "Diagrams to first order in r",
            "For d = R(s + r s²) + n. A line is the propagator D, a filled dot the source j, and "
            "an open circle the vertex −Λ with as many legs as meet there.",
            _diagrams,
        ),
        Section(
            "Where first order holds",
            "Two pixels that are blurred into each other, against quadrature. The errors of first "
            "order fall as r², and those of the linear filter as r. At large r first order is the "
            "worse of the two, so reconstruct goes on to a non-perturbative solution.",
            _convergence,
            size=(7, 4),
        ),
    ]


def _flaw(figure: "Figure", trials: int) -> None:
    left, middle, right = figure.subplots(1, 3)
    ones, log_variance = np.ones(10), np.linspace(-7, 3, 200)
    for power in (0.5, 1.5, 3):
        energy = hierarchy.hamiltonian(log_variance, power**0.5 * ones, 1.0)
        left.plot(log_variance, energy - energy[0], label=f"mean d² = {power}")
    left.set(xlabel="η = ln p", ylabel="H(d, η) − H(d, −∞)", ylim=(-5.5, 6))

    powers = np.linspace(0.3, 4, 100)
    flawed = [hierarchy.map_filter(p**0.5 * ones, 1.0)[0] / p**0.5 for p in powers]
    middle.plot(powers, flawed, color=COLORS[1], label="MAP")
    middle.plot(powers, [hierarchy.shrink(p**0.5 * ones, 1.0).gain for p in powers], label="Bayes")
    middle.axhline(0, color="0.6", linewidth=0.8)
    middle.set(xlabel="mean d²", ylabel="gain")

    rng, variances = np.random.default_rng(0), np.geomspace(0.03, 30, 10)
    clipped, bayes = np.transpose([_coverage(variance, trials, rng) for variance in variances])
    right.semilogx(variances, clipped, "o-", color=COLORS[1], label="MAP, clipped at 0")
    right.semilogx(variances, bayes, "o-", color=COLORS[0], label="Bayes")
    right.axhline(0.95, color="0.6", linewidth=0.8)
    right.set(xlabel="true variance p", ylabel="coverage of 95% intervals")
    for axes in (left, middle, right):
        axes.legend()


def _coverage(variance: float, trials: int, rng: np.random.Generator) -> np.ndarray:
    hits = []
    for signal in rng.normal(0, variance**0.5, (trials, 10)):
        data = signal + rng.normal(size=10)
        clipped = max(hierarchy.map_variance(data, 1.0), 0)
        gain, (mean, sd, _) = clipped / (clipped + 1), hierarchy.shrink(data, 1.0)
        hits.append([abs(gain * data - signal) < 1.96 * gain**0.5, abs(mean - signal) < 1.96 * sd])
    return np.mean(hits, axis=(0, 2))


def _diagrams(figure: "Figure") -> None:
    axes = figure.subplots()
    axes.set(aspect="equal", xlim=(-6, 15.8), ylim=(-7.4, 1.6))
    axes.axis("off")
    for row, (name, terms) in enumerate(_DIAGRAMS.items()):
        axes.text(-2.4, -3 * row, f"{name}  =", ha="right", va="center", size=13)
        for column, (factor, *legs) in enumerate(terms):
            label = f"{'+ ' * (column > 0)}{factor}"
            axes.text(4.6 * column - 1.4, -3 * row, label, ha="right", va="center", size=14)
            _diagram(axes, 4.6 * column - 3j * row, *legs)


def _diagram(axes: "Axes", vertex: complex, ends: int, leaves: int, loops: int) -> None:
    count = ends + leaves + loops
    directions = -np.exp(2j * np.pi * np.arange(count) / count)
    for leg, direction in enumerate(directions):
        path = vertex + direction * np.array([0, 1.1])
        if leg >= ends + leaves:
            path = vertex + 0.55 * direction * (1 - np.exp(2j * np.pi * np.linspace(0, 1, 50)))
        axes.plot(path.real, path.imag, color="black")
        if ends <= leg < ends + leaves:
            axes.plot(path[-1].real, path[-1].imag, "o", color=COLORS[0], markersize=9)
    axes.plot(vertex.real, vertex.imag, "o", color=COLORS[1], markerfacecolor="white", markersize=9)


def first_order_errors(strength: float, blur: float = 0.3) -> dict[str, float]:
    """The errors of the expansion for two pixels, against the posterior summed on a fine grid."""
    data, prior, noise = np.array([0.9, -0.4]), np.array([[1, 0.4], [0.4, 1]]), 0.2 * np.eye(2)
    response = np.array([[1 - blur, blur], [blur, 1 - blur]])
    fields = np.mgrid[-7:7:200j, -7:7:200j].reshape(2, -1)

    def density(r: float) -> np.ndarray:
        misfit = data[:, None] - response @ (fields + r * fields**2)
        energy = fields * np.linalg.solve(prior, fields) + misfit * np.linalg.solve(noise, misfit)
        return np.exp(-energy.sum(axis=0) / 2)

    weights = density(strength)
    mean, covariance = np.average(fields, 1, weights), np.cov(fields, aweights=weights, ddof=0)
    first = perturbation.dense(data, prior, response, noise, strength)
    return {
        "ln Z": abs(np.log(weights.sum() / density(0).sum()) - first.log_partition_shift()),
        "mean": np.abs(first.mean() - mean).max(),
        "covariance": np.abs([first.covariance(unit) for unit in np.eye(2)] - covariance).max(),
        "mean, linear filter": np.abs(first.linear_mean - mean).max(),
    }


def _convergence(figure: "Figure") -> None:
    axes, strengths = figure.subplots(), np.geomspace(1e-3, 1, 16)
    errors = [first_order_errors(strength) for strength in strengths]
    for name in errors[0]:
        axes.loglog(strengths, [error[name] for error in errors], "o-", markersize=3, label=name)
    axes.loglog(strengths, strengths**2 / 10, ":", color="0.4", label="∝ r²")
    axes.set(xlabel="r", ylabel="error")
    axes.legend()
