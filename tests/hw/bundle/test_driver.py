import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import networks
from support.exports import (
    make_builtin_host_ops_model,
    make_partitioned_model,
    make_small_model,
    run_process,
    run_verilator,
)
from support.graphs import GraphWriter
from systolix_hw.bundle.compiled import write_compiled
from systolix_model import golden
from systolix_model.formats import Format
from systolix_model.load import load_model
from systolix_model.quantizer import quantize
from systolix_sim.simulators.tools import find_compiler

FIRMWARE = Path(__file__).with_name("firmware")
STRICT_C = ("-xc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-O2")


@pytest.fixture(scope="module")
def board(shared_bundle, tmp_path_factory, shared_directory):
    """The static libraries of the Verilated core and its memory model."""
    directory = shutil.copytree(
        shared_directory, tmp_path_factory.mktemp("board"), dirs_exist_ok=True
    )
    shutil.copytree(FIRMWARE, directory, dirs_exist_ok=True)
    sources = ("vision.vlt", "vision.v", "board.cpp")
    run_verilator("--cc", "--build", *sources, directory=directory)
    return [directory / "obj_dir" / name for name in ("libVvision.a", "libverilated.a")]


def build_firmware(directory, *sources, libraries=()):
    compiler = find_compiler().command
    for source in (*sources, "systolix_driver.c"):
        run_process(compiler, *STRICT_C, "-I.", "-c", source, directory=directory)
    run_process(
        compiler,
        *directory.glob("*.o"),
        *libraries,
        "-pthread",
        "-o",
        "firmware",
        directory=directory,
    )


