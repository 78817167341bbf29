"""The verb: test for structure, fit the block model, and say how sure each assignment is."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from planted.core import progress
from planted.core.errors import PlantedError, check_count
from planted.core.randomness import Seed, generator
from planted.files.graph import Graph, as_graph, read_graph
from planted.networks import confidence, selection
from planted.networks.attach import attach_features, attach_labels
from planted.networks.blocks import Fit, Problem
from planted.networks.detection import LEVEL, detect
from planted.networks.features import prepare
from planted.networks.result import Communities
from planted.networks.simplify import simplify
from planted.networks.spectrum import Spectrum, hubs, spectrum
from planted.propagation import Links

MOST_GROUPS = 2000
_MOST_MESSAGES = 2_000_000_000
_CHOSEN_GROUPS, _CHOSEN_MESSAGES = 512, 400_000_000
"""Bounds on a number of groups that is chosen automatically."""
_DRAWN_EDGES = 200_000


def communities(
    graph: Any,
    *,
    features: Any = None,
    labels: Any = None,
    groups: int | None = None,
    degree_correction: bool | None = None,
    rng: Seed = None,
) -> Communities:
    """Find the groups in a network, or say that it has none.

    Parameters
    ----------
    graph : matrix, table, graph or path
        A SciPy or NumPy adjacency matrix, a table or list with a row for each edge, a networkx or
        igraph graph, or a file for `read_graph`. Direction, repeats and self-loops are ignored.
        So are weights, unless most pairs have an edge: then the heavier half is kept. The result's
        ``notes`` say what was done.
    features : table, matrix or path, optional
        Numbers or categories for each node: a table keyed by node, or a dense or sparse matrix
        whose row i is node i.
    labels : dict, Series, table or path, optional
        The groups of some nodes. They keep their names in the result.
    groups : int, optional
        The number of groups. By default it is that of the labels, or else is learned.
    degree_correction : bool, optional
        Whether a node's degree is kept from counting toward its group. By default it is, unless
        degrees vary only between groups.
    rng : int or Generator, optional
        The seed. Without one, every run gives the same answer.

    Returns
    -------
    Communities
        With a ``table`` of ``node, group, confidence``. If nothing is found there is one group,
        unless `groups` or `labels` asked for more.

    Examples
    --------
    >>> from planted.networks import simulate
    >>> result = communities(simulate(nodes=2000, degree=10, snr=2, groups=3, rng=0).graph)
    >>> result.summary["found"], result.summary["groups"]
    (True, 3)
    """
    settings = {"groups": groups, "degree_correction": degree_correction, "rng": rng}
    settings |= {"features": features is not None, "labels": labels is not None}
    random = generator(rng)
    graph = read_graph(graph) if isinstance(graph, str | PathLike) else as_graph(graph)
    names = None
    if features is not None:
        graph, features = attach_features(graph, features)
    if labels is not None:
        graph, labels, names = attach_labels(graph, labels)
    links, rank, notes = simplify(graph)
    graph = Graph(graph.nodes, rank[:0], rank[:0], notes=(*graph.notes, *notes))  # Free the edges.
    per_group = 2 * links.edges + 4 * links.nodes
    groups = _checked_groups(groups, names, links.nodes, per_group)
    most = groups or int(np.clip(_CHOSEN_MESSAGES // per_group, 4, _CHOSEN_GROUPS))
    most = min(most, links.nodes)

    with progress.stage("Testing for structure"):
        problem = Problem(
            links,
            None if features is None else prepare(features[np.argsort(rank)], random),
            None if labels is None else labels[np.argsort(rank)],
            corrected=degree_correction is not False,
        )
        least = (groups or 2) + 1
        p_value, vectors = detect(links, problem.features, least, most + 1, random)
    summary: dict[str, Any] = {"found": p_value <= LEVEL, "p_value": p_value}
    if most == 1 or (groups is None and p_value > LEVEL):
        beliefs = np.ones((links.nodes, 1), np.float32)
        return _result(graph, links, rank, beliefs, names, summary, settings)

    with progress.stage("Fitting the groups"):
        vectors = vectors or spectrum(links, least, most + 1, random)
        found = _fit(problem, vectors, groups, most, random)
        if selection.misled_by_features(problem, vectors, found):
            problem = replace(problem, features=None)
            found = _fit(problem, vectors, groups, most, random)
            graph = graph.noting("The features were left out: their groups are not the links'.")
        if groups and problem.features is None and selection.sets_hubs_apart(problem, found):
            # That spends one of the groups asked for on a few nodes. Can the rest fill them all?
            rest = links.without(hubs(links.degrees))
            if (others := spectrum(rest, least, most + 1, random)).sure_outliers >= groups - 1:
                problem, vectors = replace(problem, links=rest), others
                found = _fit(problem, vectors, groups, most, random)
                graph = graph.noting(
                    "The hubs would take a group of their own, so their links were unused."
                )
        if degree_correction is None and (plain := selection.without_correction(problem, found)):
            found, problem = plain, replace(problem, corrected=False)
    with progress.stage("Weighing the doubt"):
        beliefs, method = _probabilities(problem, vectors, found, p_value, random)
    summary |= {"rates": found.form, "degree_corrected": problem.corrected}
    summary |= {"converged": found.converged, "confidence_from": method}
    if groups is None and len(found.used) > 0.9 * most and most < links.nodes:
        note = f"There may be more groups than the {most} that were tried. Set groups to try more."
        graph = graph.noting(note)
    return _result(graph, links, rank, beliefs, names, summary, settings)


def _fit(
    problem: Problem, vectors: Spectrum, groups: int | None, most: int, random: np.random.Generator
) -> Fit:
    if groups is None:
        return selection.choose_groups(problem, vectors, most, random)
    return selection.with_groups(problem, vectors, groups, random)


def _checked_groups(
    groups: int | None, names: pd.Index | None, nodes: int, per_group: int
) -> int | None:
    check_count("groups", groups)
    if names is not None:
        groups = groups or max(len(names), min(2, nodes))
        if groups < len(names):
            raise PlantedError(
                f"The labels name {len(names)} groups, so groups cannot be {groups}."
            )
    most = min(nodes, MOST_GROUPS, max(_MOST_MESSAGES // per_group, 2))
    if groups and groups > most:
        raise PlantedError(f"This graph can be split into at most {most:,} groups, not {groups:,}.")
    return groups


def _probabilities(
    problem: Problem, vectors: Spectrum, found: Fit, p_value: float, random: np.random.Generator
) -> tuple[np.ndarray, str]:
    beliefs, method = found.beliefs, "posterior"
    if confidence.misfits(problem, vectors, found, random):
        beliefs, method = confidence.resampled(problem, vectors, found, random), "resampling"
    if p_value > LEVEL and problem.labels is None:
        # A partition forced on what may be noise: the model's own certainty cannot be trusted.
        trust = LEVEL / p_value
        beliefs = trust * beliefs + np.float32((1 - trust) / found.groups)
    return beliefs, method


def _result(
    graph: Graph,
    links: Links,
    rank: np.ndarray,
    beliefs: np.ndarray,
    names: pd.Index | None,
    summary: dict[str, Any],
    settings: dict[str, Any],
) -> Communities:
    """Number the groups from the largest, unless labels name them, and restore the nodes' order."""
    groups = beliefs.shape[1]
    if names is None:
        sizes = np.bincount(beliefs.argmax(axis=1), minlength=groups)
        beliefs = beliefs.take(np.argsort(-sizes, kind="stable"), axis=1)
        names = pd.RangeIndex(groups)
    elif groups > len(names):
        first = names.max() + 1 if names.dtype.kind in "iu" else None
        extra = range(groups - len(names))
        names = names.append(
            pd.Index([f"unlabelled {k + 1}" if first is None else first + k for k in extra])
        )
    assigned = beliefs.argmax(axis=1)
    sources, targets = links.ends()
    compact = assigned.astype(np.int16)
    pairs = compact[sources].astype(np.int32) * groups + compact[targets]
    counts = np.bincount(pairs, minlength=groups**2).reshape(groups, groups)
    shown = np.random.default_rng(0).choice(links.edges, min(links.edges, _DRAWN_EDGES), False)
    ends = np.column_stack([sources[shown], targets[shown]])
    probabilities, assigned = beliefs.take(rank, axis=0), assigned[rank]
    # Further digits are rounding, and would double the time to save a long table.
    sure = probabilities[np.arange(links.nodes), assigned].astype(float).round(6)
    table = pd.DataFrame({"node": graph.nodes, "group": names[assigned], "confidence": sure})
    table["degree"] = links.degrees[rank]
    summary |= {"groups": groups, "nodes": links.nodes, "edges": links.edges}
    summary |= {"mean_confidence": sure.mean(), "notes": graph.notes}
    return Communities(
        table=table,
        summary=summary,
        settings=settings,
        probabilities=probabilities,
        names=names.tolist(),
        blocks=counts + counts.T - np.diag(np.diag(counts)),
        edges=np.argsort(rank, kind="stable").astype(np.int32)[ends],
    )
