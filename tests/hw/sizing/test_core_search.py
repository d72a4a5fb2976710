from dataclasses import replace

import numpy as np
import pytest

from systolix_hw.estimate import estimate_network
from systolix_hw.sizing.core_search import find_fitting_cores
from systolix_hw.sizing.cores import PRESETS, make_core_config
from systolix_hw.sizing.platforms import (
    SOFT_SYSTEM_RESOURCES,
    Platform,
    check_core_fits_board,
    select_board_core,
)
from systolix_hw.spec.boards import BOARDS
from systolix_hw.spec.devices import DEVICES
from systolix_model.load.builders import conv, network
from systolix_model.quantizer import quantize
from systolix_model.support.errors import SystolixError


@pytest.fixture(scope="module")
def fixed():
    random = np.random.default_rng(0)
    model = network((4, 16, 16), conv(random.normal(size=(10, 4, 3, 3)), layout="pytorch"))
    return quantize(model, random.normal(size=(1, 4, 16, 16)))


def make_budget_platform(dsp=None, bram=None):
    return Platform(device=DEVICES["xc7"], system={}, bandwidth=None).apply_budget(
        dsp=dsp, bram=bram
    )


def test_search_ranks_distinct_arrays_and_reserves_cpu_resources(fixed):
    candidates = find_fitting_cores(fixed, Platform.from_device(DEVICES["ecp5-25f"]))
    assert (
        len({(candidate.core.rows, candidate.core.columns) for candidate in candidates})
        == len(candidates)
        == 10
    )
    for candidate in candidates:
        assert candidate.resources.multipliers <= 28
        assert candidate.resources.bram + SOFT_SYSTEM_RESOURCES["bram"] <= 56
        assert candidate.resources.lut + SOFT_SYSTEM_RESOURCES["lut"] <= 24_288
    assert [candidate.cycles for candidate in candidates] == sorted(
        candidate.cycles for candidate in candidates
    )
    assert candidates[0].cycles == estimate_network(fixed, candidates[0].core, bandwidth=4).cycles
    assert candidates[0].cycles <= estimate_network(fixed, PRESETS["small"], bandwidth=4).cycles


def test_search_matches_exhaustive_search(fixed):
    cores = [
        make_core_config(rows=rows, columns=columns)
        for rows in (2, 4, 6, 8)
        for columns in range(1, 8)
    ]
    fastest = min(estimate_network(fixed, core).cycles for core in cores if core.multipliers <= 8)
    (candidate,) = find_fitting_cores(fixed, make_budget_platform(dsp=8), limit=1)
    assert candidate.cycles <= fastest


def test_search_respects_budget_and_cell_type(fixed):
    platform = Platform.from_device(DEVICES["ecp5-85f"]).apply_budget(dsp=6, bram=30)
    for candidate in find_fitting_cores(
        fixed, platform, base_core=replace(PRESETS["default"], cell="plain")
    ):
        assert candidate.core.macs_per_cycle <= 6
        assert candidate.resources.bram <= 30


def test_search_respects_device_bus_width(fixed):
    candidates = find_fitting_cores(fixed, Platform.from_device(DEVICES["xc7z020"]), limit=3)
    assert max(candidate.core.bus_bits for candidate in candidates) == 64


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"dsp": 1}, r"the smallest needs 2 DSPs \(of 1\)"),
        ({"bram": 3}, r"the smallest needs \d+ block RAMs \(of 3\)"),
    ],
)
def test_search_error_names_exceeded_resource(fixed, limits, message):
    with pytest.raises(SystolixError, match=message):
        find_fitting_cores(fixed, make_budget_platform(**limits))


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
@pytest.mark.parametrize("bits", [8, 16])
def test_board_core_fits_beside_cpu(board, bits):
    core = select_board_core(board, make_core_config(activation_bits=bits, weight_bits=bits))
    check_core_fits_board(board, core)
    assert core.activation_bits == bits
    assert core.macs_per_cycle >= (256 if bits == 8 else 64)
