"""From a pose graph to rotations, a certificate and positions.

Pieces that no edge connects are joined by made-up edges. Each is a bridge, which any solution
fits exactly, so the cost and its bound stay the same, and the solvers meet one connected graph.
"""

from typing import Any

import numpy as np
import pandas as pd

from planted.core import progress
from planted.core.errors import PlantedError
from planted.files.pose_model import (
    ROTATION_COLUMNS,
    PoseGraph,
    as_matrices,
    as_rows,
    information_weights,
)
from planted.synchronization import laplacian
from planted.synchronization.certificate import minimise
from planted.synchronization.connection import Connection
from planted.synchronization.outliers import sort_edges
from planted.synchronization.pieces import find_pieces
from planted.synchronization.positions import TRACE, Moves, misplaced
from planted.synchronization.result import Rotations
from planted.synchronization.starts import spectral

Array = np.ndarray

_LEAST_WEIGHT = 1e-16
"""Relative to the largest. An edge below it could not change a digit, and is left out."""


def solve_rotations(
    poses: PoseGraph, settings: dict[str, Any], random: np.random.Generator
) -> Rotations:
    """Run every stage. `settings` has ``weighted`` and ``robust``."""
    given = poses.weights if settings["weighted"] else np.ones(len(poses.weights))
    used = (poses.sources != poses.targets) & (given > _LEAST_WEIGHT * given.max())
    if not used.any():
        raise PlantedError(
            "No edge joins two different nodes with a weight above zero. Check the ids, or pass "
            "--no-weighted (weighted=False)."
        )
    count, unit = int(used.sum()), float(np.median(given[used]))
    pieces = find_pieces(len(poses.nodes), poses.sources[used], poses.targets[used])
    anchors = _anchors(pieces, poses.fixed)
    graph = _joined(poses, used, given / unit, anchors)
    moves = _moves(poses, graph, used, settings["weighted"])

    wrong, flagged = np.zeros(len(used), bool), np.zeros(len(graph.weights), bool)
    if settings["robust"] and len(graph.weights) >= graph.nodes:
        with progress.stage("Looking for wrong measurements"):
            frames, flagged, graph = _screened(graph, moves, random)
        wrong[used] = flagged[:count]
    else:
        with progress.stage("Finding a start"):
            frames = spectral(graph, random)
    with progress.stage("Refining and certifying"):
        best = minimise(graph, frames, random)

    weights = np.zeros(len(used))
    weights[used] = unit * graph.weights[:count]
    rotations, origins = _anchored(poses, best.rotations, anchors, pieces)
    table = pd.DataFrame(as_rows(rotations), columns=ROTATION_COLUMNS[poses.dimensions])
    table.insert(0, "node", poses.nodes)
    lowered = np.where(wrong, weights / np.where(wrong, given, 1), 1.0)
    distances = {}
    if moves is not None:
        steps = moves.steps(rotations)
        positions = moves.solve(steps, np.where(flagged, TRACE, 1.0))
        distances["distance"] = moves.misses(steps, positions)[:count][flagged[:count]]
        table[list("xyz"[: poses.dimensions])] = positions + (origins - positions[anchors])[pieces]
    table["piece"] = pieces
    ends = poses.sources.astype(np.int32), poses.targets.astype(np.int32)
    residuals = Connection(graph.nodes, *ends, as_matrices(poses.rotations), weights, False).angles(
        rotations
    )
    notes = list(poses.notes)
    if count < len(used):
        notes.append(f"Left out {len(used) - count:,} edges with no weight, or with one node.")
    summary = {
        "cost": unit * best.cost,
        "lower_bound": unit * best.lower_bound,
        "gap": 1 - best.lower_bound / best.cost if best.lower_bound else float(not best.certified),
        "certified": best.certified,
        "dimensions": poses.dimensions,
        "nodes": graph.nodes,
        "edges": count,
        "pieces": len(anchors),
        "wrong_edges": wrong.sum(),
        "median_residual": np.median(residuals[used & ~wrong]) if (used & ~wrong).any() else None,
        "notes": notes,
    }
    listed = {
        "source": poses.nodes[poses.sources[wrong]],
        "target": poses.nodes[poses.targets[wrong]],
        "edge": np.flatnonzero(wrong),
        "line": poses.lines[wrong],
        "residual": residuals[wrong],
        **distances,
        "weight": weights[wrong],
    }
    measured = None
    if poses.translations is not None and poses.information is not None:
        information = poses.information * lowered[:, None]
        measured = np.hstack([poses.translations, poses.rotations, information])
    return Rotations(
        table=table,
        summary=summary,
        settings=settings,
        rotations=rotations,
        wrong=pd.DataFrame(listed),
        edges=np.column_stack(ends),
        residuals=residuals,
        weights=weights,
        measured=measured,
        fixed=list(poses.fixed),
    )


