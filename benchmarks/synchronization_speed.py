"""Time `planted.synchronize`: beside GTSAM's Shonan averaging, at scale, and from the shell.

    pip install gtsam
    python benchmarks/synchronization_speed.py peer FILE.g2o ...
    python benchmarks/synchronization_speed.py scale
    python benchmarks/synchronization_speed.py shell

GTSAM and the large graphs take many seconds, so each runs once.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from synchronization_accuracy import mesh
from timing import race, shell

import planted
from planted.files.pose_model import as_matrices
from planted.synchronization import simulate
from planted.synchronization.simulation import measure_rotations


def once(work):
    """The answer and its seconds, for work too long to repeat."""
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def cost(poses, rotations):
    predicted = rotations[poses.sources] @ as_matrices(poses.rotations)
    return np.sum((rotations[poses.targets] - predicted) ** 2)


def shonan(poses):
    """With GTSAM's defaults and unit weights, from the file's poses: its random start is slower."""
    import gtsam

    unit = gtsam.noiseModel.Unit.Create(3)
    edges = zip(poses.sources, poses.targets, as_matrices(poses.rotations), strict=True)
    measured = [gtsam.BinaryMeasurementRot3(i, j, gtsam.Rot3(turn), unit) for i, j, turn in edges]
    guesses = gtsam.Values()
    for node, rotation in enumerate(as_matrices(poses.guesses[:, 3:])):
        guesses.insert(node, gtsam.Rot3(rotation))

    values, seconds = once(lambda: gtsam.ShonanAveraging3(measured).run(guesses, 3, 30)[0])
    return np.array([values.atRot3(node).matrix() for node in range(len(poses.nodes))]), seconds


def peer(*files):
    for file in files:
        poses = planted.read_poses(file)
        plain = partial(planted.synchronize, poses, weighted=False, robust=False)
        result, default = plain(), partial(planted.synchronize, poses)
        seconds, default = race(3, plain=plain, default=default).values()
        print(
            f"{Path(file).name}: cost {cost(poses, result.rotations):.8g}, gap "
            f"{result.summary['gap']:.1g}, {seconds:.3f} s ({default:.3f} s with the defaults)"
        )
        rotations, theirs = shonan(poses)
        ratio = theirs / seconds
        print(
            f"  GTSAM: cost {cost(poses, rotations):.8g}, {theirs:.2f} s, {ratio:.0f} times as long"
        )


def scale():
    random = np.random.default_rng(0)
    planted.synchronize(measure_rotations(mesh(300, random), 300, 3, 0.05, 0.2, random)[0])
    planted.synchronize(simulate(nodes=300, degree=10, rng=0).measurements)
    for nodes in 10_000, 100_000:
        rotations = partial(simulate, group="rotations", nodes=nodes, rng=0)
        jobs = {
            "random graph": rotations(),
            "random graph, 20% wrong": rotations(wrong=0.2),
            "mesh, 20% wrong": measure_rotations(mesh(nodes, random), nodes, 3, 0.05, 0.2, random),
            "signed pairs": simulate(nodes=nodes, degree=10, rng=0),
        }
        for name, job in jobs.items():
            result, seconds = once(partial(planted.synchronize, job.measurements))
            verdict = result.summary.get("certified", result.summary.get("found"))
            print(f"{nodes:,} nodes, {name}: {seconds:.2f} s; certified or found: {verdict}")


def commands():
    jobs = ("signs", 400), ("signs", 4000), ("rotations", 1000), ("rotations", 10_000)
    with tempfile.TemporaryDirectory() as folder:
        for group, nodes in jobs:
            shell("simulate", "synchronize", "--group", group, "--nodes", nodes, "-o", folder)
            file = Path(folder, "matrix.npy" if group == "signs" else "pairs.csv")
            run = min(shell("synchronize", file, "-o", Path(folder, "out")) for _ in range(2))
            print(
                f"{nodes:,} {group}, with the report: {run.seconds:.2f} s, {run.megabytes:.0f} MB"
            )


if __name__ == "__main__":
    {"peer": peer, "scale": scale, "shell": commands}[sys.argv[1]](*sys.argv[2:])
