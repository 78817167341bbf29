"""How a graph is laid out for passing messages.

Each edge has two *slots*, one in the row of each of its ends. A node's slots are adjacent, so it
reads its mail in one run of memory; `reverse` says where each reply goes.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from planted.core.jit import kernel


@dataclass(frozen=True)
class Links:
    """An undirected graph in compressed rows.

    Attributes
    ----------
    starts : (nodes + 1,) int32
        Node i owns the slots from ``starts[i]`` up to ``starts[i + 1]``.
    neighbours, reverse : (2 * edges,) int32
        For each slot, the node at the other end, and that node's slot for the same edge.
    forward : (edges,) int32
        For each edge, in the order given, its slot at the source.
    """

    starts: np.ndarray
    neighbours: np.ndarray
    reverse: np.ndarray
    forward: np.ndarray

    @property
    def nodes(self) -> int:
        return len(self.starts) - 1

    @property
    def edges(self) -> int:
        return len(self.forward)

    @property
    def degrees(self) -> np.ndarray:
        return np.diff(self.starts)

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The source and the target of each edge."""
        return self.neighbours.take(self.reverse.take(self.forward)), self.neighbours.take(
            self.forward
        )

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Copy one value for each edge to both of its slots."""
        slots = np.empty(len(self.neighbours), values.dtype)
        slots[self.forward] = slots[self.reverse[self.forward]] = values
        return slots

    def matrix(self, values: np.ndarray | None = None) -> sparse.csr_array:
        """The symmetric matrix with one value for each edge; by default, the adjacency."""
        data = np.ones(len(self.neighbours), np.float32) if values is None else self.spread(values)
        return sparse.csr_array((data, self.neighbours, self.starts), shape=(self.nodes,) * 2)

    def subgraph(self, kept: np.ndarray) -> "Links":
        """The same nodes, with only the edges that the mask `kept` marks."""
        sources, targets = self.ends()
        return link(self.nodes, sources[kept], targets[kept])

    def without(self, nodes: np.ndarray) -> "Links":
        """The same nodes, less every edge of those that the mask `nodes` marks."""
        sources, targets = self.ends()
        return self.subgraph(~(nodes[sources] | nodes[targets]))


def link(nodes: int, sources: np.ndarray, targets: np.ndarray) -> Links:
    """Lay out the edges between `sources` and `targets`, which count from 0 and hold no loop."""
    degrees = np.bincount(sources, minlength=nodes) + np.bincount(targets, minlength=nodes)
    starts = np.concatenate([[0], np.cumsum(degrees)]).astype(np.int32)
    neighbours, reverse = (np.empty(2 * len(sources), np.int32) for _ in range(2))
    forward = np.empty(len(sources), np.int32)
    ends = (np.require(end, np.int32, ["C", "W"]) for end in (sources, targets))
    _fill(*ends, starts.copy(), neighbours, reverse, forward)
    return Links(starts, neighbours, reverse, forward)


@kernel
def _fill(
    sources: np.ndarray,
    targets: np.ndarray,
    free: np.ndarray,
    neighbours: np.ndarray,
    reverse: np.ndarray,
    forward: np.ndarray,
) -> None:
    for edge in range(len(sources)):
        source, target = sources[edge], targets[edge]
        here, there = free[source], free[target]
        free[source] += 1
        free[target] += 1
        neighbours[here], neighbours[there] = target, source
        reverse[here], reverse[there] = there, here
        forward[edge] = here
