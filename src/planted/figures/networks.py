"""Phase diagrams of the block model, plain and contextual, with measurements beside the theory."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from planted import networks
from planted.core.report import COLORS, Section
from planted.networks.limits import best_overlap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEGREE, _GAMMA = 5.0, 2.0


def sections(quick: bool) -> list[Section]:
    """The figures of community detection."""
    return [
        Section(
            "Communities: what can be found",
            "Two equal groups, linked with probability a/n within and b/n between. Left: with a "
            "bounded degree, groups can be detected and partly recovered only where λ² > 1. "
            "Right: getting every node right needs degrees that grow like ln n.",
            _phases,
        ),
        Section(
            "Communities: the best overlap",
            "Mean degree 5. The line is the limit from density evolution; the points are "
            "planted.communities on one simulated graph each, with nothing given.",
            partial(_overlaps, quick),
        ),
        Section(
            "Communities: a graph and features together",
            "The best overlap in the contextual model, with mean degree 5 and two nodes for each "
            "feature. Inside the dashed square each source fails alone; above the solid line, "
            "λ² + μ²/γ = 1, they succeed together.",
            partial(_contextual, quick),
            size=(6.5, 5),
        ),
    ]


def _phases(figure: "Figure") -> None:
    a, b = np.meshgrid(*[np.linspace(1e-3, 20, 300)] * 2)
    panels = [
        ((a - b) ** 2 / (2 * (a + b)), "weak recovery", "undetectable", ""),
        ((np.sqrt(a) - np.sqrt(b)) ** 2 / 2, "exact recovery", "some errors remain", " / ln n"),
    ]
    for axes, (measure, above, below, unit) in zip(figure.subplots(1, 2), panels, strict=True):
        axes.contourf(a, b, measure, [1, np.inf], colors=COLORS[:1], alpha=0.25)
        axes.contour(a, b, measure, [1], colors=COLORS[:1])
        axes.text(15, 2, above, ha="center")
        axes.text(0.5, 18.5, above)
        axes.text(11, 11, below, ha="center", va="center", rotation=45)
        axes.set(xlabel=f"a{unit}", ylabel=f"b{unit}", aspect=1)


def _overlaps(quick: bool, figure: "Figure") -> None:
    nodes, population = (10_000, 6000) if quick else (100_000, 60_000)
    curve = np.append(0.5, 1 + np.linspace(0, 1.1, 12 if quick else 24) ** 2)
    limits = [best_overlap(_DEGREE, snr, population=population) for snr in curve]
    tried, measured = [0.8, 1.2, 1.4, 1.7, 2.0], []
    for snr in tried:
        graph, truth, _ = networks.simulate(nodes=nodes, degree=_DEGREE, snr=snr, rng=0)
        agreement = np.mean(networks.communities(graph).table["group"] == truth)
        measured.append(abs(2 * agreement - 1))
    axes = figure.subplots()
    axes.plot(curve, limits, label="the limit")
    axes.plot(tried, measured, "o", label=f"measured, {nodes:,} nodes")
    axes.set(xlabel="λ", ylabel="overlap (2 × accuracy − 1)")
    axes.legend()


def _contextual(quick: bool, figure: "Figure") -> None:
    grid = np.linspace(0, 2, 7 if quick else 17)
    population = 2000 if quick else 10_000
    overlap = [
        [
            best_overlap(_DEGREE, x**0.5, 2, (_GAMMA * y) ** 0.5, 1 / _GAMMA, population)
            for x in grid
        ]
        for y in grid
    ]
    axes = figure.subplots()
    image = axes.pcolormesh(grid, grid, overlap, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="best overlap")
    axes.plot([0, 1], [1, 0], color=COLORS[1])
    axes.plot([0, 1, 1], [1, 1, 0], "--", color=COLORS[6])
    axes.set(xlabel="λ² (graph)", ylabel="μ²/γ (features)", xlim=(0, 2), ylim=(0, 2), aspect=1)
