"""Places and routes the presets and the boards, which takes over an hour, into `routed.json`.

Each result has a hash of the Verilog that was routed, so that a test can detect a stale one.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import systolix
from benchmarks.page import Diagnostic
from systolix_hw.sizing.cores import PRESETS
from systolix_hw.verilog.generated import get_verilog
from systolix_model.support.files import replace_atomically

RESULTS_PATH = Path(__file__).with_name("routed.json")
CORES = (("default", "ecp5-85f", 8), ("default", "ecp5-85f", 6), ("small", "ecp5-25f", 8))
"""Each preset, with its device and speed grade. The README quotes the first."""
BOARDS = ("ecpix5", "ulx3s")
RESOURCE_NAMES = ("dsp", "lut", "ff", "bram")


@dataclass(frozen=True)
class RoutingResults(Diagnostic):
    def write(self):
        with replace_atomically(RESULTS_PATH) as temporary_path:
            temporary_path.write_text(f"{self.text}\n")


def read_routing_results():
    return json.loads(RESULTS_PATH.read_text())


def measure_section(context):
    cores = [route_core(*target) for target in CORES]
    boards = [route_board(board, context.directory / board) for board in BOARDS]
    yield RoutingResults(json.dumps({"cores": cores, "boards": boards}, indent=2))


def route_core(preset, device, speed):
    result = systolix.synth(preset, device, speed=speed)
    parameters = {
        "core": preset,
        "device": device,
        "speed": speed,
        "verilog": hash_core_verilog(preset),
    }
    return (
        parameters
        | get_resource_counts(result)
        | {"fmax_mhz": result.fmax_mhz}
        | get_route_details(result)
    )


def route_board(board, directory):
    soc = write_minimal_soc(board, directory, bitstream=True)
    clocks = [vars(clock) for clock in soc.bitstream.clocks]
    record = {"board": board, "verilog": hash_soc_verilog(soc)} | get_resource_counts(soc.bitstream)
    return record | {"clocks": clocks} | get_route_details(soc.bitstream)


def get_route_details(result):
    return {"seed": result.seed, "violations": result.violations}


def write_minimal_soc(board, directory, **options):
    """Write a SoC for a trivial model. A board's hardware is the same for every 8-bit model."""
    weights, samples = np.eye(4).reshape(4, 4, 1, 1), np.linspace(0, 1, 16).reshape(1, 4, 2, 2)
    return systolix.soc(weights, board, directory, data=samples, layout="OIHW", **options)


def get_resource_counts(result):
    return {name: getattr(result, name) for name in RESOURCE_NAMES}


def hash_core_verilog(preset):
    return hashlib.sha256(get_verilog(PRESETS[preset]).text.encode()).hexdigest()


def hash_soc_verilog(soc):
    system = (soc.folder / "gateware" / "soc.v").read_text()
    return hashlib.sha256((get_verilog(soc.core).text + system).encode()).hexdigest()
