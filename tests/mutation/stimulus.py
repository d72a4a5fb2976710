"""The stimulus for mutation testing and coverage: checks from the suite, on a small core."""

from dataclasses import replace
from functools import cache, partial

from mutation.corner_cases import CORNER_CHECKS
from mutation.edited_programs import EDITED_PROGRAM_CHECKS
from support.cores import TINY
from support.small_models import make_tiny_layer, make_tiny_network
from systolix_sim.random_layers import make_random_case
from systolix_sim.stress import Stress
from systolix_sim.verify import verify_on

CORE = TINY
"""Small enough to mutate cheaply, but with Winograd convolution and scratch memory."""
SEEDS = range(70)
"""The first seeds that tests/sim/test_random_layers.py runs on this core."""

_get_case = cache(partial(make_random_case, CORE))


def check_small_model(model, bench):
    verify_on(bench, *model).check()


def check_random_layers(seed, bench):
    case = _get_case(seed)
    stress = Stress.from_seed(seed)
    stress = replace(stress, bandwidth=stress.throttle)
    verify_on(bench, case.fixed, case.x, stress=stress, keep=case.keep, batch=len(case.x)).check()


# A hang takes longer to detect with a slow memory, so the fast memories come first.
CHECKS = {
    "general: a layer": partial(check_small_model, make_tiny_layer()),
    "general: a network": partial(check_small_model, make_tiny_network()),
    **{
        f"general: random layers, seed {seed}": partial(check_random_layers, seed)
        for seed in sorted(SEEDS, key=lambda seed: Stress.from_seed(seed).slowdown)
    },
    **{f"corner: {check.__name__}": check for check in (*CORNER_CHECKS, *EDITED_PROGRAM_CHECKS)},
}
"""Each takes a running bench, and raises AssertionError if the core misbehaves."""
