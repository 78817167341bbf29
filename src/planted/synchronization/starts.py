"""First guesses at the rotations: along a tree, and from eigenvectors.

A tree fits its own edges exactly, so one wrong edge turns all that lies beyond it. An edge that
closes a short cycle is hardly ever wrong, and a tree that prefers such edges is the better start
on a trajectory or mesh. A random graph has few short cycles, but there the eigenvectors average
the wrong edges away.
"""

import math
import warnings

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import lobpcg

from planted.core.jit import kernel
from planted.propagation import link
from planted.synchronization.connection import Connection, nearest_rotations, orthonormalise

Array = np.ndarray

_MOST_STEPS = 30
_MOST_NEIGHBOURS = 12
"""Of each node that are searched for cycles, which bounds the work on a dense graph."""


def along_tree(graph: Connection, doubts: Array) -> Array:
    """Compose the rotations along the spanning tree whose edges have the least `doubts`."""
    order = np.argsort(doubts, kind="stable")
    ends = np.sort([graph.sources[order], graph.targets[order]], axis=0).astype(np.int64)
    ranks = np.unique(ends[0] * graph.nodes + ends[1], return_index=True)[1]
    ranked = sparse.csr_array((ranks + 1.0, ends[:, ranks].astype(np.int32)), (graph.nodes,) * 2)
    tree = csgraph.minimum_spanning_tree(ranked)
    visits, parents = csgraph.breadth_first_order(tree, 0, directed=False)
    edges = order[tree.data.astype(int) - 1]
    forward = parents[graph.targets[edges]] == graph.sources[edges]
    steps = np.empty((graph.nodes, *graph.rotations.shape[1:]))
    steps[0] = np.eye(graph.dimensions)
    steps[graph.targets[edges[forward]]] = graph.rotations[edges[forward]]
    steps[graph.sources[edges[~forward]]] = graph.rotations[edges[~forward]].mT
    return orthonormalise(_compose(visits, parents, steps))


def spectral(graph: Connection, random: np.random.Generator) -> Array:
    """Round the d lowest eigenvectors of the connection Laplacian, normalised by the degrees."""
    d, nodes = graph.dimensions, graph.nodes
    frames = along_tree(graph, -graph.weights)
    root = np.sqrt(graph.laplacian.degrees)[:, None, None]
    shift = max(graph.cost(frames) / graph.trace, 1e-12)

    def as_rows(columns: Array) -> Array:
        return columns.reshape(nodes, d, -1).mT

    def as_columns(rows: Array) -> Array:
        return rows.mT.reshape(nodes * d, -1)

    # Frames that fit exactly would be eigenvectors already; a little noise costs nothing.
    start = root * (frames + math.sqrt(shift) / 100 * random.standard_normal(frames.shape))
    with warnings.catch_warnings(action="ignore"):  # A start need not have converged.
        _, vectors = lobpcg(
            lambda x: as_columns(graph.product(as_rows(x) / root) / root),
            as_columns(start),
            M=lambda x: as_columns(root * graph.precondition(frames, root * as_rows(x), shift)),
            largest=False,
            tol=3e-3,
            maxiter=_MOST_STEPS,
        )
    return nearest_rotations(as_rows(vectors))


def cycle_errors(graph: Connection) -> Array:
    """For each edge, the least angle by which a cycle of up to four edges fails to close; or π."""
    links = link(graph.nodes, graph.sources, graph.targets)
    steps = np.empty((2 * links.edges, *graph.rotations.shape[1:]))
    steps[links.forward], steps[links.reverse[links.forward]] = graph.rotations, graph.rotations.mT
    least = _least_misfits(links.starts, links.neighbours, steps)
    least = np.minimum(least[links.forward], least[links.reverse[links.forward]])
    return 2 * np.arcsin(np.sqrt(np.minimum(least / 8, 1)))


@kernel
def _compose(visits: Array, parents: Array, steps: Array) -> Array:
    frames = steps.copy()
    for node in visits[1:]:
        _multiply(frames, parents[node], steps, node, frames, node)
    return frames


@kernel
def _multiply(left: Array, i: int, right: Array, j: int, out: Array, k: int) -> None:
    for a in range(left.shape[1]):
        for c in range(left.shape[1]):
            total = 0.0
            for b in range(left.shape[1]):
                total += left[i, a, b] * right[j, b, c]
            out[k, a, c] = total


@kernel
def _least_misfits(starts: Array, neighbours: Array, steps: Array) -> Array:
    """From each node, compare the paths of one or two edges that arrive at the same place.

    Paths must leave towards different neighbours: a wrong measurement is often listed twice.
    """
    least, d = np.full(len(neighbours), 8.0), steps.shape[1]
    most = _MOST_NEIGHBOURS * (_MOST_NEIGHBOURS + 1)
    first, last = np.empty(most, np.int64), np.empty(most, np.int64)
    rival, products = np.empty(most, np.int64), np.empty((most, d, d))
    latest = np.full(len(starts), -1)
    identity = np.zeros((1, d, d))
    for a in range(d):
        identity[0, a, a] = 1.0
    for node in range(len(starts) - 1):
        count = 0
        for out in range(starts[node], min(starts[node + 1], starts[node] + _MOST_NEIGHBOURS)):
            begin, stop = starts[neighbours[out]], starts[neighbours[out] + 1]
            for onward in range(begin - 1, min(stop, begin + _MOST_NEIGHBOURS)):
                slot = onward if onward >= begin else out
                if neighbours[slot] == node:
                    continue
                first[count], last[count], rival[count] = out, slot, latest[neighbours[slot]]
                latest[neighbours[slot]] = count
                count += 1
        for path in range(count):
            if rival[path] >= 0 or latest[neighbours[last[path]]] != path:
                if first[path] == last[path]:
                    _multiply(identity, 0, steps, first[path], products, path)
                else:
                    _multiply(steps, first[path], steps, last[path], products, path)
            other = rival[path]
            while other >= 0:
                if neighbours[first[path]] != neighbours[first[other]]:
                    misfit = 0.0
                    for a in range(d):
                        for b in range(d):
                            misfit += (products[path, a, b] - products[other, a, b]) ** 2
                    for slot in (first[path], last[path], first[other], last[other]):
                        least[slot] = min(least[slot], misfit)
                other = rival[other]
        for path in range(count):
            latest[neighbours[last[path]]] = -1
    return least
