"""Pieces of a graph that share nothing are no group, though a model of few groups may lump them."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from planted.propagation import Links

Array = np.ndarray

_CYCLES = 3
"""A piece is well knit with this many independent cycles, as a clique of four nodes has."""


def kept_apart(links: Links, beliefs: Array, words: sparse.csr_array | None, most: int) -> Array:
    """Give a well-knit piece its own copy of each group that is mostly in another piece.

    Pieces that share a column of `words` are one. There are at most `most` groups in the end.
    """
    graph = links.matrix()
    if words is not None:
        graph = sparse.block_array([[graph, words], [words.T, None]], format="csr")
    # For a symmetric matrix, strong components are the same, and need no transpose.
    pieces = csgraph.connected_components(graph, connection="strong")[1][: links.nodes]
    cycles = np.bincount(pieces, links.degrees / 2 - 1) + 1
    if np.count_nonzero(cycles >= _CYCLES) < 2:
        return beliefs
    knit, assigned = np.flatnonzero(cycles[pieces] >= _CYCLES), beliefs.argmax(axis=1)
    cells = np.column_stack([assigned[knit], pieces[knit]])
    cells, sizes = np.unique(cells, axis=0, return_counts=True)
    cells = cells[np.argsort(-sizes, kind="stable")]
    strays = np.delete(cells, np.unique(cells[:, 0], return_index=True)[1], axis=0)
    strays = strays[: max(most - beliefs.shape[1], 0)]
    wider = np.pad(beliefs, [(0, 0), (0, len(strays))])
    for column, (group, piece) in enumerate(strays, beliefs.shape[1]):
        rows = knit[pieces[knit] == piece]
        if np.isin(assigned[rows], group).all():  # The piece is whole, so none of it is in doubt.
            wider[rows], wider[rows, column] = 0, 1
        else:
            wider[rows, column], wider[rows, group] = wider[rows, group], 0
    return wider
