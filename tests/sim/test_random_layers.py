"""The random cases cover every feature and code path, and the RTL passes them."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

from support import cores
from support.features import OPERATORS, get_graph_features, get_numeric_features, get_shape_features
from support.programs import get_code_paths
from support.small_models import find_fastest_seeds
from systolix_hw.compiler import compile_network
from systolix_hw.compiler.planning.buffer_budget import get_max_column_tiles
from systolix_hw.sizing.cores import make_core_config
from systolix_model import golden
from systolix_model.formats import Rounding
from systolix_model.ops import (
    FixedCoreLayer,
)
from systolix_sim.bench import Bench
from systolix_sim.design import Design
from systolix_sim.random_layers import make_random_case
from systolix_sim.stress import Stress
from systolix_sim.verify import verify_case, verify_random

CORE = cores.TINY
CASE_COUNT = 300


@cache
def get_cases():
    return [make_random_case(CORE, seed) for seed in range(CASE_COUNT)]


@cache
def get_core_layers():
    """Each layer that the core is tested on, with its case and tensors."""
    layers = []
    for case in get_cases():
        tensors = golden.run(case.fixed, case.x)
        on_core = (layer for layer in case.fixed.layers if isinstance(layer, FixedCoreLayer))
        layers += [(case, layer, tensors) for layer in on_core]
    return layers


def test_random_cases_cover_every_feature():
    counts = Counter()
    for case, layer, tensors in get_core_layers():
        features = get_shape_features(case, layer.layer) | get_numeric_features(
            CORE, case, layer, tensors
        )
        counts.update({name: int(is_present) for name, is_present in features.items()})
    for case in get_cases():
        counts.update(
            {name: int(is_present) for name, is_present in get_graph_features(case.fixed).items()}
        )
    required = [
        *(*OPERATORS, "1-D", "2-D", "3-D", "wrap", "saturate"),
        *(f"table of {bits} bits, rising {rising}" for bits in (0, 3) for rising in (False, True)),
        *(f"too large: {excess}" for excess in ("input", "sums", "kernels", "window")),
        *(f"{rounding} on ties of both signs" for rounding in Rounding),
    ]
    assert {name: counts[name] for name in (*required, *counts) if counts[name] < 3} == {}


PATHS = [
    *(
        f"{mode}{how}"
        for mode in ("dense", "depthwise", "winograd")
        for how in ("", " digits", " unsigned")
    ),
    *("taps as rows", "maximum", "pooled maximum", "a gate as weights", "unsigned gate"),
    *("depthwise in a winograd tile", "input tiles split by words", "input tiles split by taps"),
    *("whole on chip", "strips", "scratch in memory"),
    *(f"{mode} with wide input" for mode in ("dense", "depthwise", "winograd")),
    *("winograd with most negative product", "winograd with full but for two bits"),
    *("winograd with padding with zeros", "winograd with groups", "winograd with unequal strides"),
    *("dense with accumulator full upwards", "dense with accumulator full downwards"),
]


def test_random_cases_cover_every_code_path():
    paths = {}
    for seed, case in enumerate(get_cases()):
        options = {"batch": len(case.x), "bandwidth": Stress.from_seed(seed).throttle}
        programs = compile_network(case.fixed, CORE, **options)
        paths[case] = {
            layer: layer_paths
            for program in programs
            for layer, layer_paths in get_code_paths(program).items()
        }
    counts = Counter()
    for case, layer, tensors in get_core_layers():
        # A layer whose outputs are unused has no commands.
        layer_paths = paths[case].get(layer.layer.name, ())
        features = get_shape_features(case, layer.layer) | get_numeric_features(
            CORE, case, layer, tensors
        )
        counts.update(layer_paths)
        counts.update(
            f"{path} with {name}" for path in layer_paths for name in features if features[name]
        )
    print({name: counts[name] for name in PATHS})
    assert {name: counts[name] for name in PATHS if counts[name] < 3} == {}


def test_random_outputs_rarely_zero_or_saturated():
    fractions = []
    for _, layer, tensors in get_core_layers():
        trivial_values = (0, layer.stage.format.quant_min, layer.stage.format.quant_max)
        fractions.append(1 - np.isin(tensors[layer.layer.name], trivial_values).mean())
    assert np.mean(fractions) > 0.7
    assert np.quantile(fractions, 0.25) > 0.5


def test_one_third_of_cases_exceed_buffers():
    oversize_count = 0
    for case, layer, tensors in get_core_layers():
        if layer is case.fixed.layers[0]:
            inputs, sums = tensors["input"][0], tensors[layer.layer.name][0]
            tiles = -(-len(sums) // CORE.columns)
            taps = layer.layer.window.kernel if hasattr(layer.layer, "window") else ()
            window = len(inputs) * np.prod(taps)
            oversize_count += (
                max(inputs.size, window) > CORE.input_words
                or tiles * sums[0].size > CORE.accumulator_depth
                or tiles > get_max_column_tiles(CORE, is_winograd=False)
            )
    assert oversize_count >= CASE_COUNT / 3


def test_seed_determines_case():
    first, repeated, other = (make_random_case(CORE, seed) for seed in (4, 4, 7))
    images = [
        [program.image for program in compile_network(case.fixed, CORE)]
        for case in (first, repeated, other)
    ]
    assert images[0] == images[1] != images[2]
    np.testing.assert_array_equal(first.x, repeated.x)


@pytest.mark.parametrize(
    "core",
    [
        make_core_config(rows=2, columns=1, activation_bits=2, weight_bits=2, accumulator_bits=4),
        make_core_config(
            rows=64, columns=64, activation_bits=16, weight_bits=16, accumulator_bits=32
        ),
    ],
    ids=["smallest", "largest"],
)
def test_cases_compile_for_extreme_cores(core):
    for seed in range(30):
        case = make_random_case(core, seed)
        assert compile_network(case.fixed, core, batch=len(case.x))


def assert_all_pass(count, **options):
    verdicts = verify_random(count, **options)
    assert len(verdicts) == count
    assert {verdict.seed: verdict.failure for verdict in verdicts if not verdict.passed} == {}


@pytest.mark.parametrize("first", range(0, CASE_COUNT, 100))
def test_random_cases_pass_on_tiny_core(first):
    assert_all_pass(100, seed=first, core=CORE)


def test_random_cases_pass_on_default_core():
    assert_all_pass(30, core=cores.DEFAULT)


@pytest.mark.parametrize(
    ("name", "count"),
    [("OBLONG_PLAIN", 30), ("FOUR_BIT", 30), ("SMALLEST_BUFFERS", 30), ("TINY_SIXTEEN_BIT", 30)],
)
def test_random_cases_pass_on_other_cores(name, count):
    assert_all_pass(count, seed=1000, core=getattr(cores, name))


def assert_short_cases_pass(core, count, **options):
    with Bench(Design.generated(core), **options) as bench:
        for seed in find_fastest_seeds(core, count, candidate_count=5 * count):
            verify_case(bench, seed).check()


@pytest.mark.parametrize("core", [cores.SMALLEST_BUFFERS, CORE], ids=["smallest", "tiny"])
def test_random_cases_pass_under_icarus(core):
    assert_short_cases_pass(core, 4, simulator="icarus")


def test_random_cases_pass_in_peer_bench():
    assert_short_cases_pass(CORE, 8, kind="peer")


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["TINY", "SMALLEST_BUFFERS", "OBLONG_PLAIN", "FOUR_BIT", "WIDE_WEIGHTS"]
)
@pytest.mark.parametrize(
    "options", [{"simulator": "icarus"}, {"kind": "peer"}], ids=["icarus", "peer"]
)
def test_other_cores_pass_under_icarus_and_peer_bench(name, options):
    assert_short_cases_pass(getattr(cores, name), 20, **options)
