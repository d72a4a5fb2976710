"""The `soc` and `send` commands, through the firmware. `make test` builds only one SoC."""

import os
import re
import select
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import systolix
from support.exports import (
    SMALL_CORE,
    TINY_CORE,
    make_builtin_host_ops_model,
    make_partitioned_model,
    make_small_model,
)
from systolix_hw.soc import design
from systolix_hw.soc.monitor import Monitor
from systolix_hw.soc.package import read_package
from systolix_hw.soc.project import write_project
from systolix_hw.spec.boards import BOARDS
from systolix_model.support.progress import ignore_progress
from systolix_sim.soc import board as simulated_board
from systolix_sim.soc.board import open_simulated_line, open_simulated_monitor

MAIN_INSERTION_POINT = "    core.memory_address ="
DELAY_LINES = """
from litex.gen import LiteXModule
from litex.soc.interconnect.csr import CSR, CSRStatus, CSRStorage
from migen import If, Signal

class DelayLines(LiteXModule):
    def __init__(self):
        self.dly_sel = CSRStorage(2, name="dly_sel")
        for name in ("rdly_dq_rst", "rdly_dq_inc", "rdly_dq_bitslip_rst", "rdly_dq_bitslip"):
            setattr(self, name, CSR(name=name))
        self.burstdet_clr = CSR(name="burstdet_clr")
        self.burstdet_seen = CSRStatus(2, name="burstdet_seen")
        for lane in range(2):
            delay, slip = Signal(3), Signal(2)
            self.sync += If(
                self.dly_sel.storage[lane],
                If(self.rdly_dq_rst.re, delay.eq(0)),
                If(self.rdly_dq_inc.re, delay.eq(delay + 1)),
                If(self.rdly_dq_bitslip_rst.re, slip.eq(0)),
                If(self.rdly_dq_bitslip.re, slip.eq(slip + 1)),
            )
            in_window = (slip == 1 + lane) & (delay >= 2 + lane) & (delay <= 4 + lane)
            self.comb += self.burstdet_seen.status[lane].eq(in_window)

def add_parts(soc, usual=add_parts):
    usual(soc)
    if not hasattr(soc, "ddrphy"):
        soc.ddrphy = DelayLines()
        first, second = soc.dram.dfi.phases  # A real PHY marks both as valid, and the model one.
        soc.sync += If(first.rddata_valid, soc.sdram.dfii.pi1._rddata.status.eq(second.rddata))
"""


@contextmanager
def open_pseudo_terminal(system):
    """Yield the path of a pseudo-terminal that is connected to the simulated board."""
    board_end, host_end = os.openpty()
    ended = threading.Event()

    def relay_bytes():
        while not ended.is_set():
            if select.select([board_end], [], [], 0)[0]:
                line.send(os.read(board_end, 4096))
            os.write(board_end, line.receive(4096, 1e-4))

    with open_simulated_line(system, install=True, progress=ignore_progress) as line:
        assert "class" in Monitor(line, ignore_progress).wait_for_start(1)[-2]
        (thread := threading.Thread(target=relay_bytes)).start()
        try:
            yield os.ttyname(host_end)
        finally:
            ended.set()
            thread.join()
            os.close(board_end)
            os.close(host_end)


