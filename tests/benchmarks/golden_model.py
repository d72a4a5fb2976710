"""The golden model's speed, compared with other fixed-point libraries on the same values."""

import click
import numpy as np

import systolix
from benchmarks.page import Block, format_duration, format_number, format_table, make_machine_block
from benchmarks.peers.environments import get_peer_version, run_peer_task
from benchmarks.peers.exchange import time_fastest_call
from systolix_model import bounds, golden


def measure_section(context):
    yield make_machine_block()
    yield Block(
        "model",
        format_table("Model | CPU time | Relative to Systolix", measure_conv1_rows(context)),
    )
    rows = [
        measure_network_row(context, network)
        for network in context.select_networks("mobilenet_v2", "resnet18")
    ]
    yield Block(
        "model-networks", format_table("One photograph | Systolix | ONNX Runtime in float", rows)
    )


def measure_conv1_rows(context):
    # The peers have one format for a whole tensor, as `plain` gives.
    job = systolix.prepare("alexnet-conv1", plain=True)
    fixed, x = job.fixed, job.samples.run_dataset.to_array()
    task = make_conv_task(fixed, x)

    def measure_peer_row(peer, title, **choices):
        result = run_peer_task(peer, f"conv_{peer}", context.directory, **task, **choices)
        if (equal := np.mean(result["quantized_values"].ravel() == expected)) < 1:
            raise click.ClickException(f"{peer} gives only {equal:.2%} of the expected values")
        seconds = result["seconds"].item()
        ratio = seconds / systolix_seconds
        comparison = (
            f"{format_number(max(ratio, 1 / ratio))}x {'slower' if ratio > 1 else 'faster'}"
        )
        return title.format(get_peer_version(peer)), format_duration(seconds), comparison

    tensors, systolix_seconds = time_fastest_call(lambda: golden.run(fixed, x))
    expected = tensors["conv1"].transpose(0, 2, 3, 1).ravel()
    yield "Systolix", format_duration(systolix_seconds), ""
    yield measure_peer_row("hls4ml", "hls4ml {}")
    yield measure_peer_row("fxpmath", "fxpmath {}")
    yield measure_peer_row("apytypes", "APyTypes {}, the matrix product alone")
    for kind in ("uint8", "int8"):
        yield measure_peer_row(
            "onnxruntime", f"ONNX Runtime {{}} QLinearConv, {kind}", weight_type=kind
        )


def make_conv_task(fixed, x):
    """Return a one-layer network's quantized tensors, NHWC and padded, with their formats."""
    (layer,) = fixed.layers
    (weights,) = set(layer.weight_formats)
    window = layer.layer.window
    image = fixed.types.quantize_tensor(fixed.network.sole_input.name, x)[0].transpose(1, 2, 0)
    pads = [*zip(window.pad_before, window.pad_after, strict=True), (0, 0)]
    return {
        "image": np.pad(image, pads).astype(np.int64),
        "weights": layer.weights.transpose(2, 3, 1, 0).astype(np.int64),
        "bias": layer.bias,
        "stride": window.stride[0],
        "bits": weights.bits,
        "sum_bits": bounds.accumulator_bits(fixed, layer),
        "input_frac": fixed.formats[fixed.network.sole_input.name].frac,
        "weight_frac": weights.frac,
        "output_frac": layer.stage.format.frac,
    }


def measure_network_row(context, network):
    saved, original = (
        context.directory / context.ensure_quantized(network),
        context.directory / context.ensure_original(network),
    )
    job = systolix.prepare(
        saved, context.directory / context.photos / "evaluate", preprocess="imagenet", samples=1
    )
    fixed, x = job.fixed, job.samples.run_dataset.to_array()
    tensors, systolix_seconds = time_fastest_call(lambda: golden.run(fixed, x))
    result = run_peer_task(
        "onnxruntime", "network_onnxruntime", context.directory, model=str(original), images=x
    )
    if result["logits"].argmax() != tensors[fixed.network.outputs[0]].argmax():
        raise click.ClickException("ONNX Runtime names another class than the golden model")
    return (
        f"`{network.name}`",
        format_duration(systolix_seconds),
        format_duration(result["seconds"].item()),
    )
