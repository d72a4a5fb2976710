"""Ten thousand random cases under stress, over nine cores, on seeds that no other test uses."""

from collections import Counter
from itertools import count

import pytest

from support import cores
from support.features import OPERATORS, get_graph_features, get_numeric_features
from support.programs import get_code_paths
from systolix_hw.compiler import compile_network
from systolix_model import golden
from systolix_model.ops import FixedLinear
from systolix_sim.random_layers import make_random_case
from systolix_sim.stress import Stress
from systolix_sim.verify import verify_random

FIRST_SEED = 1_000_000
SHARD_SIZE = 250
"""Small, so that the pytest workers finish at about the same time."""
CASE_COUNTS = {
    "TINY": 2000,
    "DEFAULT": 1500,
    "OBLONG_PLAIN": 1500,
    "WIDE_ACTIVATIONS": 1250,
    "FOUR_BIT": 1250,
    "WIDE_WEIGHTS": 1000,
    "SMALLEST_BUFFERS": 750,
    "BUS_64": 500,
    "SIXTEEN_BIT": 250,
}
_SHARD_CORES = [name for name, cases in CASE_COUNTS.items() for _ in range(cases // SHARD_SIZE)]
SHARDS = list(zip(_SHARD_CORES, count(FIRST_SEED, SHARD_SIZE)))

SAMPLING_INTERVAL = 5
"""Counting a case means compiling it again, so only some are counted."""
MIN_FEATURE_COUNTS = {
    **dict.fromkeys(OPERATORS, 25),
    "branches": 700,
    "whole on chip": 700,
    "strips": 50,
    "winograd": 120,
    "winograd with most negative product": 12,
    "winograd with full but for two bits": 12,
}


@pytest.mark.long
@pytest.mark.parametrize(("core", "first_seed"), SHARDS)
def test_rtl_matches_golden_model(core, first_seed):
    verdicts = verify_random(SHARD_SIZE, seed=first_seed, core=getattr(cores, core))
    assert [verdict.seed for verdict in verdicts] == list(
        range(first_seed, first_seed + SHARD_SIZE)
    )
    assert {verdict.seed: verdict.failure for verdict in verdicts if not verdict.passed} == {}


def test_shards_total_10000_cases_on_nine_cores():
    assert len(SHARDS) * SHARD_SIZE == 10_000
    assert len({getattr(cores, core).fingerprint for core, _ in SHARDS}) == 9


def collect_features(core, seed):
    """Return the features of a case's graph, and of the programs that `verify_random` runs."""
    case = make_random_case(core, seed)
    options = {"batch": len(case.x), "bandwidth": Stress.from_seed(seed).throttle}
    programs = compile_network(case.fixed, core, **options)
    paths = {
        layer: layer_paths
        for program in programs
        for layer, layer_paths in get_code_paths(program).items()
    }
    features = {name for name, is_present in get_graph_features(case.fixed).items() if is_present}
    for layer in case.fixed.layers:
        if isinstance(layer, FixedLinear) and "winograd" in paths.get(layer.layer.name, ()):
            numbers = get_numeric_features(core, case, layer, golden.run(case.fixed, case.x))
            features |= {
                f"winograd with {name}" for name, is_present in numbers.items() if is_present
            }
    return features.union(*paths.values())


@pytest.mark.long
def test_rare_features_reach_minimum_counts():
    counts = Counter()
    for core, first_seed in SHARDS:
        for seed in range(first_seed, first_seed + SHARD_SIZE, SAMPLING_INTERVAL):
            counts.update(collect_features(getattr(cores, core), seed))
    found = {name: counts[name] for name in MIN_FEATURE_COUNTS}
    print(found)
    assert {
        name: feature_count
        for name, feature_count in found.items()
        if feature_count < MIN_FEATURE_COUNTS[name]
    } == {}