def run_firmware(board, compiled, fixed, samples, source="firmware.c"):
    """Assert that every batch of `samples` matches the golden model, and return stdout."""
    directory = compiled.folder
    build_firmware(directory, FIRMWARE / source, "program.c", libraries=board)
    fixed.types.quantize_tensor(fixed.network.sole_input.name, samples).astype(np.int32).tofile(
        directory / "input.bin"
    )
    printed = run_process(directory / "firmware", directory=directory).stdout
    batch = compiled.deployment.inputs[fixed.network.sole_input.name].shape[0]
    runs = [
        golden.run(fixed, batch_samples)
        for batch_samples in np.split(samples, len(samples) // batch)
    ]
    expected = [tensors[name] for tensors in runs for name in compiled.deployment.outputs]
    assert (directory / "output.bin").read_bytes() == b"".join(
        quantized_values.astype(np.int32).tobytes() for quantized_values in expected
    )
    return printed


def test_driver_runs_batches_and_preserves_tensor_names(board, compiled):
    assert run_firmware(board, compiled, *make_small_model()) == next(
        iter(compiled.deployment.outputs)
    )


def test_driver_runs_frames_at_separate_addresses(board, compiled):
    fixed, samples = make_small_model()
    run_firmware(board, compiled, fixed, np.concatenate([samples, samples]), "frames.c")


def test_driver_runs_mnist(board, bundle, shared_data, bundle_directory):
    digits = np.load(shared_data / "mnist-test-2000.npz")["images"][:50].reshape(-1, 1, 28, 28)
    samples = digits.astype(np.float32)
    fixed = quantize(load_model(shared_data / "mnist.onnx").network, samples)
    compiled = write_compiled(fixed, bundle.core, bundle_directory, samples, name="model")
    run_firmware(board, compiled, fixed, samples[:2])


def test_driver_calls_host_between_programs(board, compiled_multi_program, bundle_directory):
    fixed, samples = make_partitioned_model()
    directory, deployment = bundle_directory, compiled_multi_program.deployment
    (source,), (result,) = deployment.inputs.values(), deployment.outputs.values()
    tensors = golden.run(fixed, samples)
    batches = np.split(tensors["input"], 2)
    (directory / "input.bin").write_bytes(b"".join(map(source.pack_values, batches)))
    build_firmware(directory, FIRMWARE / "steps.c", "program.c", libraries=board)

    calls = run_process(directory / "firmware", directory=directory).stdout.splitlines()
    assert calls == ["step 1 reads b", "step 2 reads c", "step 3 reads d"] * 2
    written = (directory / "output.bin").read_bytes()
    quantized_values = [
        result.unpack_values(written[: result.size]),
        result.unpack_values(written[result.size :]),
    ]
    np.testing.assert_array_equal(np.concatenate(quantized_values), tensors["d"])
    # Firmware that would start the core only once must not compile.
    assert "model_program" not in (directory / "program.h").read_text()


def test_write_reals_quantizes_like_golden_model(bundle, bundle_directory):
    build_firmware(bundle_directory, FIRMWARE / "float_input.c")
    quarters = np.arange(-800, 800) / 4
    steps = np.concatenate([quarters, np.random.default_rng(0).normal(0, 30_000, 400)])
    for tensor_format in map(Format.parse, ("fxp-s8/4", "fxp-u6/-3", "fxp-s12/100", "fxp-u16/9")):
        values = (steps * tensor_format.scale).astype(np.float32)
        values[:2] = np.inf, -np.inf
        values.tofile(bundle_directory / "input.bin")
        arguments = map(str, (tensor_format.bits, int(tensor_format.signed), tensor_format.frac))
        quantized_values = run_process(
            bundle_directory / "firmware", *arguments, directory=bundle_directory
        ).stdout.split()
        assert list(map(int, quantized_values)) == tensor_format.encode(values).tolist()


def test_manual_example_compiles_as_c99(bundle, pytestconfig, bundle_directory):
    directory = bundle_directory
    write_compiled(make_small_model()[0], bundle, directory, name="edges")
    page = (pytestconfig.rootpath / "docs" / "integration.md").read_text()
    (directory / "example.c").write_text("".join(re.findall(r"```c\n(.*?)```", page, re.DOTALL)))
    (directory / "xil_cache.h").write_text(
        "#include <stdint.h>\n"
        "void Xil_DCacheFlushRange(intptr_t, uint32_t);\n"
        "void Xil_DCacheInvalidateRange(intptr_t, uint32_t);\n"
    )
    run_process(find_compiler().command, *STRICT_C, "-I.", "-c", "example.c", directory=directory)


def run_builtin_host_ops(bundle, model, samples):
    """Run the driver's host operations, with the golden model in place of the core.

    Return the driver's result, the expected result and the printed lines.
    """
    fixed, directory = quantize(model, samples), bundle.folder
    deployment = write_compiled(
        fixed, bundle, directory, batch=len(samples), name="model"
    ).deployment
    tensors, memory = golden.run(fixed, samples), bytearray(deployment.memory_bytes)
    for name, buffer in (item for placed in deployment.programs for item in placed.outputs.items()):
        memory[buffer.offset : buffer.offset + buffer.size] = buffer.pack_values(tensors[name])
    (directory / "memory.bin").write_bytes(memory)
    samples.astype(np.float32).tofile(directory / "input.bin")
    build_firmware(directory, FIRMWARE / "builtin_host_ops.c", "program.c")
    lines = run_process(directory / "firmware", directory=directory).stdout.splitlines()

    memory = (directory / "memory.bin").read_bytes()
    for name, buffer in (item for placed in deployment.programs for item in placed.inputs.items()):
        assert memory[buffer.offset : buffer.offset + buffer.size] == buffer.pack_values(
            tensors[name]
        ), name
    (output,) = model.outputs
    expected = golden.dequantize_tensor(fixed, output, tensors[output])
    return np.fromfile(directory / "result.bin", np.float32), expected, lines


def test_driver_converts_layouts_and_finds_top_class(bundle):
    result, expected, lines = run_builtin_host_ops(bundle, *make_builtin_host_ops_model())
    np.testing.assert_allclose(result, expected.ravel(), rtol=1e-5)
    assert lines == [f"class {scores.argmax()}" for scores in expected]
    assert len(set(lines)) > 1


@pytest.mark.parametrize("axis", [1, 2, -1])
def test_driver_computes_softmax_on_any_axis(bundle, tmp_path, axis):
    graph = GraphWriter("n", 2, 4, 5)
    graph.Softmax(
        graph.Transpose(graph.Conv("x", graph.make_weights(3, 2, 1, 1)), perm=[0, 2, 3, 1]),
        axis=axis,
    )
    model = load_model(graph.save(tmp_path)).network
    result, expected, lines = run_builtin_host_ops(
        bundle, model, networks.make_normal_array(2, 2, 4, 5)
    )
    np.testing.assert_allclose(result, expected.ravel(), rtol=1e-5)
    assert not lines


@pytest.mark.parametrize("size", [1, 3])
def test_driver_restores_output_channel_scales(bundle, tmp_path, size, bundle_directory):
    graph = GraphWriter("n", 2, size, size)
    weights = networks.make_normal_array(3, 2, 1, 1) * np.float32([0.1, 2e4, 1]).reshape(3, 1, 1, 1)
    graph.Transpose(graph.Conv("x", weights), perm=[0, 2, 3, 1])
    model = load_model(graph.save(tmp_path)).network
    assert [node.operator for node in model.host_nodes] == ["Mul"]
    samples = networks.make_normal_array(8, 2, size, size)
    result, expected, lines = run_builtin_host_ops(bundle, model, samples)
    np.testing.assert_array_equal(result, expected.ravel())
    assert lines == [f"class {scores.argmax()}" for scores in expected if size == 1]
    assert "each channel by 2^" in (bundle_directory / "program.h").read_text()


@pytest.mark.parametrize("call", ["Softsign", "LogSoftmax<axis=1>"])
def test_driver_reports_unsupported_host_node(bundle, call):
    first = networks.make_conv_layer(networks.make_normal_array(3, 2, 1, 1))
    model = networks.assemble_network(
        (2, 1, 1), first, networks.make_onnx_host_node(call, "conv", (3, 1, 1), "last")
    )
    *_, lines = run_builtin_host_ops(bundle, model, networks.make_normal_array(2, 2, 1, 1))
    assert lines == ["step 1 is not built in", "no result"]


def test_large_image_is_linked_as_binary(bundle, monkeypatch, bundle_directory):
    monkeypatch.setattr("systolix_hw.bundle.compiled.MAX_C_ARRAY_BYTES", 100)
    image = write_compiled(
        make_small_model()[0], bundle, bundle_directory, name="model"
    ).deployment.images
    assert "0x00," not in (bundle_directory / "program.c").read_text()
    build_firmware(bundle_directory, FIRMWARE / "image.c", "program.c")
    run_process(bundle_directory / "firmware", directory=bundle_directory)
    assert (bundle_directory / "linked.bin").read_bytes() == image

    (bundle_directory / "image.bin").write_bytes(image[:-16])
    with pytest.raises(AssertionError, match="another model's"):
        build_firmware(bundle_directory, "program.c")
