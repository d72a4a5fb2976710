"""Trained networks' error at 8 bits, beside that of ONNX Runtime's static quantizer."""

import sys

import numpy as np

import systolix
from benchmarks.page import Block, Headline, format_table
from benchmarks.peers.environments import get_peer_version, run_peer_task
from benchmarks.processes import measure_command
from systolix_model.analysis.error_statistics import ErrorStatistics

CLASSIFIERS = ("mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0", "resnet18")
HEADLINE_NETWORK = "mobilenet_v3_small"


def measure_section(context):
    rows = []
    for network in context.select_networks(*CLASSIFIERS):
        systolix_result, peer_result = measure_classifier(context, network)
        cells = (
            f"{sqnr_db:.1f} dB, {agreement:.1%}"
            for sqnr_db, agreement in (systolix_result, peer_result)
        )
        rows.append((f"`{network.name}`", *cells))
        if network.name == HEADLINE_NETWORK:
            title = "MobileNetV3 at 8 bits, agreement with float"
            yield Headline(
                title,
                f"**{systolix_result[1]:.1%}**",
                f"{peer_result[1]:.1%} for ONNX Runtime's int8",
            )
    for network in context.select_networks("yolox_nano"):
        rows.append(
            (
                f"`{network.name}`",
                *(f"F1 {f1_score:.2f}" for f1_score in measure_detector(context, network)),
            )
        )
    heading = f"Network | Systolix | ONNX Runtime {get_peer_version('onnxruntime')}"
    yield Block("accuracy", format_table(heading, rows))


def measure_classifier(context, network):
    """Return (SQNR, agreement) for Systolix, and the best of each over ONNX Runtime's variants."""
    photos = context.get_sample_arguments(network, "evaluate")
    systolix_result = context.run_once(
        f"compare {context.ensure_quantized(network)} --input {photos}"
    ).result
    job = systolix.prepare(
        context.directory / context.ensure_original(network),
        context.directory / context.photos / "evaluate",
        data=context.directory / context.photos / "calibrate",
        preprocess="imagenet",
    )
    samples = (
        job.samples.calibration_dataset.to_array(),
        job.samples.evaluation_dataset.to_array(),
    )
    exact, variant_outputs = run_onnxruntime_variants(context, network, *samples)
    agreement = max(np.mean(exact.argmax(1) == outputs.argmax(1)) for outputs in variant_outputs)
    peer_result = max(measure_sqnr_db(exact, outputs) for outputs in variant_outputs), agreement
    return (systolix_result["sqnr_db"], systolix_result["agreement"]), peer_result


def measure_detector(context, network):
    """Return the F1 score of the boxes against float's: for Systolix, and ONNX Runtime's best."""

    def run_box_script(*arguments):
        script = context.external_directory / "scripts" / "yolox_boxes.py"
        return measure_command([sys.executable, script, *arguments], context.directory).output

    def compute_f1(outputs):
        np.save(context.directory / "boxes.npy", outputs)
        return float(run_box_script("score", ".", "boxes.npy"))

    run_box_script("inputs", ".")
    calibration, images = (
        np.load(context.directory / f"{name}.npy") for name in ("calibrate", "evaluate")
    )
    _, variant_outputs = run_onnxruntime_variants(context, network, calibration, images)
    return compute_f1(
        systolix.run(context.directory / context.ensure_quantized(network), images)
    ), max(map(compute_f1, variant_outputs))


def run_onnxruntime_variants(context, network, calibration, images):
    """Return the float outputs, and the outputs of each quantization variant."""
    task = {"model": context.ensure_original(network), "calibration": calibration, "images": images}
    outputs = run_peer_task("onnxruntime", "quantize_onnxruntime", context.directory, **task)
    return outputs.pop("float"), list(outputs.values())


def measure_sqnr_db(exact, approximate):
    statistics = ErrorStatistics()
    statistics.add_batch(exact, approximate)
    return statistics.compute_error().sqnr_db
