"""Plant signs, angles or rotations, and compare them in pairs with noise."""

import math
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError, check_count, check_positive
from planted.core.randomness import Seed, generator
from planted.files.pose_model import ROTATION_COLUMNS, as_matrices, as_rows

_MOST_VALUES = 10**9
Group = Literal["signs", "angles", "rotations"]


class Simulation(NamedTuple):
    """What `simulate` returns."""

    measurements: np.ndarray | pd.DataFrame
    """A symmetric matrix, or a table of pairs."""
    truth: np.ndarray
    """The signs, or the rotations as matrices."""
    wrong: np.ndarray
    """The rows of the table that were flipped, or replaced by random rotations."""


def simulate(
    *,
    group: Group = "signs",
    nodes: int = 1000,
    snr: float = 1.5,
    degree: float | None = None,
    noise: float = 0.05,
    wrong: float = 0.0,
    rng: Seed = None,
) -> Simulation:
    """Draw a truth, and noisy comparisons of its pairs.

    Parameters
    ----------
    group : {"signs", "angles", "rotations"}
        What each node holds.
    nodes : int
        The number of nodes, n.
    snr : float
        λ, for signs. The matrix is (λ/n) σσᵀ + W, where W has variance 1/n off the diagonal. A
        list of pairs has as many signs flipped as give the same threshold, λ = 1.
    degree : float, optional
        The mean number of comparisons of a node. Without it, signs come as a whole matrix, and
        the others have 10.
    noise : float
        The sd of a measured rotation about each axis, in radians.
    wrong : float
        The share of measured rotations that are replaced by random ones.
    rng : int or Generator, optional
        The seed.
    """
    if group not in ("signs", "angles", "rotations"):
        raise PlantedError(f"group must be signs, angles or rotations, not {group!r}.")
    check_count("nodes", nodes, least=2)
    check_positive("degree", degree)
    for name, value in ("snr", snr), ("noise", noise), ("wrong", wrong):
        check_positive(name, value, zero=True)
    if wrong > 1 or (wrong and group == "signs"):
        raise PlantedError("wrong is a share from 0 to 1, of angles or rotations. Signs take snr.")
    if degree is None and group != "signs":
        degree = min(10, nodes - 1)
    if nodes * (nodes if degree is None else 10 * degree) > _MOST_VALUES:
        raise PlantedError("That is over a billion numbers. Lower nodes or degree.")
    random = generator(rng, repeatable=False)
    if degree is None:
        return _matrix(nodes, snr, random)
    pairs = _pairs(nodes, degree, random)
    if group == "signs":
        return _signed_pairs(pairs, nodes, snr / math.sqrt(degree), random)
    return measure_rotations(pairs, nodes, 2 if group == "angles" else 3, noise, wrong, random)


def _matrix(nodes: int, snr: float, random: np.random.Generator) -> Simulation:
    truth = random.choice([-1, 1], nodes)
    matrix = np.empty((nodes, nodes))
    for row in range(nodes):
        noise = random.standard_normal(row + 1) / math.sqrt(nodes)
        noise[row] *= math.sqrt(2)
        values = noise + snr / nodes * truth[row] * truth[: row + 1]
        matrix[row, : row + 1] = matrix[: row + 1, row] = values
    return Simulation(matrix, truth, np.empty(0, int))


def _pairs(nodes: int, degree: float, random: np.random.Generator) -> pd.DataFrame:
    """Distinct pairs, each as likely as any other."""
    if degree > nodes - 1:
        raise PlantedError(f"degree can be at most {nodes - 1} with {nodes} nodes. Lower it.")
    count = max(round(nodes * degree / 2), 1)
    chosen = np.sort(random.choice(nodes * (nodes - 1) // 2, count, replace=False))
    high = ((1 + np.sqrt(1 + 8.0 * chosen)) // 2).astype(int)
    return pd.DataFrame({"source": chosen - high * (high - 1) // 2, "target": high})


def _signed_pairs(
    pairs: pd.DataFrame, nodes: int, reliability: float, random: np.random.Generator
) -> Simulation:
    if reliability > 1:
        raise PlantedError("snr can be at most √degree, where no sign is flipped. Lower it.")
    truth = random.choice([-1, 1], nodes)
    flipped = random.random(len(pairs)) < (1 - reliability) / 2
    signs = truth[pairs["source"]] * truth[pairs["target"]] * np.where(flipped, -1, 1)
    return Simulation(pairs.assign(sign=signs), truth, np.flatnonzero(flipped))


def measure_rotations(
    pairs: pd.DataFrame,
    nodes: int,
    dimensions: int,
    noise: float,
    wrong: float,
    random: np.random.Generator,
) -> Simulation:
    """Plant rotations on any table of pairs. One seed gives the same noise whatever is `wrong`."""
    from scipy.spatial.transform import Rotation

    def uniform(count: int) -> np.ndarray:
        if dimensions == 2:
            return as_matrices(random.uniform(-math.pi, math.pi, (count, 1)))
        return as_matrices(random.standard_normal((count, 4)))

    truth = uniform(nodes)
    errors = random.normal(0, noise, (len(pairs), 1 if dimensions == 2 else 3))
    turns = as_matrices(errors) if dimensions == 2 else Rotation.from_rotvec(errors).as_matrix()
    measured = truth[pairs["source"]].mT @ truth[pairs["target"]] @ turns
    replaced = np.sort(random.choice(len(pairs), round(wrong * len(pairs)), replace=False))
    if len(replaced):
        measured[replaced] = uniform(len(replaced))
    table = pairs.copy()
    table[ROTATION_COLUMNS[dimensions]] = as_rows(measured)
    return Simulation(table, truth, replaced)


def angle_errors(rotations: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The error in radians of each of the (nodes, d, d) rotations, after the best common turn."""
    left, _, right = np.linalg.svd(np.sum(truth @ rotations.mT, axis=0))
    left[:, -1] *= np.linalg.det(left @ right)
    distances = np.linalg.norm(left @ right @ rotations - truth, axis=(1, 2))
    return 2 * np.arcsin(np.minimum(distances / math.sqrt(8), 1))