def _anchors(pieces: Array, fixed: tuple[int, ...]) -> Array:
    """The node of each piece that stays still: the first that the file fixes, or the first."""
    order = np.concatenate([np.array(fixed, int), np.arange(len(pieces))])
    return order[np.unique(pieces[order], return_index=True)[1]]


def _joined(poses: PoseGraph, used: Array, weights: Array, anchors: Array) -> Connection:
    """The edges in use, and then a bridge from the first anchor to each of the others."""
    bridges, nodes = len(anchors) - 1, len(poses.nodes)
    sources = np.append(poses.sources[used], np.full(bridges, anchors[0])).astype(np.int32)
    targets = np.append(poses.targets[used], anchors[1:]).astype(np.int32)
    identities = np.tile(np.eye(poses.dimensions), (bridges, 1, 1))
    rotations = np.concatenate([as_matrices(poses.rotations[used]), identities])
    weights = np.append(weights[used], np.ones(bridges))
    eliminate = not laplacian.is_well_connected(nodes, sources, targets, weights)
    return Connection(nodes, sources, targets, rotations, weights, eliminate)


def _anchored(
    poses: PoseGraph, rotations: Array, anchors: Array, pieces: Array
) -> tuple[Array, Array]:
    """Turn each piece so that its anchor is as in the file. Also return the anchors' positions."""
    d = poses.dimensions
    origins, wanted = np.zeros((len(anchors), d)), np.tile(np.eye(d), (len(anchors), 1, 1))
    if poses.guesses is not None and (known := ~np.isnan(poses.guesses[anchors, 0])).any():
        origins[known] = poses.guesses[anchors[known], :d]
        wanted[known] = as_matrices(poses.guesses[anchors[known], d:])
    return (wanted @ rotations[anchors].mT)[pieces] @ rotations, origins


def _moves(poses: PoseGraph, graph: Connection, used: Array, weighted: bool) -> Moves | None:
    """The translations of the edges in use, and none along the bridges."""
    if poses.translations is None:
        return None
    weights, bridges = np.ones(used.sum()), len(graph.weights) - used.sum()
    if weighted and poses.information is not None:
        weights = information_weights(poses.information[used])[0]
        weights = np.maximum(weights / (weights.max() or 1), 1e-12)
    translations = np.pad(poses.translations[used], [(0, bridges), (0, 0)])
    return Moves(graph, translations, np.append(weights, np.full(bridges, np.median(weights))))


def _screened(
    graph: Connection, moves: Moves | None, random: np.random.Generator
) -> tuple[Array, Array, Connection]:
    """Rotations, the edges that turn or move wrongly, and the graph with those weighted down."""
    frames, wrong, graph, _ = sort_edges(graph, random)
    if moves is not None and (astray := misplaced(moves, frames, wrong)).any():
        return frames, wrong | astray, graph.weighted(np.where(astray, TRACE, 1) * graph.weights)
    return frames, wrong, graph
