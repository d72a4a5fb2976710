"""Generates a self-checking Verilog testbench, with the golden model's results for one batch."""

from collections.abc import Mapping
from math import prod

from systolix_model.formats import Array
from systolix_model.support.output_directory import Files
from systolix_model.support.templates import render_template
from systolix_model.support.text import to_string_literal

from ..spec import isa, registers
from .deployment import Deployment
from .hex_text import format_hex_values

_BASE_ADDRESS = 0x4000_0000


def generate_testbench_files(
    deployment: Deployment, tensors: Mapping[str, Array], top: str
) -> Files:
    """Return the testbench and its data files.

    `tensors` are the golden model's values for one batch. They also replace the host layers'
    results.
    """
    bus_bytes, programs = deployment.core.bus_bytes, deployment.programs
    inputs = [tensors[name] for placed in programs for name in placed.inputs]
    outputs = [tensors[name] for placed in programs for name in placed.outputs]
    source = render_template(
        __package__,
        "testbench.v",
        top=top,
        deployment=deployment,
        registers=registers,
        base=min(_BASE_ADDRESS, (1 << isa.ADDRESS_BITS) - deployment.memory_bytes)
        // bus_bytes
        * bus_bytes,
        count_words=lambda size: -(-size // bus_bytes),
        input_value_count=sum(tensor.size for tensor in inputs),
        output_value_count=sum(tensor.size for tensor in outputs),
        cycle_limit=sum(placed.program.cycle_limit for placed in programs),
        literal=to_string_literal,
        prod=prod,
    )
    return {
        f"{top}_tb.v": source.encode(),
        "test_input.hex": format_hex_values(inputs),
        "test_expected.hex": format_hex_values(outputs),
    }
