import json
import sys
from dataclasses import replace

import pytest

from support.exports import TINY_CORE
from systolix_hw.bundle.core import write_bundle
from systolix_hw.spec.config import CoreConfig
from systolix_hw.spec.devices import DEVICES
from systolix_hw.synth import flow, stages
from systolix_hw.synth.flow import synthesize_core
from systolix_hw.synth.tools import YOSYS
from systolix_hw.verilog.generated import get_verilog
from systolix_model.support.errors import SystolixError


def test_dsp_overflow_is_rejected_before_synthesis():
    with pytest.raises(SystolixError, match=r"not fit ecp5-25f.* 136 DSPs \(of 28\)"):
        synthesize_core(CoreConfig(), "ecp5-25f", on_stage=pytest.fail)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"device": "ecp5"}, "unknown device"),
        ({"speed": 9}, "speed grade"),
        ({"seed": -1}, "seed"),
        ({"route_timeout": 0}, "route_timeout= must be above 0"),
        ({"route_timeout": float("nan")}, "route_timeout= must be above 0"),
        ({"target_mhz": float("nan")}, "target clock"),
    ],
)
def test_synthesize_rejects_invalid_option(option, message):
    with pytest.raises(SystolixError, match=message):
        synthesize_core(TINY_CORE, **option)


@pytest.mark.parametrize("device", [name for name in DEVICES if not name.startswith("ecp5")])
def test_route_is_rejected_for_non_ecp5_device(device):
    with pytest.raises(SystolixError, match=f"{device} cannot be routed; omit route=.*ecp5-85f"):
        synthesize_core(TINY_CORE, device, route=True, on_stage=pytest.fail)


def test_synthesis_fails_on_violation_despite_met_frequency(tmp_path):
    counts = dict.fromkeys(("dsp", "lut", "ff", "bram"), 1)
    clocks = {"fmax_mhz": 130.0, "target_mhz": 120.0}
    result = flow.Synthesis(device="", tools={}, netlist_folder=tmp_path, **counts, **clocks)
    assert result
    assert not replace(result, violations=("hold time is violated",))


def test_missing_tool_error_names_extra(monkeypatch):
    monkeypatch.setattr(flow, "YOSYS", replace(YOSYS, package="yowasp-absent"))
    with pytest.raises(SystolixError, match=r"yowasp-absent.*extra `synth`"):
        synthesize_core(TINY_CORE)


def test_scipy_is_required_only_at_high_utilization(monkeypatch, tmp_path):
    def assign_block_sites(used):
        usage = {kind: {"used": used, "available": 10} for kind in ("MULT18X18D", "DP16KD")}
        (tmp_path / "report.json").write_text(json.dumps({"utilization": usage}))
        stages._assign_block_sites({}, tmp_path, (), tmp_path, 1, pytest.fail)

    monkeypatch.setitem(sys.modules, "scipy", None)
    assign_block_sites(6)
    with pytest.raises(SystolixError, match=r"needs scipy.*extra `synth`"):
        assign_block_sites(8)


@pytest.mark.long
def test_tool_failure_reports_error_and_log():
    with pytest.raises(SystolixError, match=r"yosys failed: ERROR: .*yosys\.log"):
        synthesize_core(TINY_CORE, yosys_options=["-no-such-option"])


@pytest.mark.long
def test_synthesize_uses_edited_bundle(tmp_path):
    bundle = write_bundle(TINY_CORE, tmp_path, top="npu")
    (source,) = bundle.sources
    source.write_text(source.read_text().replace(" * ", " + "))
    assert synthesize_core(bundle, route=False).dsp == 0


@pytest.mark.long
def test_route_reports_timing_and_is_cached():
    routed = synthesize_core(TINY_CORE, "ecp5-25f", target_mhz=500)
    assert routed.dsp == TINY_CORE.multipliers
    assert 100 < routed.fmax_mhz < 500
    assert 1000 / routed.critical_path.delay_ns == pytest.approx(routed.fmax_mhz, rel=0.01)
    assert synthesize_core(TINY_CORE, "ecp5-25f", target_mhz=500, on_stage=pytest.fail) == routed

    usage = json.loads((routed.report_folder / "report.json").read_text())["utilization"]
    assert (usage["TRELLIS_COMB"]["used"], usage["TRELLIS_FF"]["used"]) == (routed.lut, routed.ff)
    stage_messages = []
    slower = synthesize_core(
        TINY_CORE, "ecp5-25f", speed=6, target_mhz=500, on_stage=stage_messages.append
    )
    assert slower.fmax_mhz < routed.fmax_mhz
    assert not any("Yosys" in stage for stage in stage_messages)


@pytest.mark.long
def test_harness_registers_every_port_bit():
    directory = synthesize_core(TINY_CORE, route=False).netlist_folder
    cells = json.loads((directory / "netlist.json").read_text())["modules"]["harness"]["cells"]
    registers = [cell for cell in cells.values() if cell["type"] == "TRELLIS_FF"]
    ports = get_verilog(TINY_CORE).ports
    assert len(registers) == sum(port.width for port in ports if port.name != "clk")


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in DEVICES if name.startswith("ecp5")])
def test_device_capacities_match_nextpnr(name):
    result, device = synthesize_core(TINY_CORE, name, route=False), DEVICES[name]
    assert result.fmax_mhz is None
    usage = json.loads((result.report_folder / "report.json").read_text())["utilization"]
    cells = ("MULT18X18D", "DP16KD", "TRELLIS_COMB", "TRELLIS_FF")
    available = [usage[cell]["available"] for cell in cells]
    assert available == [device.dsp, device.bram, device.lut, device.ff]


@pytest.mark.long
def test_overflow_error_names_resource():
    with pytest.raises(SystolixError, match=r"it needs \d+ block RAMs \(of 56\);"):
        synthesize_core(replace(TINY_CORE, input_words=131072), "ecp5-25f")


@pytest.mark.long
@pytest.mark.parametrize("family", ["xc7", "gowin", "nexus"])
def test_unrouted_families_report_counts(family):
    result = synthesize_core(TINY_CORE, family)
    assert result.fmax_mhz is None
    assert TINY_CORE.multipliers / 2 <= result.dsp <= TINY_CORE.multipliers
    assert min(result.lut, result.ff) > 1000
    assert result.bram > 10
