import json
from dataclasses import replace

import numpy as np
import pytest

import systolix
from support.exports import (
    NAME_WITH_SPECIAL_CHARACTERS,
    TINY_CORE,
    make_partitioned_model,
    make_small_model,
)
from support.networks import assemble_network, make_normal_array, make_softsign_node
from systolix_hw.bundle.compiled import describe_host_layer, write_compiled
from systolix_hw.bundle.core import read_bundle
from systolix_hw.bundle.hex_text import format_c_initializer, format_hex_words
from systolix_model import golden
from systolix_model.formats import Format
from systolix_model.graph.preprocessing import Preprocessing
from systolix_model.ops import Rearrange
from systolix_model.quantizer import quantize
from systolix_model.support.errors import SystolixError
from systolix_sim.design import Design


def read_manifest(compiled):
    return json.loads((compiled.folder / "manifest.json").read_text())


def test_hex_words_and_c_initializer_formats():
    assert format_hex_words(bytes([1, 2, 3, 4, 0xAB]), 4) == b"04030201\n000000ab\n"
    assert format_c_initializer(bytes(16) + b"\xfe") == "0x00, " * 15 + "0x00,\n0xfe,"


def test_binary_and_hex_images_match(compiled, bundle_directory):
    lines = (bundle_directory / "image.hex").read_text().split()
    from_hex = b"".join(bytes.fromhex(line)[::-1] for line in lines)
    assert from_hex == (bundle_directory / "image.bin").read_bytes() == compiled.deployment.images


def test_manifest_locates_and_decodes_output(compiled):
    fixed, samples = make_small_model()
    quantized_values = golden.run(fixed, samples[:2])[NAME_WITH_SPECIAL_CHARACTERS]
    buffer, manifest = (
        compiled.deployment.outputs[NAME_WITH_SPECIAL_CHARACTERS],
        read_manifest(compiled),
    )
    memory = bytearray(manifest["memory"]["bytes"])
    memory[buffer.offset : buffer.offset + buffer.size] = buffer.pack_values(quantized_values)

    (entry,) = (
        tensor for tensor in manifest["outputs"] if tensor["name"] == NAME_WITH_SPECIAL_CHARACTERS
    )
    dtype = f"<{'i' if entry['signed'] else 'u'}{entry['word_bytes']}"
    stored = np.frombuffer(memory[entry["offset"] :][: entry["bytes"]], dtype)
    used = stored.reshape(entry["stored_shape"])[..., : entry["shape"][1]]
    values = np.moveaxis(used, -1, 1) * 2.0 ** -entry["frac"]
    assert np.array_equal(
        values, golden.dequantize_tensor(fixed, NAME_WITH_SPECIAL_CHARACTERS, quantized_values)
    )
    assert Format.parse(entry["format"]) == fixed.formats[NAME_WITH_SPECIAL_CHARACTERS]
    assert (manifest["version"], manifest["core"]["top"]) == (1, "vision")


def test_manifest_and_header_list_host_nodes(bundle, bundle_directory):
    fixed, samples = make_small_model()
    transpose = Rearrange(
        name="turn\n", input=NAME_WITH_SPECIAL_CHARACTERS, axes=(1, 2, 0), shape=(90,)
    )
    first, *rest = fixed.network.layers
    network = replace(fixed.network, layers=(first, transpose, *rest), outputs=("turn\n", "scores"))
    preprocessing = Preprocessing(mean=(0.5,), std=(0.25,))
    compiled = write_compiled(
        quantize(network, samples), bundle.core, bundle_directory, preprocessing=preprocessing
    )
    (after,) = compiled.deployment.host_after
    assert describe_host_layer(after) == r"turn\n (transpose by [1, 2, 0], then reshape to [90])"
    host = read_manifest(compiled)["host"]
    assert [(step["name"], step["inputs"]) for step in host["after"]] == [
        ("turn\n", [NAME_WITH_SPECIAL_CHARACTERS])
    ]
    assert host["preprocessing"]["std"] == [0.25]
    assert "Step 1:\n *     The driver computes" in (bundle_directory / "program.h").read_text()


