"""Time `planted.synchronize`: beside GTSAM's Shonan averaging, at scale, and from the shell.

    pip install gtsam
    python benchmarks/synchronization_speed.py peer FILE.g2o ...
    python benchmarks/synchronization_speed.py full FILE.g2o ...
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
        plain = partial(planted.synchronize, poses, weighted=False, robust=False, refine=False)
        result, seconds = plain(), race(3, plain=plain)["plain"]
        print(
            f"{Path(file).name}: cost {cost(poses, result.rotations):.8g}, gap "
            f"{result.summary['gap']:.1g}, {seconds:.3f} s"
        )
        rotations, theirs = shonan(poses)
        ratio = theirs / seconds
        print(
            f"  GTSAM: cost {cost(poses, rotations):.8g}, {theirs:.2f} s, {ratio:.0f} times as long"
        )


def full(*files):
    """Whole poses, with both programs' defaults. GTSAM works out both costs; times are CPU's."""
    import gtsam

    def timed(work):
        start = time.process_time()
        return work(), time.process_time() - start

    for file in files:
        poses = planted.read_poses(file)
        space, first = poses.dimensions == 3, int(poses.nodes[0])
        graph, start = gtsam.readG2o(file, space)
        held = gtsam.NonlinearFactorGraph(graph)
        tight = gtsam.noiseModel.Isotropic.Sigma(6 if space else 3, 1e-4)
        if space:
            held.addPriorPose3(first, start.atPose3(first), tight)
        else:
            held.addPriorPose2(first, start.atPose2(first), tight)
        theirs, peer = timed(gtsam.LevenbergMarquardtOptimizer(held, start).optimize)
        planted.synchronize(poses)
        result, seconds = timed(partial(planted.synchronize, poses))
        with tempfile.TemporaryDirectory() as folder:
            result.write_g2o(f"{folder}/poses.g2o")
            ours = gtsam.readG2o(f"{folder}/poses.g2o", space)[1]
        print(
            f"{Path(file).name}: cost {graph.error(ours):.8g} in {seconds:.3f} s, with "
            f"{len(result.wrong)} edges dropped; GTSAM {graph.error(theirs):.8g} in {peer:.3f} s"
        )
        if (truth := Path(file.replace(".g2o", "_gt.g2o"))).exists():
            true = planted.read_poses(truth).guesses[:, :2] @ [1, 1j]
            for name, values in ("ours", ours), ("GTSAM's", theirs):
                found = gtsam.utilities.extractPose2(values)[:, :2] @ [1, 1j]
                found, true = found - found.mean(), true - true.mean()
                errors = found * np.exp(1j * np.angle(np.vdot(found, true))) - true
                print(f"  position error, {name}: {np.sqrt(np.mean(abs(errors) ** 2)):.3f}")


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
    {"peer": peer, "full": full, "scale": scale, "shell": commands}[sys.argv[1]](*sys.argv[2:])
