"""Speed of `planted.communities`, with nothing given, beside igraph's Leiden.

    python benchmarks/communities_speed.py [leiden] [large] [shell]

Needs ``pip install igraph``. Leiden's time excludes building its graph; ours includes everything
after the SciPy matrix. ``large`` and ``shell`` run in fresh processes, to measure memory too.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import planted
from planted.networks import simulate


def best_of(work, *arguments):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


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
        peer = igraph.Graph(graph.shape[0], np.column_stack(sparse.triu(graph).nonzero()))
        ours = best_of(planted.communities, graph)
        theirs = best_of(peer.community_leiden, "modularity")
        print(f"{model}: {ours:.2f} s, Leiden {theirs:.2f} s, ratio {theirs / ours:.2f}")


def measure(name, *arguments):
    """Run Python, and print its time and peak memory. A small go-between starts it, because a
    child's peak counts its parent's memory."""
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    command = [sys.executable, "-c", between, sys.executable, *map(os.fspath, arguments)]
    *lines, peak = subprocess.check_output(command, text=True).splitlines()
    print(
        f"{name}: {time.perf_counter() - start:.1f} s, {int(peak) * 1024 / 1e9:.2f} GB. {lines[1]}"
    )


def large():
    with tempfile.TemporaryDirectory() as folder:
        graph = simulate(nodes=4_000_000, snr=1.6, rng=1).graph
        matrix, table = Path(folder, "graph.npz"), Path(folder, "edges.csv")
        sparse.save_npz(matrix, graph, compressed=False)
        code = "import planted, sys; print(planted.communities(sys.argv[1]))"
        measure("10⁷ edges from a SciPy matrix", "-c", code, matrix)
        pd.DataFrame(np.column_stack(sparse.triu(graph).nonzero())).to_csv(
            table, index=False, header=["source", "target"]
        )
        measure("10⁷ edges from a CSV, by the command", "-m", "planted", "communities", table)


def shell():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.npz")
        sparse.save_npz(path, simulate(nodes=150, degree=10, snr=2.2, groups=5, rng=1).graph)
        planted.communities(path)  # Compile first.
        measure(
            "150 nodes, with the report",
            "-m",
            "planted",
            "communities",
            path,
            "-o",
            f"{folder}/out",
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (leiden, large, shell)}
    for name in sys.argv[1:] or parts:
        parts[name]()
