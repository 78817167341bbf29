"""The limits for signs, with measurements beside the theory, and what wrong rotations cost."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from planted import synchronization as sync
from planted.core.report import COLORS, Section

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def sections(quick: bool) -> list[Section]:
    """The figures of synchronisation."""
    return [
        Section(
            "Signs: recovery and detection",
            "M = (λ/n) σσᵀ + W. Left: the best squared cosine with the truth, against that of the "
            "top eigenvector; the points are planted.synchronize with nothing given. Right: below "
            "λ = 1 no test is always right; the points are the optimal test, with standard errors.",
            partial(_recovery_and_detection, quick),
        ),
        Section(
            "Signs: the likelihood ratio",
            "Left: its second moment under noise stays bounded for λ < 1, which proves contiguity. "
            "Right: the exact ratio for 14 nodes at λ = 0.8, with and without the signal.",
            partial(_likelihood_ratio, quick),
        ),
        Section(
            "Signs: from the block model",
            "A network with rates a and b acts like a matrix with λ = (a − b)/√(2(a + b)), the "
            "more so the higher its degree. The points are the top eigenvector of A − d/n.",
            partial(_block_model, quick),
            size=(6.5, 4.5),
        ),
        Section(
            "Rotations: wrong measurements",
            "A random graph of mean degree 10, with noise of 0.05 radians about each axis.",
            partial(_wrong_rotations, quick),
            size=(6.5, 4.5),
        ),
    ]


def _squared_cosine(estimate: np.ndarray, truth: np.ndarray) -> float:
    return (estimate @ truth) ** 2 / (len(truth) * (estimate @ estimate) or 1)


def _recovery_and_detection(quick: bool, figure: "Figure") -> None:
    left, right = figure.subplots(1, 2)
    random, nodes, draws = np.random.default_rng(0), *((600, 3) if quick else (2000, 8))

    def overlap(snr: float) -> float:
        matrix, truth, _ = sync.simulate(nodes=nodes, snr=snr, rng=random)
        table = sync.synchronize(matrix).table
        return _squared_cosine((table["sign"] * (2 * table["confidence"] - 1)).to_numpy(), truth)

    curve, tried = np.linspace(0.5, 3, 126), [0.7, 1.25, 1.5, 2, 2.5]
    left.plot(curve, sync.best_overlap(curve), label="the Bayes limit")
    left.plot(curve, sync.pca_overlap(curve), label="PCA")
    measured = [np.mean([overlap(snr) for _ in range(draws)]) for snr in tried]
    left.plot(tried, measured, "o", color=COLORS[0], label=f"measured, n = {nodes:,}")
    left.set(xlabel="λ", ylabel="squared cosine")
    left.legend()

    def errors(snr: float) -> int:
        noise, truth, _ = sync.simulate(nodes=size, snr=0, rng=random)
        hit = sync.optimal_test(noise + snr / size * np.outer(truth, truth), snr=snr)
        return sync.optimal_test(noise, snr=snr) + (not hit)

    size, trials = (60, 200) if quick else (200, 1000)
    curve, tried = np.append(1 - np.geomspace(1, 1e-6, 200), [1, 1.2]), [0.3, 0.5, 0.8, 0.9]
    counts = np.array([[errors(snr) for _ in range(trials)] for snr in tried])
    right.plot(curve, [sync.least_error(snr) for snr in curve], label="the least possible")
    bars = counts.mean(axis=1), counts.std(axis=1) / trials**0.5
    right.errorbar(tried, *bars, fmt="o", color=COLORS[0], label=f"measured, n = {size}")
    right.set(xlabel="λ", ylabel="type I + type II error")
    right.legend(loc="lower left")


def _likelihood_ratio(quick: bool, figure: "Figure") -> None:
    left, right = figure.subplots(1, 2)
    curve = np.linspace(0, 1.3, 131)
    for nodes in 10, 100, 1000:
        moments = [sync.second_moment(snr, nodes=nodes) for snr in curve]
        left.plot(curve, moments, label=f"n = {nodes:,}")
    below = np.linspace(0, 0.999, 300)
    left.plot(below, [sync.second_moment(snr) for snr in below], "k--", label="1/√(1 − λ²)")
    left.set(xlabel="λ", ylabel="E L² under noise", ylim=(0, 8))
    left.legend()
    random = np.random.default_rng(0)
    for snr, label in (0, "noise"), (0.8, "signal"):
        draws = (
            sync.simulate(nodes=14, snr=snr, rng=random) for _ in range(800 if quick else 8000)
        )
        ratios = [sync.log_likelihood_ratio(draw.measurements, snr=0.8) for draw in draws]
        right.stairs(*np.histogram(ratios, 30, (-2.5, 3.5), density=True), label=label)
    right.set(xlabel="ln L", ylabel="density")
    right.legend()


def _block_model(quick: bool, figure: "Figure") -> None:
    from scipy.sparse.linalg import eigsh

    axes, random, nodes = figure.subplots(), np.random.default_rng(0), 800 if quick else 3000
    curve, truth = np.linspace(0.5, 2.6, 106), np.repeat([-1, 1], nodes // 2)
    axes.plot(curve, sync.pca_overlap(curve), "k", label="the matrix model")
    for degree in 7, 40:
        points = []
        for contrast in degree**0.5 * np.array([0.7, 1.2, 1.5, 2, 2.5]):
            chances = (degree + contrast * np.outer(truth, truth)) / nodes
            links = np.triu(random.random((nodes, nodes)) < chances, 1)
            centred, start = (links + links.T) - degree / nodes, random.standard_normal(nodes)
            vector = eigsh(centred, 1, which="LA", v0=start, tol=1e-3)[1][:, 0]
            snr = sync.block_model_snr(degree + contrast, degree - contrast)
            points.append((snr, _squared_cosine(vector, truth)))
        axes.plot(*np.transpose(points), "o", label=f"a network of mean degree {degree}")
    axes.set(xlabel="λ", ylabel="squared cosine of the top eigenvector")
    axes.legend()


def _wrong_rotations(quick: bool, figure: "Figure") -> None:
    axes, shares = figure.subplots(), np.linspace(0, 0.4, 5)
    draw = partial(sync.simulate, group="rotations", nodes=150 if quick else 2000, rng=0)
    for robust, label in (True, "by default"), (False, "plain least squares"):
        errors = []
        for table, truth, _ in (draw(wrong=share) for share in shares):
            result = sync.synchronize(table, robust=robust)
            assert isinstance(result, sync.Rotations)
            misses = sync.angle_errors(result.rotations, truth[result.table["node"]])
            errors.append(np.degrees(np.median(misses)))
        axes.plot(100 * shares, errors, "o-", label=label)
    axes.set(xlabel="measurements replaced at random (%)", ylabel="median error (°)", ylim=0)
    axes.legend()
