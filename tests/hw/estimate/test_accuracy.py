"""The cycle model against the simulated RTL. `pytest -s` prints each comparison."""

import pytest

from support import cores
from support.long_runs import FIRST_SEED, LONG_RUN_CYCLES, find_long_cases
from support.shapes import SHAPES, make_shape_model
from support.small_models import quantize_preset
from systolix_hw.estimate import estimate_network
from systolix_hw.sizing.cores import PRESETS
from systolix_sim.bench import Bench
from systolix_sim.design import Design
from systolix_sim.random_layers import make_random_case
from systolix_sim.stress import Stress
from systolix_sim.verify import verify_on

long = pytest.mark.long


@pytest.fixture(scope="module")
def bench():
    with Bench(Design.generated(cores.DEFAULT)) as running_bench:
        yield running_bench


def measure_cycle_error(bench, fixed, x, latency=30, bandwidth=None):
    """The relative error in cycles, over at least `LONG_RUN` cycles. Traffic must be exact."""
    memory = {"latency": latency, "bandwidth": bandwidth}
    verdict = verify_on(bench, fixed, x, stress=Stress(**memory), keep=False, batch=len(x))
    verdict.check()
    bench.unload_programs()
    result = estimate_network(fixed, bench.design.core, **memory, batch=len(x))
    error = (result.cycles - verdict.cycles) / max(verdict.cycles, LONG_RUN_CYCLES)
    print(
        f"{result.name}: {verdict.cycles:,} cycles simulated; "
        f"{result.cycles:,} estimated ({error:+.2%}), {result.layers[-1].bound} bound"
    )
    traffic = (result.macs, result.read_bytes, result.written_bytes)
    assert traffic == (verdict.macs, verdict.read_bytes, verdict.written_bytes), result.name
    return abs(error)


def measure_max_random_error(bench, count, latency):
    cases = find_long_cases(bench.design.core, count, latency)
    errors = [
        (measure_cycle_error(bench, case.fixed, case.x, latency), seed)
        for seed, case in cases.items()
    ]
    print(f"worst of {count}: {max(errors)[0]:.2%}, seed {max(errors)[1]}")
    return max(errors)[0]


@pytest.mark.parametrize(
    "name",
    [
        "alexnet-conv1",
        *(pytest.param(f"alexnet-conv{index}", marks=long) for index in range(2, 6)),
        pytest.param("resnet18-conv1", marks=long),
    ],
)
def test_estimate_accuracy_on_presets(bench, name):
    assert measure_cycle_error(bench, *quantize_preset(name)) < 0.02


@pytest.mark.parametrize(
    "memory",
    [(30, None), pytest.param((100, None), marks=long), pytest.param((30, 4), marks=long)],
    ids=str,
)
@pytest.mark.parametrize("name", SHAPES)
def test_estimate_accuracy_on_real_layer_shapes(bench, name, memory):
    assert measure_cycle_error(bench, *make_shape_model(name), *memory) < 0.05


@pytest.mark.parametrize("latency", [1, 30, 100])
def test_estimate_accuracy_on_short_programs(bench, latency):
    """Start-up, waits and shutdown dominate these runs, so a few hundred cycles would show."""
    for seed in (1, 4, 6, 7):
        case = make_random_case(cores.DEFAULT, FIRST_SEED + seed)
        assert measure_cycle_error(bench, case.fixed, case.x, latency) < 0.02


@pytest.mark.parametrize(
    ("count", "latency"),
    [(4, 30), pytest.param(60, 30, marks=long), pytest.param(30, 100, marks=long)],
)
def test_estimate_accuracy_on_random_layers(bench, count, latency):
    assert measure_max_random_error(bench, count, latency) < 0.05


@pytest.mark.parametrize(
    "seed", [5054, 5318], ids=["short chunks behind long ones", "loads meet stores to the chip"]
)
def test_estimate_accuracy_with_stalled_loads(bench, seed):
    case = make_random_case(cores.DEFAULT, seed)
    assert measure_cycle_error(bench, case.fixed, case.x) < 0.02


def test_estimate_counts_instruction_fetches_on_narrow_bus():
    case = make_random_case(cores.OBLONG_PLAIN, 5059)
    with Bench(Design.generated(cores.OBLONG_PLAIN)) as bench:
        assert measure_cycle_error(bench, case.fixed, case.x) < 0.02


OTHER_CORES = {
    "small": PRESETS["small"],
    "64-bit bus": cores.BUS_64,
    "16-bit": cores.SIXTEEN_BIT,
    "oblong": cores.OBLONG_PLAIN,
}


@long
@pytest.mark.parametrize("name", OTHER_CORES)
def test_estimate_accuracy_on_other_cores(name):
    with Bench(Design.generated(OTHER_CORES[name])) as bench:
        assert measure_max_random_error(bench, 10, latency=30) < 0.05
        assert measure_max_random_error(bench, 5, latency=100) < 0.05
