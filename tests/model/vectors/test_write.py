import json
from fractions import Fraction

import numpy as np
import pytest

from support.exports import compile_with_iverilog, run_process
from support.report_networks import (
    SPECIAL_CHARACTER_NAMES,
    make_mixed_network,
    make_single_conv_network,
)
from systolix_model import golden
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError
from systolix_model.vectors import ORDERS, write
from systolix_model.vectors.manifest import read_manifest
from systolix_model.vectors.write import write_vectors
from systolix_sim.simulators.tools import find_compiler


def write_model_vectors(directory, model, recipe=None, **options):
    network, x = model
    return write_vectors(quantize(network, x, recipe or Recipe()), directory, x, **options)


def load_arrays(directory, layer):
    return {
        role: np.load(directory / tensor.npy).astype(int) for role, tensor in layer.tensors.items()
    }


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def shift_and_round(sums, shifts):
    """Shift right with rounding to nearest, ties to even, as Python's `round` does."""
    return np.vectorize(lambda n, shift: round(int(n) / Fraction(2) ** int(shift)))(sums, shifts)


def test_vector_files_reproduce_sums_and_outputs(tmp_path):
    manifest = write_model_vectors(tmp_path, make_mixed_network())
    conv, residual, pool, average, dense = (
        load_arrays(tmp_path, layer) for layer in manifest.layers
    )

    def get_windows(tensor, kernel, pad):
        padded = np.pad(tensor, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
        return np.lib.stride_tricks.sliding_window_view(padded, kernel, (2, 3))

    def broadcast_by_kernel(values):
        return values[:, None, None]

    products = np.einsum(
        "ncyxij,kcij->nkyx", get_windows(conv["input"], (3, 2), 1), conv["weights"]
    )
    assert (conv["sums"] == products + broadcast_by_kernel(conv["bias"])).all()
    low, high = manifest.layers[0].clamp
    rounded = shift_and_round(conv["sums"], broadcast_by_kernel(conv["shift"]))
    assert (conv["output"] == rounded.clip(low, min(high or 255, 255))).all()
    assert len(set(conv["shift"])) > 1

    products = np.einsum("ncyx,kcij->nkyx", residual["input"], residual["weights"])
    added = broadcast_by_kernel(residual["bias"]) + (
        conv["output"] << broadcast_by_kernel(residual["residual_shift"])
    )
    assert (residual["residual"] == conv["output"]).all()
    assert (residual["sums"] == products + added).all()

    assert (pool["sums"] == get_windows(residual["output"], (2, 2), 0).max((4, 5))).all()
    assert (
        pool["output"] == shift_and_round(pool["sums"], broadcast_by_kernel(pool["shift"]))
    ).all()

    totals = get_windows(average["input"], (3, 3), 1)[:, :, ::2, ::2].sum((4, 5))
    assert (average["sums"] == totals * average["reciprocal"]).all()
    assert (
        average["output"] == shift_and_round(average["sums"], average["shift"]).clip(-128, 127)
    ).all()

    products = np.einsum("ncyx,kcyx->nk", dense["input"], dense["weights"])
    assert (dense["sums"] == products + dense["bias"]).all()
    half = len(dense["table"]) // 2
    index, fraction = np.divmod(
        shift_and_round(dense["sums"], dense["shift"]).clip(-8 * half, 8 * half - 8), 8
    )
    lower_entry, upper_entry = (
        dense["table"].take(index + half + step, mode="clip") for step in (0, 1)
    )
    assert (dense["output"] == lower_entry * (8 - fraction) + upper_entry * fraction >> 3).all()


@pytest.mark.parametrize(("order", "bits"), [(ORDERS[0], 5), (ORDERS[1], 16)])
def test_c_and_verilog_values_match_npy(tmp_path, order, bits):
    manifest = write_model_vectors(
        tmp_path, make_mixed_network(SPECIAL_CHARACTER_NAMES), Recipe(bits=bits), order=order
    )
    tensors = [tensor for layer in manifest.layers for tensor in layer.tensors.values()]
    expected = [str(value) for entry in tensors for value in np.load(tmp_path / entry.npy).flat]

    source = ["#include <stdio.h>", *(f'#include "{n.folder}/layer.h"' for n in manifest.layers)]
    source.append("int main(void) {")
    for name in (entry.c_array for entry in tensors):
        source.append(f"for (int n = 0; n < {name.upper()}_SIZE; n++)")
        source.append(f'  printf("%lld\\n", (long long){name}[n]);')
    (tmp_path / "print.c").write_text("\n".join([*source, "return 0; }\n"]))
    for language in (("-xc++",), ("-xc", "-std=c99")):
        strict = ("-Wall", "-Wextra", "-Werror", "-pedantic")
        run_process(
            find_compiler().command,
            *language,
            *strict,
            "print.c",
            "-o",
            "print",
            directory=tmp_path,
        )
    assert run_process(tmp_path / "print", directory=tmp_path).stdout.split() == expected

    source = []
    for n, layer in enumerate(manifest.layers):
        source += [f"module layer{n}; integer n;", f'`include "{layer.folder}/layer.vh"']
        for m, (role, tensor) in enumerate(layer.tensors.items()):
            bits, size = f"{role.upper()}_BITS", f"{role.upper()}_SIZE"
            source.append(f"reg {'signed' * tensor.signed} [{bits}-1:0] m{m} [0:{size}-1];")
            source.append(f'initial begin #{100 * n + m} $readmemh("{tensor.hex}", m{m});')
            source.append(f"for (n = 0; n < {size}; n = n + 1) $display(m{m}[n]); end")
        source.append("endmodule")
    (tmp_path / "print.v").write_text("\n".join(source))
    assert (
        run_process(
            *compile_with_iverilog("print.v", directory=tmp_path), directory=tmp_path
        ).stdout.split()
        == expected
    )


def test_channels_last_transposes_weights_and_inputs(tmp_path):
    first = write_model_vectors(tmp_path / "first", make_mixed_network())
    last = write_model_vectors(tmp_path / "last", make_mixed_network(), order="channels-last")
    assert last.layers[0].tensors["input"].axes == ("sample", "row", "column", "channel")
    assert last.layers[4].tensors["weights"].axes == ("kernel", "row", "column", "channel")
    for first_layer, last_layer in zip(first.layers, last.layers, strict=True):
        transposed = load_arrays(tmp_path / "last", last_layer)
        for role, values in load_arrays(tmp_path / "first", first_layer).items():
            assert (
                transposed[role] == (np.moveaxis(values, 1, -1) if values.ndim == 4 else values)
            ).all()


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 9), ["column"]), ((2, 3, 4, 5), ["depth", "row", "column"])]
)
def test_single_layer_has_no_subdirectory(tmp_path, shape, axes):
    network, x = make_single_conv_network(shape)
    fixed = quantize(network, x)
    manifest = write_vectors(fixed, tmp_path, x, notes=["synthetic"])
    assert read_manifest(tmp_path) == manifest
    stored = json.loads((tmp_path / "vectors.json").read_text())
    assert (stored["version"], stored["notes"]) == (1, ["synthetic"])
    output = stored["layers"][0]["tensors"]["output"]
    assert output["axes"] == ["sample", "channel", *axes]
    values = np.load(tmp_path / "output.npy") * 2.0 ** -output["frac"]
    assert (values == golden.predict(fixed, x)["conv1"]).all()


