"""Belief propagation: each node tells each neighbour what it would believe without that neighbour.

The model gives the states s of all nodes the weight

    ∏ᵢ exp(bias[sᵢ] + fields[i, sᵢ])
    × ∏_edges affinity[kind, sᵢ, sⱼ]
    × exp(−½ Σᵢⱼ θᵢ θⱼ rates[sᵢ, sⱼ]).

The last factor is for models in which a missing edge is evidence too, as in the block model. It
couples all pairs weakly, so it acts through one mean field. Without it, and on a tree, the
beliefs, the counts of pairs and the evidence are exact.

Signed pairs are two states and two kinds of edge:

>>> from planted.propagation import link
>>> links = link(3, np.array([0, 1]), np.array([1, 2]))
>>> agree = np.array([[0.9, 0.1], [0.1, 0.9]])
>>> state = Propagation(links, np.full((3, 2), 0.5), kinds=np.array([0, 1]))
>>> fields = np.array([[0, -np.inf], [0, 0], [0, 0]])  # The first node's state is known.
>>> for _ in range(3):
...     sweep = state.sweep(np.stack([agree, 1 - agree]), fields=fields)
>>> state.beliefs[:, 0].astype(float).round(2)
array([1.  , 0.9 , 0.18])
"""

from typing import NamedTuple

import numpy as np

from planted.propagation.kernels import sweep_nodes
from planted.propagation.links import Links

_UNROLLED = 4
"""Up to this many states, the kernel is compiled for the exact number."""


class Sweep(NamedTuple):
    """What one pass over the nodes measured: all that a step of EM needs."""

    pairs: np.ndarray
    """(kinds, states, states): the expected number of slots whose two ends are in these states."""
    sizes: np.ndarray
    """(states,): the expected number of nodes in each state."""
    log_evidence: float
    """Bethe's estimate of the log of the total weight, once the messages have settled."""
    change: float
    """The mean over nodes of the total variation between the old and the new belief."""


class Propagation:
    """The messages on a graph, and the beliefs that they imply.

    Parameters
    ----------
    links : Links
        The graph.
    start : (nodes, states) array
        First beliefs, which are also the first messages.
    kinds : (edges,) or (2, edges) array of whole numbers below 256, optional
        Which affinity each edge has. By default all have the first. A directed edge has two kinds,
        as seen from its source and from its target, whose affinities are each other's transpose.
    exposure : (nodes,) array, optional
        θ, each node's weight in the mean field. By default 1.

    Attributes
    ----------
    beliefs : (nodes, states) float32
        The probability of each state.
    mass : (states,) array
        The total exposure in each state.
    """

    def __init__(
        self,
        links: Links,
        start: np.ndarray,
        *,
        kinds: np.ndarray | None = None,
        exposure: np.ndarray | None = None,
    ) -> None:
        self.links = links
        self.beliefs = np.array(start, np.float32, order="C")
        self.messages = self.beliefs.take(links.neighbours, axis=0)
        self.kinds = np.empty(0 if kinds is None else 2 * links.edges, np.uint8)
        if kinds is not None:
            both = np.broadcast_to(kinds, (2, links.edges))
            self.kinds[links.forward], self.kinds[links.reverse[links.forward]] = both
        self._directed = kinds is not None and kinds.ndim == 2
        self.exposure = np.ones(links.nodes) if exposure is None else exposure.astype(float)
        self.mass = self.exposure @ self.beliefs
        self._factors = np.empty((links.degrees.max(), self.beliefs.shape[1]), np.float32)

    def sweep(
        self,
        affinity: np.ndarray,
        *,
        bias: np.ndarray | None = None,
        fields: np.ndarray | None = None,
        rates: np.ndarray | None = None,
        damping: float = 0.0,
        one_between: bool = False,
    ) -> Sweep:
        """Update every node in turn.

        Parameters
        ----------
        affinity : (states, states) or (kinds, states, states) array
            Symmetric unless the edges are directed, and between 10⁻⁹ and 10⁹.
        bias : (states,) array, optional
            The log prior that all nodes share.
        fields : (nodes, states) array, optional
            Each node's own log-likelihood; −∞ rules a state out.
        rates : (states, states) array, optional
            The symmetric coupling of the mean field.
        damping : float
            The share of each old message that is kept.
        one_between : bool
            A promise that each affinity, and `rates`, has one value off the diagonal. The work
            then grows with the states and not their square, and only the diagonal of `pairs` is
            counted.
        """
        states = self.beliefs.shape[1]
        affinity = np.array(affinity, np.float32, order="C", ndmin=3)
        rates = np.zeros((states, states)) if rates is None else np.array(rates, float, order="C")
        pairs, sizes = np.zeros(affinity.shape), np.zeros(states)
        log_evidence, change = sweep_nodes(
            (0,) * states if states <= _UNROLLED else (states,),
            self.links.starts,
            self.links.reverse,
            self.kinds,
            self.messages,
            self.beliefs,
            affinity,
            np.zeros(states) if bias is None else np.array(bias, float),
            np.require(np.empty((0, states)) if fields is None else fields, np.float32, ["C", "W"]),
            self.exposure,
            rates,
            self.mass,
            np.float32(damping),
            one_between,
            self._factors,
            pairs,
            sizes,
        )
        pairs *= affinity
        return Sweep(
            pairs if self._directed else (pairs + pairs.swapaxes(1, 2)) / 2,
            sizes,
            log_evidence + self.mass @ rates @ self.mass / 2,
            change / (2 * self.links.nodes),
        )
