"""Builds `manifest.json`: the addresses, layouts and steps that a host needs to run a model.

docs/integration.md describes its keys.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict

from systolix_model.graph.preprocessing import Preprocessing
from systolix_model.ops.tensors import Shapes

from ..compiler.partition import HostLayer
from ..spec import isa
from .deployment import Buffers, Deployment, HostWork, PlacedProgram

JsonObject = dict[str, object]


def build_manifest(
    deployment: Deployment, *, name: str, top: str, preprocessing: Preprocessing | None
) -> JsonObject:
    core, network = deployment.core, deployment.network
    first_program, *later_programs = deployment.programs
    image = {
        "offset": 0,
        "bytes": len(first_program.program.image),
        "hex_line_bytes": core.bus_bytes,
    }
    return {
        "format": "systolix-program",
        # A version 1 host starts the core only once, so it must reject multiple programs.
        "version": 2 if later_programs else 1,
        "name": name,
        "model": network.name,
        "core": {
            "top": top,
            "fingerprint": core.fingerprint,
            "isa_version": isa.VERSION,
            "parameters": asdict(core),
        },
        "memory": {
            "bytes": deployment.memory_bytes,
            "alignment": core.bus_bytes,
            "bandwidth": deployment.bandwidth,
        },
        **({} if later_programs else {"image": image, "layers": _describe_layers(first_program)}),
        "inputs": _describe_tensors(deployment.inputs),
        "outputs": _describe_tensors(deployment.outputs),
        "host": {
            "input": {"name": network.sole_input.name, "shape": network.sole_input.shape},
            "preprocessing": asdict(preprocessing) if preprocessing else None,
            "before": _describe_nodes(deployment.host_before, network.shapes),
            "after": _describe_nodes(deployment.host_after, network.shapes),
            "outputs": network.outputs,
        },
        "steps": [
            {
                "host": _describe_host_work(step.host, network.shapes) if step.host else None,
                "program": _describe_program(step.core) if step.core else None,
            }
            for step in deployment.steps
        ],
    }


def _describe_host_work(work: HostWork, shapes: Shapes) -> JsonObject:
    return {
        "nodes": _describe_nodes(work.layers, shapes),
        "inputs": _describe_tensors(work.inputs),
        "outputs": _describe_tensors(work.outputs),
    }


def _describe_program(placed: PlacedProgram) -> JsonObject:
    copies = {
        name: source for name, source in placed.sources.items() if source != placed.inputs[name]
    }
    return {
        "offset": placed.offset,
        "image": {"start": placed.image_start, "bytes": len(placed.program.image)},
        "copies": _describe_tensors(copies),
        "inputs": _describe_tensors(placed.inputs),
        "outputs": _describe_tensors(placed.outputs),
        "layers": _describe_layers(placed),
    }


def _describe_layers(placed: PlacedProgram) -> list[JsonObject]:
    """Describe each layer's instructions. Adjacent layers may interleave, and a view has none."""
    program = placed.program
    counts = Counter(command.layer for command in program.commands)
    first_indices = {
        layer_command.layer: index
        for index, layer_command in reversed(list(enumerate(program.commands, 1)))
    }
    return [
        {
            "name": layer,
            "first_instruction": first_indices.get(layer),
            "instructions": counts[layer],
        }
        for layer in program.layers
    ]


def _describe_tensors(buffers: Buffers) -> list[JsonObject]:
    return [
        {
            "name": name,
            "offset": buffer.offset,
            "bytes": buffer.size,
            "shape": buffer.shape,
            "layout": "channels_last",
            "stored_shape": buffer.stored_shape,
            "word_bytes": buffer.word_bytes,
            "byte_order": "little",
            "format": str(buffer.format),
            **asdict(buffer.format),
        }
        for name, buffer in buffers.items()
    ]


def _describe_nodes(layers: Iterable[HostLayer], shapes: Shapes) -> list[JsonObject]:
    return [
        {
            "name": layer.name,
            "operation": layer.operation,
            "inputs": layer.input_names,
            "shape": shapes[layer.name],
        }
        for layer in layers
    ]
