"""The polymer against reference values, its exact identities and the KPZ exponents. Needs no peer.

The reference values come from independent NumPy programs: 29,529 samples of 256 steps on the line,
and the generating function on a fixed grid for the binary tree.

    python benchmarks/polymer_accuracy.py
"""

import numpy as np

from planted import polymer

STEPS = 256
NAMES = ("mean_mse", "mse", "overlap", "log_partition")
# (signal, assumed signal): the mean and standard error of each name; ln Z is per step.
LINE = {
    (0.5, 0.5): [(57.214, 0.77), (114.12, 0.93), (0.1525, 0.00024), (0.012003, 6.2e-05)],
    (1.0, 1.0): [(5.749, 0.1), (11.537, 0.13), (0.45132, 0.00022), (0.13022, 0.00022)],
    (2.0, 2.0): [(0.35896, 0.0079), (0.73058, 0.01), (0.85143, 0.00011), (1.189, 0.00065)],
    (1.0, 2.0): [(7.7895, 0.17), (11.455, 0.19), (0.51788, 0.00028), (-0.24151, 0.00049)],
}
# The overlap and E ln Z at depth 500.
TREE = {
    (0.8, 0.8): (0.00813, 507.24441),
    (1.5, 1.5): (0.993143, 1126.3982),
    (1.17741, 1.17741): (0.519265, 712.51117),
    (1.0, 2.0): (0.037629, 1171.1592),
}


def main():
    for (signal, assumed), expected in LINE.items():
        last = polymer.ensemble(
            signal=signal, assumed_signal=assumed, steps=STEPS, samples=30_000
        ).summary
        found = np.array([(last[name], last[f"{name}_se"]) for name in NAMES])
        found[-1] /= STEPS
        mean, error = np.transpose(expected)
        gaps = (found[:, 0] - mean) / np.hypot(found[:, 1], error)
        print(
            f"Line, signal {signal}, assumed {assumed}: off by {gaps.round(1)} standard errors; "
            f"mse / mean_mse = {last['mse'] / last['mean_mse']:.3f}, "
            f"p(truth) / Σp² = {last['filter_overlap'] / last['filter_self_overlap']:.3f}"
        )
    for (signal, assumed), expected in TREE.items():
        last = polymer.tree(signal=signal, assumed_signal=assumed, depth=500).summary
        gaps = np.array([last["overlap"], last["log_partition"]]) / expected - 1
        print(f"Tree, signal {signal}, assumed {assumed}: off by {abs(gaps).max():.0e}, relative")
    print(*polymer.exponents(signal=0, assumed_signal=1, steps=1024).describe(), sep="\n")


if __name__ == "__main__":
    main()
