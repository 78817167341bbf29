"""A pose graph: what was measured between pairs of poses, in g2o's convention.

An edge from i to j holds j's pose as seen from i, so that Rⱼ = Rᵢ Rᵢⱼ and tⱼ = tᵢ + Rᵢ tᵢⱼ. Files
give a rotation as an angle in the plane, and as a quaternion (x, y, z, w) in space.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from planted.core.errors import PlantedError

ROTATION_COLUMNS = {2: ["angle"], 3: ["qx", "qy", "qz", "qw"]}
_LARGEST = 1e100


@dataclass(frozen=True, eq=False, repr=False)
class PoseGraph:
    """Relative rotations, and perhaps translations, in d = 2 or 3 dimensions.

    Attributes
    ----------
    nodes : Index
        The ids.
    sources, targets : (edges,) arrays
        The ends of each edge, as positions in `nodes`.
    rotations : (edges, 1) or (edges, 4) array
        Angles in radians, or unit quaternions.
    weights : (edges,) array
        How far each rotation is trusted; inversely as its variance.
    lines : (edges,) array
        Where each edge was in the file.
    translations : (edges, d) array or None
    information : (edges, 6) or (edges, 21) array or None
        The upper triangle of each inverse covariance, with the translation first.
    guesses : (nodes, 3) or (nodes, 7) array or None
        The file's own position and rotation of each node; NaN where it has none.
    fixed : tuple of int
        The positions in `nodes` of those that the file holds still.
    notes : tuple of str
        What the reader left out.
    stated : bool
        Whether `information` was given. A table's has only its weights, in no known unit.
    """

    nodes: pd.Index
    sources: np.ndarray
    targets: np.ndarray
    rotations: np.ndarray
    weights: np.ndarray
    lines: np.ndarray
    translations: np.ndarray | None = None
    information: np.ndarray | None = None
    guesses: np.ndarray | None = None
    fixed: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    stated: bool = True

    @property
    def dimensions(self) -> int:
        return 2 if self.rotations.shape[1] == 1 else 3

    def __repr__(self) -> str:
        size = f"{len(self.nodes):,} nodes, {len(self.sources):,} edges"
        return f"PoseGraph({size}, {self.dimensions}-D)"


def as_matrices(rotations: np.ndarray) -> np.ndarray:
    """Rotation matrices from rows that each hold an angle or a quaternion."""
    if rotations.shape[1] == 4:
        from scipy.spatial.transform import Rotation

        return np.ascontiguousarray(Rotation.from_quat(rotations).as_matrix())
    cosine, sine = np.cos(rotations), np.sin(rotations)
    return np.hstack([cosine, -sine, sine, cosine]).reshape(-1, 2, 2)


def as_rows(matrices: np.ndarray) -> np.ndarray:
    """The inverse of `as_matrices`, with angles in (−π, π] and quaternions whose w is positive."""
    if matrices.shape[1] == 3:
        from scipy.spatial.transform import Rotation

        return Rotation.from_matrix(matrices).as_quat(canonical=True)
    return np.arctan2(matrices[:, 1, :1], matrices[:, 0, :1])


def information_matrices(information: np.ndarray) -> np.ndarray:
    """The symmetric matrices whose upper triangles are the rows of `information`."""
    size = 3 if information.shape[1] == 6 else 6
    place = np.zeros((size, size), int)
    place[np.triu_indices(size)] = range(information.shape[1])
    return np.ascontiguousarray(information[:, np.maximum(place, place.T)], float)


def information_weights(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One weight for each edge's translation and one for its rotation, as SE-Sync takes them.

    Each is the inverse of the mean variance of its block, halved for a rotation in space. It is
    zero where the block is singular, and negative where the block is no inverse covariance.
    """
    split, share = (2, 1.0) if information.shape[1] == 6 else (3, 0.5)
    full = information_matrices(information)

    def precision(block: np.ndarray) -> np.ndarray:
        values = np.linalg.eigvalsh(block)
        with np.errstate(divide="ignore", over="ignore"):
            harmonic = 1 / np.mean(1 / np.abs(values), axis=1)
        # Printing six digits can push the least eigenvalue a little below zero.
        return np.where(values[:, 0] < -1e-4 * values[:, -1], -1.0, harmonic)

    return precision(full[:, :split, :split]), share * precision(full[:, split:, split:])


def refuse(bad: np.ndarray, lines: np.ndarray | pd.Index, problem: str, unit: str = "line") -> None:
    """Name the first place that the mask `bad` marks, if any."""
    if bad.any():
        raise PlantedError(f"{unit} {lines[int(np.argmax(bad))]} {problem}")


def check_finite(numbers: np.ndarray, lines: np.ndarray | pd.Index, unit: str = "line") -> None:
    """Refuse a row with a gap, or a number whose square would overflow."""
    problem = "has a number that is missing, infinite or absurdly large. Correct or remove it."
    refuse(~(np.abs(numbers) < _LARGEST).all(axis=1), lines, problem, unit)


def normalised(
    rotations: np.ndarray, lines: np.ndarray | pd.Index, unit: str = "line"
) -> np.ndarray:
    """Angles as they are, and quaternions at length one."""
    if rotations.shape[1] == 1:
        return rotations
    lengths = np.linalg.norm(rotations, axis=1)
    problem = "has a zero quaternion, which is no rotation. For no turn, make qw 1."
    refuse(lengths < 1e-6, lines, problem, unit)
    return rotations / lengths[:, None]
