"""Accuracy of `planted.communities`, beside igraph's Leiden.

    python benchmarks/communities.py [blocks] [null] [contextual] [real] [others]

Needs ``pip install igraph``. ``real`` reads the graphs in the folder ``$PLANTED_DATA/networks``.
"""

import os
import random
import sys
from pathlib import Path

import igraph
import networkx
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_mutual_info_score as ami

import planted
from planted.networks import limit, simulate


def accuracy(truth, found):
    shared = pd.crosstab(np.asarray(truth), np.asarray(found)).to_numpy()
    return shared[linear_sum_assignment(shared, maximize=True)].sum() / len(truth)


def leiden(nodes, sources, targets, seed=0):
    random.seed(seed)
    graph = igraph.Graph(nodes, np.column_stack([sources, targets])).simplify()
    return np.array(graph.community_leiden("modularity").membership)


def blocks():
    print("Two groups, 100,000 nodes, degree 5, nothing given; means of 3 draws")
    for snr in 1.1, 1.3, 1.6:
        rows = []
        for seed in range(3):
            graph, truth, _ = simulate(nodes=100_000, snr=snr, rng=seed)
            result = planted.communities(graph)
            group, sure = result.table["group"], result.table["confidence"].mean()
            right = accuracy(truth, group)
            peer = ami(truth, leiden(len(truth), *sparse.triu(graph).nonzero()))
            rows.append([group.nunique(), ami(truth, group), peer, right, sure, abs(sure - right)])
        groups, ours, peer, right, sure, _ = np.mean(rows, axis=0)
        print(
            f"  λ {snr}: {groups:g} groups, AMI {ours:.3f} (Leiden {peer:.3f}), accuracy "
            f"{right:.3f} (limit {limit(snr=snr)['accuracy']:.3f}), confidence {sure:.3f}, "
            f"largest gap {np.max(rows, axis=0)[-1]:.3f}"
        )


def null(sizes=((100, 200), (1000, 200), (10_000, 20), (100_000, 40))):
    print("Graphs without groups: how many are found")
    for nodes, draws in sizes:
        for tail in None, 2.5:
            graphs = (simulate(nodes=nodes, snr=0, tail=tail, rng=seed)[0] for seed in range(draws))
            p = np.array([planted.communities(graph).summary["p_value"] for graph in graphs])
            print(
                f"  {nodes:>7,} nodes, {'power law' if tail else 'random':9}: "
                f"{np.sum(p <= 0.05)} of {draws}; p ≤ 0.5 in {np.mean(p <= 0.5):.0%}"
            )


def contextual(draws=10):
    print(f"Contextual, 4000 nodes, 2000 features, λ² = μ²/γ = 0.7; {draws} draws")
    model = {"nodes": 4000, "snr": 0.7**0.5, "features": 2000, "feature_snr": 1.4**0.5}
    rows = []
    for seed in range(draws):
        graph, truth, features = simulate(**model, rng=seed)
        result = planted.communities(graph, features=features)
        found = result.summary["found"]
        given = result if found else planted.communities(graph, features=features, groups=2)
        overlap = 2 * accuracy(truth, given.table["group"]) - 1
        rows.append([found, overlap * found, overlap, 2 * given.table["confidence"].mean() - 1])
    found, free, given, claimed = np.mean(rows, axis=0)
    print(
        f"  found in {found:.0%}; overlap {free:.3f} with nothing given, {given:.3f} with 2 groups "
        f"(claimed {claimed:.3f}, limit {limit(**model)['overlap']:.3f})"
    )


def real_graphs():
    folder = Path(os.environ["PLANTED_DATA"], "networks")
    clubs = networkx.read_graphml(folder / "karate.graphml", int).nodes(data="club")
    yield "karate", folder / "karate.graphml", None, pd.Series(dict(clubs))
    for name in "football", "adjnoun", "polblogs":
        text = (folder / f"{name}.gml").read_text().replace("graph [", "graph [ multigraph 1", 1)
        values = dict(networkx.parse_gml(text).nodes(data="value"))
        yield name, folder / f"{name}.gml", None, pd.Series(values)
    departments = np.loadtxt(folder / "email-Eu-core-department-labels.txt", int)
    yield "email", folder / "email-Eu-core.txt", None, pd.Series(*departments.T[::-1])
    for name, edges in ("cora", "cora_edges.txt"), ("texas", "texas_edges.csv"):
        labels = pd.read_csv(folder / f"{name}_labels.csv", index_col="node")["label"]
        yield name, folder / edges, folder / f"{name}_features.mtx", labels


def real():
    print("Real graphs: AMI with the default seed (and its range over 4 more, for groups given)")
    rows = {}
    for name, path, features, labels in real_graphs():
        graph = planted.read_graph(path)
        truth, groups = labels[graph.nodes].to_numpy(), labels.nunique()
        given = [
            planted.communities(graph, features=features, groups=groups, rng=seed).table
            for seed in (None, 1, 2, 3, 4)
        ]
        free = planted.communities(graph, features=features)
        # Blogs without a link cannot be placed by any method.
        kept = (given[0]["degree"] > 0).to_numpy() | (name != "polblogs")
        scores = [ami(truth[kept], table["group"][kept]) for table in given]
        peers = [leiden(len(truth), graph.sources, graph.targets, seed) for seed in range(5)]
        rows[name] = {
            "given": scores[0],
            "lowest": min(scores),
            "highest": max(scores),
            "accuracy": accuracy(truth[kept], given[0]["group"][kept]),
            "confidence": given[0]["confidence"][kept].mean(),
            "nothing given": ami(truth[kept], free.table["group"][kept]),
            "groups": free.summary["groups"],
            "Leiden": np.mean([ami(truth[kept], peer[kept]) for peer in peers]),
        }
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


def others():
    print("Other models, nothing given")
    models = {
        "unlike nodes link": {"snr": -1.5},
        "sizes 1:4": {"sizes": [1, 4], "snr": 1.5},
        "power-law degrees": {"tail": 2.5, "snr": 1.3},
        "4 groups": {"groups": 4, "snr": 1.5},
        "3 colours": {"groups": 3, "degree": 12, "snr": -1.5},
        "10 unequal groups": {"groups": 10, "sizes": range(3, 13), "degree": 10, "snr": 2},
        "100 groups": {"groups": 100, "degree": 16, "snr": 2.8},
    }
    for name, model in models.items():
        graph, truth, _ = simulate(nodes=10_000, **model, rng=0)
        table = planted.communities(graph).table
        peer = leiden(len(truth), *sparse.triu(graph).nonzero())
        print(
            f"  {name:18} {table['group'].nunique():3} groups, AMI {ami(truth, table['group']):.3f}"
            f" (Leiden {peer.max() + 1}, {ami(truth, peer):.3f}), accuracy "
            f"{accuracy(truth, table['group']):.3f}, confidence {table['confidence'].mean():.3f}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (blocks, null, contextual, real, others)}
    for name in sys.argv[1:] or parts:
        parts[name]()
