"""Neighbour graphs: each node is linked to those nearest to it, in a space that we do not see.

Two things give one away. Its degrees are narrow, or pile up at a floor, the k of "k nearest". And
the boundaries of its tiles are full of triangles, because nearness does not stop at them.
"""

import numpy as np
from scipy import sparse

from planted.networks import triangles
from planted.networks.description import Description
from planted.networks.ladder import Ladder, without_crumbs
from planted.networks.moves import renumbered, settle
from planted.networks.simplify import Network
from planted.networks.valleys import join_tiles
from planted.propagation import Links

Array = np.ndarray

FINEST = 4.0
"""The highest resolution at which finer levels are sought within the clouds."""
_TILE_LINKS = 8000
"""The resolution of the tiles is the number of links over this: tiles of a few hundred nodes."""
_SCRAP = 0.01
"""Pieces with less than this share of the nodes, and no more than a node's reach, are no clouds."""


def nearness_needed(network: Network) -> float | None:
    """How many times a block model's triangles the boundaries must hold, given these degrees.

    None if no neighbour graph has such degrees. Where two steps reach everyone, as among the
    pupils of a school, groups overlap in triangles without any space, so more are needed.
    """
    links, degrees = network.links, network.links.degrees[network.links.degrees > 0]
    if network.sides is not None:
        return None
    if network.arrows is not None:
        sources, targets = links.ends()
        sent = np.bincount(np.append(sources[network.arrows >= 0], targets[network.arrows <= 0]))
        if sent.min() >= max(sent.max() - 1, 3):
            return 1.0
    floor, mean = np.quantile(degrees, 0.01), degrees.mean()
    if floor >= 3 and np.mean(degrees <= 1.1 * floor) >= 0.1:
        return 1.1
    if degrees.std() < mean / 2:
        return 1.1 if 2 * mean**2 < len(degrees) else 4.0
    return None


def tiles(ladder: Ladder, needed: float) -> Array | None:
    """Small groups that cover the graph, if it is a neighbour graph."""
    links = ladder.description.links
    resolution = links.edges / _TILE_LINKS
    resolutions = [resolution] if resolution > 2 else [0.5, 1.0, 2.0]
    levels = [ladder.propose(ladder.description.plain, each) for each in resolutions]
    ladder.levels.clear()
    if triangles.straddling(links, levels[-1].groups) < needed:
        return None
    return max(levels, key=lambda level: (level.count > 1, level.gain)).groups


def finest(ladder: Ladder, needed: float) -> Array | None:
    """The same from a whole ladder, for clouds so small and apart that `tiles` cut none."""
    groups = max(ladder.levels, key=lambda level: level.gain).groups
    return groups if triangles.straddling(ladder.description.links, groups) >= needed else None


def clouds(description: Description, tiles: Array) -> tuple[Array, float]:
    """The natural groups, and the p-value against one smooth cloud."""
    links = description.links
    # A shortcut closes no triangle, so it says nothing about which tiles are side by side.
    cut = np.flatnonzero(~description.inside(tiles))
    ties, ends = np.zeros(links.edges, np.float32), (end[cut] for end in description.ends)
    ties[cut] = triangles.shared_neighbours(links.starts, links.neighbours, *ends) + 0.01
    groups, p_value = join_tiles(
        links, description.plain._replace(scores=links.spread(ties)), tiles
    )
    sizes, reach = np.bincount(groups), 2 * links.edges / links.nodes
    # Near the threshold of percolation, a graph of one cloud sheds scraps.
    loose = np.bincount(groups, links.degrees) < 0.75 * reach * sizes
    scraps = loose & (sizes < _SCRAP * links.nodes)
    groups = renumbered(np.where(scraps[groups], sizes.argmax(), groups))
    if not groups.any():
        return groups, max(p_value, 0.051)
    settled = without_crumbs(description.plain, settle(description.plain, 0.0, groups))
    apart = description.inside(groups).all() or p_value > 0.05
    return settled if settled.max() == groups.max() else groups, 1e-200 if apart else p_value


def votes(links: Links, groups: Array) -> Array:
    """(nodes, groups): the groups among each node's neighbours."""
    nodes = links.nodes
    ones = np.ones(len(links.neighbours), np.float32)
    counts = sparse.csr_array(
        (ones, groups[links.neighbours], links.starts), (nodes, groups.max() + 1)
    )
    shares = counts.toarray() ** 2  # A majority is right more often than its share.
    shares[links.degrees == 0] = np.bincount(groups)
    shares /= shares.sum(axis=1, keepdims=True)
    return shares