def test_soc_simulate_and_send_match_golden_model(cli, monkeypatch):
    """A 32-bit core on a 128-bit DDR3 port, with two programs and host layers around them."""
    network, x = make_builtin_host_ops_model()
    np.save("x.npy", x[:3])
    systolix.save(systolix.quantize(network, x), "net.sxq")
    systolix.save(systolix.quantize(make_builtin_host_ops_model(seed=1)[0], x), "other.sxq")
    systolix.save_core(TINY_CORE, "tiny.toml")
    options = "--board ecpix5 --core tiny.toml -o soc"
    written = cli.run_json(f"soc other.sxq {options}")
    assert (written["passed"], written["cycles"], written["timing_met"]) == (None, None, None)
    shutil.copytree("soc", "other")

    # The user's edit is kept, and built.
    main = Path("soc/firmware/main.c")
    main.write_text(
        main.read_text().replace(
            MAIN_INSERTION_POINT, f'    put_text("hello\\n");\n{MAIN_INSERTION_POINT}'
        )
    )
    systems = []
    monkeypatch.setattr(
        simulated_board,
        "open_simulated_monitor",
        lambda system, **keywords: (
            systems.append(system) or open_simulated_monitor(system, **keywords)
        ),
    )
    result = cli.run_json(f"soc net.sxq {options} --input x.npy --simulate")
    probabilities = systolix.run("net.sxq", "x.npy").reshape(3, -1)
    assert (result["passed"], result["linked_in"]) == (True, True)
    assert [entry["top_class"] for entry in result["answers"]] == list(probabilities.argmax(axis=1))
    assert [entry["percent"] for entry in result["answers"]] == list(
        np.rint(100 * probabilities.max(1))
    )
    assert result["answers"][0]["lines"][0] == "hello"
    assert result["per_second"] == pytest.approx(result["core_mhz"] * 1e6 / result["cycles"])
    assert result["cycles"] > systolix.estimate("net.sxq", core=TINY_CORE, latency=1).cycles

    # The host replaces the model in the ROM by the other, and then expects the wrong one.
    monkeypatch.setattr("systolix_hw.soc.serial_port._USB_LATENCY_SECONDS", 120)
    with open_pseudo_terminal(*systems) as port:
        sent = cli.run_json(f"send other --port {port} --input x.npy --samples 1")
        assert "hello" not in sent["answers"][0]["lines"]
        shutil.copy("net.sxq", "other/model.sxq")
        mismatch = cli(f"send other --port {port} --input x.npy", status=1)
        assert "FAILED" in mismatch.out
        assert "values of 'b' are not the golden" in " ".join(mismatch.out.split())
    cli.assert_error("send other --port absent --input x.npy", "serial port absent: No such file")
    Path("other/image.bin").write_bytes(Path("soc/image.bin").read_bytes())
    cli.assert_error("send other --port absent --input x.npy", "image.bin is not the one")

    Path("soc/soc.py").write_text("# Mine.\n" + Path("soc/soc.py").read_text())
    cli.assert_error(f"soc net.sxq {options} --board ulx3s --force", "soc.py has been edited")
    assert read_package(Path("soc")).application == systems[0].package.application


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("soc w.npy --data data.npy --board arty -o soc", "ecpix5"),
        ("soc w.npy --input x.npy --board ulx3s -o soc", "--data"),
        ("soc w.npy --data data.npy --board ulx3s --core 32x32 -o soc", "not fit the ULX3S"),
        ("soc w.npy --data data.npy --board ulx3s --seed -1 -o soc", "seed"),
        ("soc w.npy --data data.npy --board ulx3s --route-timeout 0 -o soc", "--route-timeout"),
        ("send . --port none --input x.npy", "write it with `systolix soc`"),
        ("send . --port none", "--input"),
    ],
)
def test_soc_and_send_reject_invalid_options_without_output(cli, line, cause):
    cli.assert_error(line, cause)
    assert not Path("soc").exists()


def test_project_lists_unsupported_host_layers(working_directory):
    fixed, x = make_partitioned_model()
    model = systolix.quantize(fixed.network, x)
    project = write_project(model, TINY_CORE, BOARDS["ulx3s"], Path("soc"), x[:1], force=False)
    assert [layer.kind for layer in project.unsupported_host_layers] == ["Softsign", "Softsign"]


def test_forced_core_change_keeps_edited_firmware(working_directory):
    fixed, x = make_partitioned_model()
    model = systolix.quantize(fixed.network, x)
    main = Path("soc/firmware/main.c")

    def write_and_read_main(core):
        write_project(model, core, BOARDS["ulx3s"], Path("soc"), x[:1], force=True)
        return main.read_text()

    original = write_and_read_main(TINY_CORE)
    main.write_text("mine")
    assert write_and_read_main(replace(TINY_CORE, bus_bits=64)) == "mine"
    main.unlink()
    assert write_and_read_main(TINY_CORE) == original


def test_missing_package_error_names_extra(cli, monkeypatch):
    monkeypatch.setattr(design, "_PACKAGES", ("absent",))
    cli.assert_error("soc w.npy --data data.npy --board ulx3s -o soc", "extra `soc`")


