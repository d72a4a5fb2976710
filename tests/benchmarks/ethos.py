"""Arm's Ethos-U with 256 multipliers, by the estimates of Arm's own compiler, Vela."""

import csv
from dataclasses import dataclass

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from benchmarks.peers.environments import ensure_peer_python
from benchmarks.processes import Usage, measure_command

_U65 = "--accelerator-config ethos-u65-256 --system-config Ethos_U65_High_End"
IN_SRAM = {
    name: f"{options} --memory-mode Sram_Only"
    for name, options in {
        "U55": "--accelerator-config ethos-u55-256 --system-config Ethos_U55_High_End_Embedded",
        "U65": _U65,
        "U85": "--accelerator-config ethos-u85-256 --system-config Ethos_U85_SYS_DRAM_Low",
    }.items()
}
ON_DRAM = f"{_U65} --memory-mode Dedicated_Sram --arena-cache-size {96 * 1024}"
"""As much SRAM as the default core's activation buffer, and DRAM of 3.75 bytes per cycle."""
HOST_OPERATORS = {schema.BuiltinOperator.QUANTIZE, schema.BuiltinOperator.SOFTMAX}


@dataclass(frozen=True)
class VelaResult:
    usage: Usage
    cycles: int
    dram_bytes: int


def compile_with_vela(context, network, options):
    flatbuffer = (context.directory / context.ensure_original(network)).read_bytes()
    (context.directory / "cut.tflite").write_bytes(remove_host_operators(flatbuffer))
    vela = [
        ensure_peer_python("vela"),
        "-m",
        "ethosu.vela",
        "cut.tflite",
        "--config",
        "Arm/vela.ini",
    ]
    usage = measure_command([*vela, *options.split(), "--output-dir", "vela"], context.directory)
    (report,) = (context.directory / "vela").glob("*.csv")
    (summary,) = csv.DictReader(report.read_text().splitlines())
    report.unlink()
    return VelaResult(
        usage, *(int(float(summary[column])) for column in ("cycles_total", "dram_total_bytes"))
    )


def remove_host_operators(flatbuffer):
    """Systolix leaves the ends of a model to the host, so Ethos-U is not charged for them."""
    model = schema.ModelT.InitFromPackedBuf(flatbuffer)
    (graph,) = model.subgraphs
    while get_operator_codes(model)[0] in HOST_OPERATORS:
        graph.inputs = graph.operators.pop(0).outputs
    while get_operator_codes(model)[-1] in HOST_OPERATORS:
        graph.outputs = graph.operators.pop().inputs
    model.signatureDefs = None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def get_operator_codes(model):
    kinds = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    return [kinds[operator.opcodeIndex] for operator in model.subgraphs[0].operators]
