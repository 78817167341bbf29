"""Speed of `planted.communities`, with nothing given, beside igraph's Leiden.

    python benchmarks/communities_speed.py [leiden] [neighbours] [large] [small]

Needs ``pip install igraph``. Leiden's time excludes building its graph; ours includes everything
after the SciPy matrix. ``large`` and ``small`` run the command, to measure memory too.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from timing import race, shell

import planted
from planted.networks import simulate


def edges(graph):
    return np.column_stack(sparse.triu(graph).nonzero())


def leiden():
    import igraph

    models = [
        {"nodes": 100_000, "snr": 1.6},
        {"nodes": 100_000, "snr": 1.1},
        {"nodes": 100_000, "snr": 0},
        {"nodes": 100_000, "snr": 1.6, "groups": 4},
        {"nodes": 10_000, "snr": 1.6},
        {"nodes": 10_000, "snr": 2.5, "groups": 30, "degree": 16},
    ]
    for model in models:
        graph = simulate(**model, rng=1).graph
        peer = igraph.Graph(graph.shape[0], edges(graph))
        ours, theirs = race(
            3,
            ours=partial(planted.communities, graph),
            theirs=partial(peer.community_leiden, "modularity"),
        ).values()
        print(f"{model}: {ours:.2f} s, Leiden {theirs:.2f} s, ratio {theirs / ours:.2f}")


def neighbours():
    """In CPU time, so run it with PLANTED_THREADS=1."""
    import igraph
    from communities_kinds import cloud_graph, geometric, small_world
    from sklearn.metrics import adjusted_mutual_info_score as ami

    rng = np.random.default_rng(0)
    for nodes in 10_000, 100_000:
        clouds, truth = cloud_graph(rng, nodes, 8, 8, 8)
        graphs = {"eight clouds": clouds, "geometric": geometric(rng, nodes)}
        for name, graph in (graphs | {"small world": small_world(rng, nodes)}).items():
            peer = igraph.Graph(nodes, edges(graph + graph.T))
            runs = partial(planted.communities, graph), partial(peer.community_leiden, "modularity")
            groups, times = runs[0]().table["group"], [[], []]
            for _ in range(3):
                for run, seconds in zip(runs, times, strict=True):
                    start = time.process_time()
                    run()
                    seconds.append(time.process_time() - start)
            ours, theirs = np.median(times, axis=1)
            print(
                f"{nodes:,} nodes, {name}: {ours:.2f} s, Leiden {theirs:.2f} s, "
                f"{ours / theirs:.1f} times; {groups.nunique()} groups",
                f"AMI {ami(truth, groups):.3f}" * (graph is clouds),
                flush=True,
            )


def command(name, *arguments):
    run = shell("communities", *arguments)
    print(f"{name}: {run.seconds:.1f} s, {run.megabytes:.0f} MB. {run.lines[1]}")


def large():
    with tempfile.TemporaryDirectory() as folder:
        matrix, table = Path(folder, "graph.npz"), Path(folder, "edges.csv")
        planted.communities(simulate(snr=1.6, rng=1).graph)  # Compile first.
        for nodes in 400_000, 4_000_000:
            graph = simulate(nodes=nodes, snr=1.6, rng=1).graph
            sparse.save_npz(matrix, graph, compressed=False)
            command(f"{graph.nnz // 2:,} edges from a SciPy matrix", matrix)
        pd.DataFrame(edges(graph), columns=["source", "target"]).to_csv(table, index=False)
        command("The same from a CSV, with the report", table, "-o", Path(folder, "out"))


def small():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.npz")
        sparse.save_npz(path, simulate(nodes=150, degree=10, snr=2.2, groups=5, rng=1).graph)
        planted.communities(path)  # Compile first.
        command("150 nodes, with the report", path, "-o", Path(folder, "out"))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (leiden, neighbours, large, small)}
    for name in sys.argv[1:] or parts:
        parts[name]()
