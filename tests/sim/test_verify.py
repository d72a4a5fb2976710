"""The contents of a passing verdict, and the report of each kind of failure."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.cores import DEFAULT, SMALLEST_BUFFERS
from support.fault_wrapper import wrap_with_faults
from support.networks import (
    assemble_network,
    make_normal_array,
    make_small_classifier,
    make_softsign_node,
)
from support.networks import make_conv_layer as float_conv
from support.small_models import find_fastest_seeds, make_tiny_layer, make_tiny_network
from systolix_hw.bundle.core import write_bundle
from systolix_hw.compiler import compile_network
from systolix_model import golden
from systolix_model.formats import Format
from systolix_model.load.builders import conv, network
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError
from systolix_sim.design import Design
from systolix_sim.stress import Stress
from systolix_sim.verdict import Mismatch, Verdicts
from systolix_sim.verify import verify, verify_random


def make_faulty_design(**ports):
    return wrap_with_faults(Design.generated(SMALLEST_BUFFERS), ports)


@pytest.mark.parametrize("bench", ["fast", "peer"])
@pytest.mark.parametrize("simulator", ["verilator", "icarus"])
def test_convolution_matches_hand_computed_values(simulator, bench):
    image = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    kernel = [[1, 0, 0], [0, 2, -3], [0, 1, 0]]
    # up-left + 2 * center - 3 * right + below - 1, with zeros outside, and then ReLU
    sums = [
        [0 + 2 - 6 + 4 - 1, 0 + 4 - 9 + 5 - 1, 0 + 6 - 0 + 6 - 1],
        [0 + 8 - 15 + 7 - 1, 1 + 10 - 18 + 8 - 1, 2 + 12 - 0 + 9 - 1],
        [0 + 14 - 24 + 0 - 1, 4 + 16 - 27 + 0 - 1, 5 + 18 - 0 + 0 - 1],
    ]
    integer_format = Format(signed=True, bits=8, frac=0)
    recipe = Recipe(input=integer_format, weights=integer_format, output=integer_format)
    x = np.array([[image]], float)
    for activation, expected in (("none", sums), ("relu", np.maximum(sums, 0))):
        step = conv(
            np.array([[kernel]], float), -1.0, pad=1, activation=activation, layout="pytorch"
        )
        fixed = quantize(network((1, 3, 3), step), None, recipe)
        verdict = verify(fixed, x, core=SMALLEST_BUFFERS, simulator=simulator, kind=bench)
        verdict.check()
        np.testing.assert_array_equal(verdict.values["conv1"], [[expected]])


def test_verdict_counts_all_layers_and_samples():
    fixed, x = make_tiny_network(sample_count=5)
    verdict = verify(fixed, x)
    summary = json.loads(json.dumps(verdict.summary(), allow_nan=False))
    expected = {"passed": True, "images": 5, "mismatches": 0, "multipliers": 136, "seed": None}
    expected |= {"programs": 1, "constant": None}
    assert summary.items() >= expected.items()
    assert summary["outputs"] == 5 * (5 * 4 * 4 + 5 * 2 * 2 + 3)
    assert summary["macs"] == 5 * (5 * 4 * 4 * 8 + 3 * 20)
    assert summary["cycles"] == 5 * verify(fixed, x[:1]).cycles
    np.testing.assert_array_equal(verdict.values["scores"], golden.predict(fixed, x)["scores"])


def test_verdicts_truthy_only_when_passed():
    passed = verify(*make_tiny_layer())
    failed = replace(passed, failure="wrong")
    mixed = Verdicts([passed, failed])
    assert all((passed, mixed[0], mixed[:1], mixed[:1] + mixed[:1]))
    assert not any((failed, mixed, mixed[1], mixed[1:], mixed[:1] + mixed, Verdicts()))
    assert mixed == [passed, failed]
    mixed[:1].check()
    for failing in (mixed, Verdicts()):
        with pytest.raises(AssertionError):
            failing.check()


def test_constant_outputs_log_warning(caplog):
    x = make_normal_array(2, 1, 4, 4)
    dead = conv(make_normal_array(2, 1, 3, 3), -100.0, activation="relu", layout="pytorch")
    verdict = verify(quantize(network((1, 4, 4), dead), x), x)
    assert (verdict.passed, verdict.constant) == (True, 0)
    assert "Every output compared is 0," in caplog.text


def test_deployed_program_compares_only_host_outputs():
    verdict = verify(*make_tiny_network(sample_count=2), keep=False)
    assert (verdict.passed, verdict.outputs) == (True, 2 * 3)


def test_cycle_counts_exclude_debug_program():
    model = make_tiny_network(sample_count=2)
    every_layer, deployed = (verify(*model, keep=keep) for keep in (True, False))
    assert every_layer.outputs > deployed.outputs
    for count in ("cycles", "active_cycles", "read_bytes", "written_bytes"):
        assert getattr(every_layer, count) == getattr(deployed, count)


@pytest.mark.parametrize("keep", [True, False], ids=["debug", "deployed"])
def test_mismatch_in_debug_or_deployed_program_fails(monkeypatch, keep):
    fixed, x = make_tiny_network()
    biased = replace(fixed.layers[-1], bias=fixed.layers[-1].bias + 1000)
    corrupted = replace(fixed, layers=(*fixed.layers[:-1], biased))

    def compile_with_fault(original, core, **options):
        return compile_network(
            corrupted if options.get("keep", False) == keep else original, core, **options
        )

    monkeypatch.setattr("systolix_sim.scoreboard.compile_network", compile_with_fault)
    verdict = verify(fixed, x)
    assert (verdict.passed, verdict.first_mismatch.layer) == (False, "scores")
    assert ("right with every layer written" in verdict.failure) != keep


def test_streamed_samples_allow_partial_last_batch():
    fixed, x = make_tiny_network(sample_count=7)
    verdict = verify(fixed, iter([x[:1], x[1:6], x[6:]]), batch=3)
    verdict.check()
    np.testing.assert_array_equal(verdict.values["scores"], golden.predict(fixed, x)["scores"])
    assert verdict.cycles < verify(fixed, x).cycles


@pytest.mark.parametrize("keep", [True, False])
def test_network_with_host_layout_change_passes(keep):
    x = make_normal_array(3, 4, 9, 9)
    verify(quantize(make_small_classifier(), x), x, keep=keep, stress=Stress.from_seed(1)).check()


def test_host_node_runs_between_programs():
    before = float_conv(make_normal_array(3, 2, 2, 2), name="before")
    after = float_conv(make_normal_array(2, 3, 2, 2), name="after", input="host")
    x = make_normal_array(2, 2, 4, 4)
    fixed = quantize(
        assemble_network((2, 4, 4), before, make_softsign_node("before", (3, 3, 3)), after), x
    )
    verdict = verify(fixed, x)
    assert (verdict.passed, verdict.outputs, verdict.programs) == (True, 2 * (27 + 8), 2)
    np.testing.assert_array_equal(verdict.values["after"], golden.predict(fixed, x)["after"])


def test_host_only_network_fails():
    x = make_normal_array(1, 4)
    verdict = verify(quantize(assemble_network((4,), make_softsign_node("input", (4,))), x), x)
    assert not verdict
    assert "nothing ran on the core" in verdict.failure


def test_verdict_locates_single_mismatch():
    """Each pixel is one beat, so the 15th is the second image's row 1, column 2."""
    fixed, x = make_tiny_layer(sample_count=3)
    design = make_faulty_design(m_axi_wdata="true_m_axi_wdata ^ (beats_written == 14 ? 'h100 : 0)")
    verdict = verify(fixed, x, rtl=design, simulator="icarus")

    expected = int(golden.run(fixed, x)["conv"][1, 1, 1, 2])
    assert (verdict.passed, verdict.outputs, verdict.mismatches) == (False, 81, 1)
    assert (
        f"layer conv, sample 1, channel 1, row 1, column 2: expected {expected} ("
        in verdict.failure
    )
    assert f"the RTL wrote {expected ^ 1} (" in verdict.failure
    assert verdict.values["conv"][1, 1, 1, 2] == fixed.formats["conv"].decode(expected ^ 1)
    assert json.loads(json.dumps(verdict.summary()))["first_mismatch"]["position"] == [1, 2]
    with pytest.raises(AssertionError, match="tiny: 1 of 81 outputs differ"):
        verdict.check()


