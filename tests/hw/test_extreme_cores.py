"""Simulates cores whose parameters are at the limits of their accepted ranges."""

import pytest

from systolix_hw.estimate import estimate_network
from systolix_hw.sizing.cores import make_core_config
from systolix_sim.bench import Bench
from systolix_sim.design import Design
from systolix_sim.random_layers import make_random_case
from systolix_sim.stress import Stress
from systolix_sim.verify import verify_on

pytestmark = pytest.mark.long

MIN_BUFFERS = {"input_words": 256, "patch_pixels": 4, "accumulator_depth": 4}
MAX_BUFFERS = {"input_words": 131072, "patch_pixels": 4096, "accumulator_depth": 4096}
CORES = {
    "smallest": make_core_config(
        rows=2, columns=1, activation_bits=2, weight_bits=2, accumulator_bits=4, **MIN_BUFFERS
    ),
    "largest buffers": make_core_config(
        rows=3, columns=5, cell="plain", activation_bits=9, accumulator_bits=56, **MAX_BUFFERS
    ),
    "tallest": make_core_config(rows=64, columns=2, activation_bits=16, bus_bits=32, **MIN_BUFFERS),
    "widest": make_core_config(rows=2, columns=63, cell="plain", weight_bits=9, **MIN_BUFFERS),
}
MAX_CYCLES = 2000


@pytest.mark.parametrize("core", CORES.values(), ids=CORES)
def test_extreme_core_passes_short_random_layers(core):
    # Every third seed is too large for the buffers, and too long for Icarus.
    cases = [make_random_case(core, seed) for seed in range(30) if seed % 3 != 2]
    short_cases = [
        case
        for case in cases
        if estimate_network(case.fixed, core, batch=len(case.x)).cycles < MAX_CYCLES
    ]
    assert len(short_cases) >= 3
    with Bench(Design.generated(core), simulator="icarus") as bench:
        for case in short_cases[:4]:
            verify_on(
                bench, case.fixed, case.x, stress=Stress(latency=1), batch=len(case.x)
            ).check()