@pytest.mark.long
@pytest.mark.parametrize("board", BOARDS)
def test_mnist_on_every_board(working_directory, shared_data, board):
    data = np.load(shared_data / "mnist-test-2000.npz")
    x = data["images"][:100].reshape(-1, 1, 28, 28).astype(np.float32)
    model = shared_data / "mnist.onnx"
    answers = systolix.soc(model, board, "soc", x[:2], data=x, simulate=True).simulation
    assert answers, answers.failure
    assert [entry.top_class for entry in answers.answers] == list(data["labels"][:2])


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "board", "min_per_second"),
    [
        ("alexnet-conv1", "ecpix5", 350),
        ("alexnet-conv1", "ulx3s", 120),
        ("kws_int8.tflite", "ulx3s", 2000),
        ("kws_int8.tflite", "ecpix5", 2500),
        ("mobilenet_v2.onnx", "ecpix5", 25),
    ],
)
def test_board_throughput_meets_minimum_and_estimate(
    working_directory, shared_data, model, board, min_per_second
):
    options = {"data": shared_data / "photos" / "calibrate", "preprocess": "imagenet"}
    if model.startswith("kws"):
        options = {"data": np.random.default_rng(0).normal(0, 8, (16, 49, 10, 1))}
    source = model if model.startswith("alexnet") else shared_data.parent / "models" / model
    job = systolix.prepare(source, **options)
    answers = systolix.soc(job, board, "soc", simulate=True).simulation
    assert answers, answers.failure
    assert answers.per_second >= min_per_second
    estimated = systolix.forecast(job, board=board).per_second
    assert estimated == pytest.approx(answers.per_second, rel=0.15)


@pytest.mark.long
@pytest.mark.parametrize(("board", "core"), [("ulx3s", TINY_CORE), ("orangecrab", SMALL_CORE)])
def test_narrow_core_runs_on_other_boards(working_directory, board, core):
    assert systolix.soc("w.npy", board, "soc", data="data.npy", core=core, simulate=True)


@pytest.mark.long
def test_core_runs_on_system_clock(working_directory):
    options = {"data": "data.npy", "core": TINY_CORE}
    systolix.soc("w.npy", "ulx3s", "soc", **options)
    source = Path("soc/soc.py")
    before, after = source.read_text().split('clock_domain="core"')
    source.write_text(f'{before}clock_domain="sys"{after}')
    assert systolix.soc("w.npy", "ulx3s", "soc", simulate=True, **options)


@pytest.mark.long
def test_board_rom_calibrates_dram_read_delays(working_directory):
    """The simulation ROM omits calibration. A mock PHY detects bursts in only one delay window."""
    fixed, x = make_small_model()
    model = systolix.quantize(fixed.network, x)
    project = write_project(model, TINY_CORE, BOARDS["ecpix5"], Path("soc"), x[:1], force=False)
    with Path("soc/soc.py").open("a") as source:
        source.write(DELAY_LINES)
    main = Path("soc/firmware/main.c")
    tuned = '    print_field("bursts", ddrphy_burstdet_seen_read());\n'
    main.write_text(main.read_text().replace(MAIN_INSERTION_POINT, tuned + MAIN_INSERTION_POINT))
    real = project.build_system(design.generate_board_design(project.directory))
    system = replace(
        real, design=design.generate_simulation_design(project.directory, project.ram_bytes)
    )
    with open_simulated_monitor(system, install=True, progress=ignore_progress) as monitor:
        lines = monitor.wait_for_start(0.2)
    assert lines[:2] == ["Systolix monitor", "bursts: 3"]
    assert lines[2].startswith("cycles")

    main.write_text(main.read_text().replace(tuned, "volatile char large[2048] = {1};"))
    with pytest.raises(systolix.SystolixError, match="stack frame size"):
        project.build_system(real.design)


@pytest.mark.long
def test_bitstream_is_cached_and_requires_timing_closure(cli):
    systolix.save_core(TINY_CORE, "tiny.toml")
    line = "soc w.npy --data data.npy --board ulx3s --core tiny.toml -o soc --bitstream"
    first, bits = cli.run_json(line), Path("soc/soc.bit").read_bytes()
    assert (first["passed"], first["timing_met"]) == (True, True)
    assert {50, first["core_mhz"]} <= {entry["mhz"] for entry in first["bitstream"]["clocks"]}
    assert first["bitstream"]["load_command"] == "openFPGALoader --board ulx3s soc/soc.bit"

    cli(line.removesuffix("--bitstream"))
    assert Path("soc/soc.bit").read_bytes() == bits
    second = cli.run_json(f"{line} --bias b.npy")
    assert second["bitstream"]["report_folder"] == first["bitstream"]["report_folder"]
    assert Path("soc/soc.bit").read_bytes() != bits

    source = Path("soc/soc.py")
    source.write_text(re.sub("CORE_HZ = .*", "CORE_HZ = 300e6", source.read_text()))
    assert cli.run_json(line, status=1)["timing_met"] is False
    assert not Path("soc/soc.bit").exists()