def test_mismatch_dequantizes_with_channel_parameters():
    location = {"layer": "a", "image": 0, "channel": 1, "position": ()}
    tensor_format = Format(signed=True, bits=8, frac=2)
    mismatch = Mismatch(**location, expected=14, actual=2, format=tensor_format, zero=6, gain=4)
    assert str(mismatch).endswith("expected 14 (0.5), the RTL wrote 2 (-0.25)")


def test_unwritten_output_fails_despite_previous_run():
    fixed, x = make_tiny_layer()
    design = make_faulty_design(m_axi_wstrb="beats_written < 9 ? true_m_axi_wstrb : 0")
    verdict = verify(fixed, np.concatenate([x, x]), rtl=design, simulator="icarus")
    assert verdict.first_mismatch.image == 1


def test_hang_ends_at_cycle_limit():
    fixed, x = make_tiny_layer(sample_count=2)
    verdict = verify(fixed, x, rtl=make_faulty_design(m_axi_arvalid="0"), simulator="icarus")
    (program,) = compile_network(fixed, SMALLEST_BUFFERS)
    assert f"hang: no interrupt in {program.cycle_limit:,} cycles" in verdict.failure
    assert (verdict.passed, verdict.images, verdict.values) == (False, 0, {})


def test_inactivity_timeout_precedes_cycle_limit():
    x = make_normal_array(1, 8, 20, 20)
    fixed = quantize(network((8, 20, 20), conv(make_normal_array(8, 8, 3, 3), layout="pytorch")), x)
    verdict = verify(fixed, x, rtl=make_faulty_design(m_axi_arvalid="0"), simulator="icarus")
    assert "hang: no bus or array activity" in verdict.failure
    assert verdict.cycles < compile_network(fixed, SMALLEST_BUFFERS)[0].cycle_limit / 4


