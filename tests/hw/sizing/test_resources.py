import sys

import pytest

from support.exports import SMALL_CORE, TINY_CORE, run_process
from systolix_hw.sizing.cores import PRESETS, make_core_config
from systolix_hw.sizing.resources import count_block_rams, estimate_resources
from systolix_hw.spec.config import CoreConfig
from systolix_hw.spec.devices import DEVICES
from systolix_hw.spec.sizes import Ram
from systolix_hw.synth.flow import synthesize_core


@pytest.mark.parametrize(
    ("ram", "blocks"),
    [
        (Ram(36, 512), 1),
        (Ram(37, 512), 2),
        (Ram(128, 16), 4),
        (Ram(8, 4096), 2),
        (Ram(1, 16384), 1),
        (Ram(32, 512, write_enables=8), 2),
    ],
)
def test_block_ram_count(ram, blocks):
    assert count_block_rams(ram) == blocks


def test_buffer_bits_scale_with_scratch_words():
    larger, smaller = (
        estimate_resources(CoreConfig(scratch_words=words)) for words in (81920, 49152)
    )
    assert larger.buffer_bits - smaller.buffer_bits == 32768 * 8
    assert larger.bram - smaller.bram == 16


@pytest.mark.parametrize(("preset", "device"), [("default", "ecp5-85f"), ("small", "ecp5-25f")])
def test_preset_fits_target_device(preset, device):
    resources = estimate_resources(PRESETS[preset])
    assert not DEVICES[device].find_exceeded_limits(
        {"dsp": resources.multipliers, "bram": resources.bram}
    )


def test_sizing_does_not_import_amaranth(tmp_path):
    code = "import sys, systolix_hw.sizing.core_search; assert 'amaranth' not in sys.modules"
    run_process(sys.executable, "-c", code, directory=tmp_path)


@pytest.mark.long
@pytest.mark.parametrize(
    "core",
    [
        TINY_CORE,
        SMALL_CORE,
        make_core_config(
            rows=3, columns=2, cell="plain", activation_bits=4, weight_bits=4, bus_bits=32
        ),
        make_core_config(rows=2, columns=3, activation_bits=16, weight_bits=16, input_words=16384),
    ],
    ids=["tiny", "small", "plain-4-bit", "16-bit"],
)
def test_resource_estimate_matches_synthesis(core):
    predicted, measured = estimate_resources(core), synthesize_core(core, route=False)
    assert predicted.multipliers == measured.dsp
    assert predicted.bram == pytest.approx(measured.bram, rel=0.15)
    assert predicted.lut == pytest.approx(measured.lut, rel=0.2)