def test_manifest_lists_steps_in_order(compiled_multi_program, bundle_directory):
    def get_names(part, key):
        return [item["name"] for item in part[key]] if part else None

    manifest = read_manifest(compiled_multi_program)
    hosts, programs = ([step[key] for step in manifest["steps"]] for key in ("host", "program"))
    assert manifest["version"] == 2
    assert (get_names(manifest, "inputs"), get_names(manifest, "outputs")) == (["input"], ["d"])
    assert [get_names(host, "nodes") for host in hosts] == [None, ["first"], ["second"], ["last"]]
    assert [get_names(host, "outputs") for host in hosts] == [None, ["first"], ["second"], []]
    assert [get_names(program, "layers") for program in programs] == [
        ["a", "b"],
        ["c"],
        ["d"],
        None,
    ]
    assert [get_names(program, "copies") for program in programs] == [[], ["a"], ["input"], None]

    images = (bundle_directory / "image.bin").read_bytes()
    for entry, placed in zip(programs, compiled_multi_program.deployment.programs, strict=False):
        assert images[entry["image"]["start"] :][: entry["image"]["bytes"]] == placed.program.image
        assert entry["offset"] % manifest["memory"]["alignment"] == 0


def test_compile_rejects_model_without_core_layers(tmp_path):
    fixed = quantize(
        assemble_network((4,), make_softsign_node("input", (4,))), make_normal_array(1, 4)
    )
    with pytest.raises(SystolixError, match="nothing to compile"):
        write_compiled(fixed, TINY_CORE, tmp_path)


def test_compile_keeps_edited_verilog_despite_force(bundle, bundle_directory):
    fixed, samples = make_small_model()
    bundle.sources[0].write_text("// edited")
    write_compiled(fixed, bundle.core, bundle_directory, samples, force=True)
    assert bundle.sources[0].read_text() == "// edited"


def add_source(bundle, name):
    directory = bundle.folder
    (directory / name).parent.mkdir(exist_ok=True)
    (directory / name).write_text("// added")
    description = json.loads((directory / "core.json").read_text())
    description["sources"].append(name)
    (directory / "core.json").write_text(json.dumps(description))
    return read_bundle(directory)


def test_compile_copies_external_bundle_with_edits(bundle, tmp_path):
    fixed, samples = make_small_model()
    bundle = add_source(bundle, "my_ram.v")
    for edit in ("// edited", "// edited again"):
        bundle.sources[0].write_text(edit)
        copy = write_compiled(fixed, bundle, tmp_path / "out", samples).bundle
        assert [source.read_text() for source in copy.sources] == [edit, "// added"]
        assert copy.folder == tmp_path / "out"

    copy.sources[0].write_text("// edited in the copy")
    with pytest.raises(SystolixError, match="has been edited"):
        write_compiled(fixed, bundle, tmp_path / "out", samples)


def test_design_includes_added_sources_with_same_basename(bundle, tmp_path):
    bundle = add_source(add_source(bundle, "a/ram.v"), "b/ram.v")
    write_compiled(make_small_model()[0], bundle, tmp_path / "out")
    assert len(Design.exported(tmp_path / "out").sources) == 3


def test_bundle_copy_rejects_other_top_or_external_source(bundle, bundle_directory, tmp_path):
    fixed, samples = make_small_model()
    with pytest.raises(SystolixError, match="top= contradicts"):
        write_compiled(fixed, bundle, tmp_path / "out", samples, top="other")
    bundle = add_source(bundle, "../shared.v")
    with pytest.raises(SystolixError, match="outside"):
        write_compiled(fixed, bundle, tmp_path / "out", samples)
    assert not (tmp_path / "out").exists()
    assert write_compiled(fixed, bundle, bundle_directory, samples).bundle == bundle


def test_compile_replaces_different_core_only_with_force(bundle, bundle_directory):
    fixed, samples = make_small_model()
    with pytest.raises(SystolixError, match="holds another core"):
        write_compiled(fixed, TINY_CORE, bundle_directory, samples)
    assert not (bundle_directory / "manifest.json").exists()

    compiled = write_compiled(fixed, TINY_CORE, bundle_directory, samples, top="audio", force=True)
    assert compiled.bundle.core == TINY_CORE
    assert set(bundle_directory.glob("[!.]*")) == {*compiled.files, *compiled.bundle.files}


@pytest.mark.parametrize("name", ["a b", "x*/", "Systolix"])
def test_compile_rejects_invalid_c_prefix(name, tmp_path):
    with pytest.raises(SystolixError, match="program"):
        write_compiled(make_small_model()[0], TINY_CORE, tmp_path, name=name)


def test_saved_model_compiles_to_identical_programs(
    compiled_multi_program, tmp_path, bundle_directory
):
    fixed, samples = make_partitioned_model()
    systolix.save(systolix.quantize(fixed.network, samples), tmp_path / "m.sxq")
    options = {"batch": 2, "name": "model", "rtl": bundle_directory}
    direct = systolix.compile(fixed.network, tmp_path / "direct", data=samples, **options)
    saved = systolix.compile(tmp_path / "m.sxq", tmp_path / "saved", **options)
    assert saved.programs == 3
    assert saved.deployment.images == direct.deployment.images
    assert read_manifest(saved) == read_manifest(direct)
