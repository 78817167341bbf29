"""Figures of replica theory: the trick, phase diagrams, and predictions over simulations."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from planted import replica
from planted.core.randomness import generator
from planted.core.report import Section
from planted.figures.replica_cases import LATENT, LINEAR, MISMATCHED, Case

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def sections(quick: bool) -> list[Section]:
    """The figures; if `quick`, from systems of 200 unknowns and not 1,000."""
    size, repeats = (200, 3) if quick else (1000, 5)
    caption = (
        f"Lines are the theory, with nothing fitted. Points are the mean of {repeats} systems of "
        f"{size:,} unknowns (1,000 modes for kernels), with one standard error."
    )
    overlays = {
        "Linear models": LINEAR,
        "Latent variables, layers and kernels": LATENT,
        "Mismatched students, heat and glass": MISMATCHED,
    }
    return [
        Section(
            "The trick, and where it fails",
            "Each polynomial through the first few moments gives an estimate of E ln Z. They agree "
            "with direct sampling at high temperature, and part from it as the model freezes.",
            partial(_trick, 30 if quick else 400),
        ),
        Section(
            "Easy, hard and impossible",
            "In the hard phase the data determines the signal, but message passing cannot find it.",
            _phases,
        ),
        *(
            Section(title, caption, partial(_overlay, cases, size, repeats), size=(10, 6))
            for title, cases in overlays.items()
        ),
        Section(
            "The average case and the worst",
            "Vapnik's bound holds for any law of the data, and so needs far more samples than a "
            "typical problem does.",
            replica.gibbs(alpha=np.geomspace(1, 1000, 25), temperature=0.5).draw,
        ),
        Section(
            "Where replica symmetry breaks",
            "Below the line the symmetric solution of the spin glass is unstable, and near zero "
            "temperature its entropy is negative. One step of breaking removes most of that.",
            _glass,
        ),
    ]


def _overlay(cases: list[Case], size: int, repeats: int, figure: "Figure") -> None:
    random = generator(None)
    for axes, case in zip(figure.subplots(2, 3).flat, cases, strict=True):
        x = np.linspace(*case.span, 8 if case.x == "temperature" else 40)
        measured = np.array([case.measure(point, size, repeats, random) for point in case.points])
        axes.plot(x, case.theory(x))
        axes.errorbar(case.points, measured[:, 0], measured[:, 1], fmt="o", ms=4)
        axes.set(title=case.name, xlabel=case.x, ylabel=case.y)


def _trick(samples: int, figure: "Figure") -> None:
    models = {
        "Random energies, 12 spins": (replica.random_energy_trick, 12, 3.0),
        "Spin glass, 10 spins": (replica.spin_glass_trick, 10, 4.0),
    }
    for axes, (title, (trick, spins, coldest)) in zip(
        figure.subplots(1, 2), models.items(), strict=True
    ):
        betas = np.linspace(0.1, coldest, 10)
        results = [trick(beta, spins=spins, samples=samples) for beta in betas]
        orders = np.array([result.table["estimate"] for result in results]).T
        for order, estimates in enumerate(orders[1:], 2):
            axes.plot(betas, estimates / spins, label=f"{order} moments")
        sampled = np.array([[result.sampled, result.sampled_error] for result in results]) / spins
        axes.errorbar(betas, sampled[:, 0], sampled[:, 1], fmt="ko", ms=4, label="sampled")
        axes.set(title=title, xlabel="beta", ylabel="E ln Z per spin")
        axes.legend()


def _phases(figure: "Figure") -> None:
    left, right = figure.subplots(1, 2)
    densities = np.linspace(0.005, 1, 60)
    sensing = replica.phase_diagram(
        lambda density: replica.thresholds(replica.GaussBernoulli(density), replica.Linear(0)),
        densities,
        name="density",
    )
    lasso = [replica.lasso_threshold(density) for density in densities]
    left.plot(densities, lasso, "k:", label="least L1 norm")
    sensing.draw_on(left)
    left.set_title("Compressed sensing without noise")
    perceptron = replica.solve(replica.Binary(), replica.Sign(), alpha=np.linspace(0, 1.8, 400))
    perceptron.draw_columns(right, ["generalization_error", "optimal_generalization_error"])
    right.set_title("The binary perceptron")


def _glass(figure: "Figure") -> None:
    left, right = figure.subplots(1, 2)
    fields = np.linspace(0, 1.4, 20) ** 2
    left.plot(replica.stability_line(fields), fields)
    left.set(xlabel="temperature", ylabel="field", title="The de Almeida-Thouless line")
    temperatures = np.linspace(0, 0.6, 5)
    for label, model in ("symmetric", replica.spin_glass), ("one step", replica.one_step_breaking):
        right.plot(temperatures, model(temperature=temperatures).entropy, "o-", label=label)
    right.axhline(0, color="0.7", lw=0.8)
    right.set(xlabel="temperature", ylabel="entropy per spin", title="Without a field")
    right.legend()