def test_early_finish_fails_verdict():
    design = make_faulty_design()
    stop = design.sources["fault_wrapper.v"].replace(
        b"endmodule", b"initial #900 $finish;\nendmodule"
    )
    design = replace(design, sources={**design.sources, "fault_wrapper.v": stop})
    assert (
        "the simulator stopped"
        in verify(*make_tiny_layer(), rtl=design, simulator="icarus").failure
    )


def test_simulator_startup_failure_raises(monkeypatch):
    monkeypatch.setenv("LIBPYTHON_LOC", "no-such-library.so")
    with pytest.raises(SystolixError, match="the simulator did not start"):
        verify(*make_tiny_layer())


@pytest.fixture
def exported(tmp_path):
    return write_bundle(SMALLEST_BUFFERS, tmp_path / "mon cœur", top="my_core")


def edit_verilog(bundle, pattern, replacement):
    (path,) = bundle.sources
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count
    path.write_text(text)


@pytest.mark.parametrize("simulator", ["icarus", pytest.param("verilator", marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"(_left\d+) \* ", r"\1 + ", "outputs differ"),
        (
            r"\.irq\(irq\)(?s:(.*?)\);)",
            r".irq()\1);\n  assign irq = 0;",
            "although STATUS says done",
        ),
    ],
    ids=["adds-for-multiplies", "interrupt-tied-low"],
)
def test_edited_verilog_invalidates_cached_build(
    exported, simulator, pattern, replacement, message
):
    verify(*make_tiny_layer(), rtl=exported.folder, simulator=simulator).check()
    edit_verilog(exported, pattern, replacement)
    assert message in verify(*make_tiny_layer(), rtl=exported.folder, simulator=simulator).failure


@pytest.mark.parametrize("simulator", ["verilator", "icarus"])
def test_build_error_names_file_and_line(exported, simulator):
    edit_verilog(exported, "endmodule", "end module")
    with pytest.raises(SystolixError, match=r"^cannot build the Verilog: .*my_core\.v:\d+.*\Z"):
        verify(*make_tiny_layer(), rtl=exported.folder, simulator=simulator)


def test_exported_verilog_rejects_different_core(exported):
    with pytest.raises(SystolixError, match="another core"):
        verify(*make_tiny_layer(), rtl=exported.folder, core=DEFAULT)


@pytest.mark.parametrize("simulator", ["icarus", pytest.param("verilator", marks=pytest.mark.long)])
def test_waveform_includes_internal_modules(tmp_path, simulator):
    waves = tmp_path / "new folder" / "run.vcd"
    verify(*make_tiny_layer(), core=SMALLEST_BUFFERS, simulator=simulator, waves=waves).check()
    text = waves.read_text()
    assert re.search(r"\$scope module output_unit \$end", text)
    assert len(re.findall(r"^#\d+", text, re.MULTILINE)) > 200


def test_progress_counts_samples():
    reports = []
    verify(*make_tiny_layer(sample_count=3), progress=lambda *report: reports.append(report))
    counts = [(done, total) for message, done, total in reports if message.startswith("Simulating")]
    assert list(dict.fromkeys(counts)) == [(0, 3), (1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"simulator": "questa"}, "verilator or icarus"),
        ({"kind": "slow"}, "fast or peer"),
        ({"waves": Path("run.fst")}, "must end in .vcd"),
        ({"kind": "peer", "stress": Stress(bandwidth=4)}, "only the fast bench"),
        ({"batch": 0}, "at least one"),
        (
            {"core": replace(DEFAULT, activation_bits=4)},
            "layer 'conv': .* raise the core's activation_bits",
        ),
    ],
)
def test_verify_rejects_invalid_options(options, message):
    with pytest.raises(SystolixError, match=message):
        verify(*make_tiny_layer(), **options)


def test_seed_reproduces_random_failure():
    design = make_faulty_design(m_axi_wdata="true_m_axi_wdata ^ 1")
    (seed,) = find_fastest_seeds(SMALLEST_BUFFERS, 1, candidate_count=20)
    (first,) = verdicts = verify_random(1, seed=seed, rtl=design, simulator="icarus")
    assert not verdicts
    (repeated,) = verify_random(1, seed=first.seed, rtl=design, simulator="icarus")
    assert "outputs differ" in first.failure
    assert (repeated.failure, repeated.cycles) == (first.failure, first.cycles)
