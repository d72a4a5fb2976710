"""Whatever takes a core also takes the path of a core file, or a preset's name."""

from pathlib import Path

import pytest
from amaranth.hdl import Fragment

import systolix
from systolix.amaranth import Core
from systolix_hw.sizing.cores import PRESETS, load_core
from systolix_model.support.cache import get_cache_directory
from systolix_sim.design import Design


@pytest.fixture(params=["tiny.toml", Path("tiny.toml"), "~/tiny.toml", "missing/../tiny.toml"])
def core_path(request, working_directory, tiny_core, monkeypatch):
    monkeypatch.setenv("SYSTOLIX_CACHE", str(get_cache_directory()))
    monkeypatch.setenv("HOME", str(working_directory))
    return request.param


def test_functions_take_core_path(tiny_core, core_path):
    assert systolix.estimate_resources(core_path) == systolix.estimate_resources(tiny_core)
    assert systolix.estimate("w.npy", "x.npy", core=core_path).core == tiny_core
    assert systolix.verilog("out", core_path).core == tiny_core
    systolix.save_core(core_path, "copy.toml")
    assert load_core("copy.toml") == tiny_core


def test_design_takes_core_path(tiny_core, core_path):
    assert Design.generated(core_path) == Design.generated(tiny_core)
    assert Design(core=core_path, top="top", sources={}).core == tiny_core


def test_amaranth_component_takes_core_path(tiny_core, core_path):
    core = Core(core_path)
    Fragment.get(core, None)
    assert len(core.m_axi.r.data) == tiny_core.bus_bits


@pytest.mark.parametrize("source", ["tiny.toml", "rtl"])
def test_litex_module_takes_core_file_or_bundle(tiny_core, source):
    from litex.build.generic_platform import GenericPlatform

    import systolix.litex

    platform = GenericPlatform("device", [], name="platform")
    core = systolix.litex.Core(platform, source)
    assert core.memory.data_width == tiny_core.bus_bits
    ((path, *_),) = platform.sources
    assert Path(path).read_bytes() == Path("rtl/systolix_core.v").read_bytes()


def test_function_takes_core_preset_name():
    assert systolix.estimate_resources("small") == systolix.estimate_resources(PRESETS["small"])


def test_design_rejects_core_of_wrong_type():
    with pytest.raises(systolix.SystolixError, match="a preset's name or a path, not 8"):
        Design.generated(8)
