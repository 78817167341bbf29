"""Each class of model against simulations with 1,000 unknowns.

A point passes if it is within 3 standard errors plus 5% of the theory. Needs no peers.

    python benchmarks/replica_simulation.py [REPEATS]
"""

import sys

import numpy as np

from planted.figures.replica_cases import CASES

repeats = int(sys.argv[1]) if sys.argv[1:] else 6
random = np.random.default_rng(1)
print(f"{'model':30}{'at':>6}{'theory':>10}{'simulated':>11}{'error':>9}{'gap':>8}")
for case in CASES:
    for x, theory in zip(case.points, case.theory(np.array(case.points)), strict=True):
        mean, error = case.measure(x, 1000, repeats, random)
        verdict = "" if abs(mean - theory) <= 3 * error + 0.05 * abs(theory) else "  MISSED"
        numbers = f"{x:6g}{theory:10.4f}{mean:11.4f}{error:9.4f}{mean / theory - 1:8.1%}"
        print(f"{case.name:30}{numbers}{verdict}", flush=True)
