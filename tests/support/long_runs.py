"""Random cases with enough cycles to measure the accuracy of the cycle estimate."""

from systolix_hw.estimate import estimate_network
from systolix_sim.random_layers import make_random_case

LONG_RUN_CYCLES = 20_000
FIRST_SEED = 5000
"""Held out: the cycle model was developed on seeds below 150."""


def find_long_cases(core, count, latency=30):
    """Return, by seed, the first `count` cases estimated at over `LONG_RUN_CYCLES`."""
    cases, seed = {}, FIRST_SEED
    while len(cases) < count:
        case = make_random_case(core, seed)
        if (
            estimate_network(case.fixed, core, latency=latency, batch=len(case.x)).cycles
            > LONG_RUN_CYCLES
        ):
            cases[seed] = case
        seed += 1
    return cases
