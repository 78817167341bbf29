"""From a network as given to the simple, undirected graph that the block model describes.

Nodes are numbered in the order of their ids and edges are sorted, so the answer cannot depend on
the order of a file's lines.
"""

import numpy as np
from scipy import sparse

from planted.core.errors import PlantedError
from planted.files.graph_model import Graph, id_order
from planted.propagation import Links, link

MOST_EDGES = 1_000_000_000


def simplify(graph: Graph) -> tuple[Links, np.ndarray, list[str]]:
    """Return the links, each given node's number in them, and sentences on what was changed."""
    nodes = len(graph.nodes)
    if not nodes:
        raise PlantedError("The graph has no nodes. Check that this is the right data.")
    if len(graph.sources) > MOST_EDGES:
        raise PlantedError(f"The graph has more than the limit of {MOST_EDGES:,} edges.")
    sources, targets, notes = _unweighted(graph)
    rank = np.arange(nodes, dtype=np.int32)
    if graph.nodes.dtype == object or not graph.nodes.is_monotonic_increasing:
        rank[id_order(graph.nodes)] = rank.copy()
        sources, targets = rank[sources], rank[targets]

    keys = np.minimum(sources, targets).astype(np.int64)
    keys <<= 32
    np.bitwise_or(keys, np.maximum(sources, targets), out=keys, dtype=np.int64, casting="unsafe")
    if loops := np.count_nonzero(sources == targets):
        keys = keys[sources != targets]
        notes.append(f"{loops:,} self-loop{'s were' if loops > 1 else ' was'} left out.")
    keys.sort()
    listed = len(keys)
    keys = keys[np.append(True, keys[1:] != keys[:-1])[:listed]]
    repeats = listed - len(keys)
    symmetric = repeats == len(keys) and 2 * np.count_nonzero(sources < targets) == listed
    if graph.directed or (repeats and not symmetric):
        notes.append(
            f"Direction and repeats were ignored: {listed:,} edges became {len(keys):,} "
            "undirected links."
        )
    elif graph.directed is None and not symmetric:
        notes.append("Each edge was taken as undirected.")
    return link(nodes, keys >> 32, keys & 0xFFFFFFFF), rank, notes


def _unweighted(graph: Graph) -> tuple[np.ndarray, np.ndarray, list[str]]:
    sources, targets, weights = graph.sources, graph.targets, graph.weights
    if weights is None or not len(weights):
        return sources, targets, []
    if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
        edge = wrong.argmax()
        remedy = "For signed links, use synchronize." if weights[edge] < 0 else "Mend or drop it."
        raise PlantedError(
            f"The edge from {graph.nodes[sources[edge]]} to {graph.nodes[targets[edge]]} has "
            f"weight {weights[edge]}, but weights must be finite and not negative. {remedy}"
        )
    notes = []
    if not weights.all():
        notes.append(f"{np.count_nonzero(weights == 0):,} edges of weight 0 were left out.")
        sources, targets, weights = (column[weights != 0] for column in (sources, targets, weights))
    if not len(weights) or weights.min() == weights.max():
        return sources, targets, notes
    if (heavy := _heavier_half(len(graph.nodes), sources, targets, weights)) is not None:
        notes.append(
            "Most pairs have an edge, so only those heavier than the median pair were kept, "
            "each counting once."
        )
        return sources[heavy], targets[heavy], notes
    notes.append(
        f"Weights ({weights.min():g} to {weights.max():g}) were ignored: every link counts "
        "once. If the weak ones are noise, drop them first."
    )
    return sources, targets, notes


def _heavier_half(
    nodes: int, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray | None:
    """Where most pairs are linked, the groups lie in the weights: mark the edges to keep."""
    if 4 * len(sources) <= nodes * (nodes - 1):
        return None
    totals = sparse.coo_array((weights.astype(float), (sources, targets)), (nodes, nodes)).toarray()
    totals = totals + totals.T
    pairs = totals[np.tri(nodes, k=-1, dtype=bool)]
    if not len(pairs) or not (middle := np.median(pairs)) or pairs.min() == pairs.max():
        return None
    own = totals[sources, targets]
    return own > middle if middle < pairs.max() else own == middle