def test_colliding_layer_names_get_distinct_subdirectories(tmp_path):
    manifest = write_model_vectors(
        tmp_path, make_mixed_network(["a/b", "A.b", "../a_b_2", "dense!"])
    )
    subdirectories = [layer.folder for layer in manifest.layers]
    assert subdirectories == ["a_b", "a_b_2", "a_b_2_2", "dense", "dense_2"]


def test_user_files_are_preserved(tmp_path):
    write_model_vectors(tmp_path, make_mixed_network())
    user_files = {
        tmp_path / name: b"mine" for name in ("notes.txt", "pool/dump.hex", "conv/input.hex")
    }
    for path, content in user_files.items():
        path.write_bytes(content)
    before = read_files(tmp_path)
    with pytest.raises(SystolixError, match=r"input\.hex has been edited.*force=True"):
        write_model_vectors(tmp_path, make_mixed_network(), Recipe(bits=6))
    assert read_files(tmp_path) == before

    write_model_vectors(tmp_path, make_single_conv_network())
    assert read_files(tmp_path).items() >= user_files.items()
    assert not (tmp_path / "dense").exists()
    assert not (tmp_path / "pool/output.hex").exists()


def test_user_file_is_replaced_only_with_force(tmp_path):
    (tmp_path / "output.hex").write_text("mine")
    with pytest.raises(SystolixError, match="was not written by Systolix"):
        write_model_vectors(tmp_path, make_single_conv_network())
    assert read_files(tmp_path) == {tmp_path / "output.hex": b"mine"}
    write_model_vectors(tmp_path, make_single_conv_network(), force=True)
    assert len((tmp_path / "output.hex").read_text().split()) == 3 * 4 * 5


def test_value_limit_is_checked_before_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "MAX_VALUES", 200)
    with pytest.raises(SystolixError, match="204 values, and the limit is 200"):
        write_model_vectors(tmp_path / "vectors", make_single_conv_network())
    assert not (tmp_path / "vectors").exists()
