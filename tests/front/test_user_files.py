"""No command or function destroys a user's file, or writes this machine's paths into its output."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import platformdirs
import pytest

import systolix
from systolix_hw.soc.project import write_project
from systolix_hw.spec.boards import BOARDS
from systolix_model.support.file_guard import CHECKSUM_MANIFEST_NAME, guard_files, protect_inputs
from systolix_model.support.output_directory import write_files

RUN = "run w.npy --input x.npy"
PHOTOS = "--input photos --preprocess unit"


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def user_files(working_directory, classifier, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(platformdirs.user_cache_path()))
    monkeypatch.setenv("HOME", str(working_directory))
    Path("photos/more").mkdir(parents=True)
    shutil.copy("cat.jpg", "photos")
    Path("photos/more/notes.txt").write_text("mine")
    Path("hard.npy").hardlink_to("x.npy")
    Path("link").symlink_to("photos/more")
    Path("labels.txt").write_text("0\n1\n")
    Path("core.toml").write_text("rows = 8\n")
    Path("net.toml").write_text('[[layer]]\nweights = "w.npy"\nbias = "b.npy"\n')
    external = {"save_as_external_data": True, "location": "net.data", "size_threshold": 0}
    onnx.save(onnx.load("net.onnx"), "split.onnx", **external)
    before = read_tree(working_directory)
    yield
    assert read_tree(working_directory) == before


@pytest.mark.parametrize(
    "line",
    [
        f"{RUN} -o missing/../x.npy",
        f"{RUN} -o ~/x.npy",
        f"{RUN} -o hard.npy",
        f"{RUN} -o link/../../x.npy",
        f"{RUN} --core ~/core.toml --json core.toml",
        "run ~/w.npy --input ~/x.npy -o x.npy",
        "run net.toml --input x.npy --json missing/../b.npy",
        "run split.onnx --input x.npy --json net.data",
        "compare net.onnx --input x.npy --labels ~/labels.txt --html labels.txt",
        f"run w.npy {PHOTOS} --json photos/more/notes.txt",
        f"run w.npy {PHOTOS} --json link/notes.txt",
        "estimate net.toml --input-shape 3,8,8 --dsp 8 --save-core missing/../net.toml",
        "verify --random 1 --core core.toml --junit ~/core.toml",
    ],
)
def test_command_refuses_to_overwrite_input(cli, user_files, line):
    cli.assert_error(line, "would overwrite an input")


@pytest.mark.parametrize(
    "line",
    [
        f"{RUN} -o y.npy --json missing/../y.npy",
        f"{RUN} -o y.npy --json ~/y.npy",
        f"{RUN} -o out/y.npy --json out",
        "verify w.npy -i x.npy --junit r.vcd --waves ./r.vcd",
        "vectors w.npy -i x.npy -o out --json out/layer.h",
        "vectors w.npy -i x.npy -o out --json out",
        "compare w.npy -i x.npy --no-sweep --figures out --html out/layers.png",
    ],
)
def test_two_outputs_cannot_name_one_file(cli, user_files, line):
    cli.assert_error(line, "both name")


def test_output_cannot_replace_checksum_manifest_or_bundle(cli, tiny_core):
    before = read_tree("rtl")
    cli.assert_error(f"{RUN} --json rtl/{CHECKSUM_MANIFEST_NAME}", "record of generated files")
    compile_line = "compile w.npy --data x.npy --core tiny.toml -o rtl"
    cli.assert_error(f"{compile_line} --json rtl/core.json", "overwrite an input")
    cli.assert_error(f"{compile_line} --json rtl/manifest.json", "both name")
    assert read_tree("rtl") == before


def test_function_refuses_to_overwrite_inputs_of_argument(user_files):
    model = systolix.quantize("split.onnx", "data.npy")
    comparison = systolix.compare("net.toml", "x.npy")
    _, found = systolix.search("w.npy", data="data.npy", min_sqnr=10)
    network = systolix.network((3, 8, 8), systolix.conv("w.npy"))
    for write in (
        lambda: systolix.save(model, "~/split.onnx"),
        lambda: systolix.save(model, "net.data"),
        lambda: systolix.save(model, "missing/../data.npy"),
        lambda: systolix.save(found, "data.npy"),
        lambda: systolix.save(systolix.quantize(network, "data.npy"), "w.npy"),
        lambda: systolix.save(systolix.prepare("w.npy", data="x.npy").quantized, "w.npy"),
        lambda: systolix.write_report("hard.npy", comparison),
        lambda: systolix.save_core("core.toml", "core.toml"),
    ):
        with pytest.raises(systolix.SystolixError, match="would overwrite an input"):
            write()


def test_earlier_input_can_be_replaced_by_unrelated_result(working_directory):
    systolix.save(systolix.quantize("w.npy", "data.npy"), "m.sxq")
    systolix.run("m.sxq", "x.npy")
    systolix.save(systolix.quantize("w.npy", "data.npy", bits=6), "m.sxq")
    assert systolix.quantize("m.sxq").recipe.bits == 6


def test_force_does_not_replace_input_in_output_directory(working_directory, tiny_core):
    systolix.save(systolix.quantize("w.npy", "data.npy", core="tiny.toml"), "rtl/image.bin")
    before = read_tree("rtl")
    with pytest.raises(systolix.SystolixError, match=r"image\.bin would overwrite an input"):
        systolix.compile("rtl/image.bin", "rtl", rtl="rtl", force=True)
    assert read_tree("rtl") == before


@pytest.mark.parametrize("is_user_model", [True, False])
def test_compile_keeps_model_of_soc_project(cli, tiny_core, is_user_model):
    model = systolix.quantize("w.npy", "data.npy", core="tiny.toml")
    if is_user_model:
        systolix.save(model, "rtl/model.sxq")
    write_project(model, tiny_core, BOARDS["ulx3s"], Path("rtl"), np.load("x.npy")[:1], force=False)
    assert ("model.sxq" in Path("rtl", CHECKSUM_MANIFEST_NAME).read_text()) != is_user_model
    before = Path("rtl/model.sxq").read_bytes()
    cli("compile w.npy --data x.npy --rtl rtl -o rtl --force")
    assert Path("rtl/model.sxq").read_bytes() == before


def test_soc_leaves_input_model_unchanged(tiny_core):
    systolix.save(systolix.quantize("w.npy", "data.npy", core=tiny_core), "rtl/model.sxq")
    before = Path("rtl/model.sxq").read_bytes()
    model, sample = systolix.quantize("rtl/model.sxq"), np.load("x.npy")[:1]
    with guard_files():
        protect_inputs(model.files)
        write_project(
            replace(model, sqnr_db=9.0), tiny_core, BOARDS["ulx3s"], Path("rtl"), sample, force=True
        )
    assert Path("rtl/model.sxq").read_bytes() == before
    assert "model.sxq" not in Path("rtl", CHECKSUM_MANIFEST_NAME).read_text()


def test_sweep_keeps_figures_of_compare(cli):
    cli("compare w.npy -i x.npy --no-sweep --figures f --figure-format svg")
    before = set(Path("f").iterdir())
    cli("sweep w.npy -i x.npy --bits 4,8 --figures f --figure-format svg")
    assert set(Path("f").iterdir()) == before | {Path("f/bits.svg")}


def test_home_directory_is_expanded(cli, working_directory, monkeypatch):
    monkeypatch.setenv("HOME", str(working_directory / "home"))
    systolix.vectors("w.npy", "~/v", "x.npy")
    systolix.save_core("small", "~/core.toml")
    assert systolix.check("~/v", "missing/../home/v/output.hex")
    cli("check ~/v ~/v/output.hex")
    assert Path("home/core.toml").is_file()
    assert not Path("~").exists()


def test_generated_files_contain_no_absolute_path(cli, working_directory, tiny_core):
    arguments = (
        f"'{working_directory}/w.npy' "
        f"--data '{working_directory}/data.npy' --rtl '{working_directory}/rtl'"
    )
    cli(f"vectors {arguments} -o '{working_directory}/out/vectors'")
    cli(f"compile {arguments} --listing -o '{working_directory}/out/program'")
    cli(f"soc {arguments} --board ulx3s -o '{working_directory}/out/soc'")
    directories = (
        working_directory.parent,
        sys.prefix,
        Path(systolix.__file__).parent,
        Path.home() / ".cache",
    )
    for path, content in read_tree("out").items():
        assert not any(str(directory).encode() in content for directory in directories), path


@pytest.mark.parametrize("directory", ["photos", "."])
def test_command_with_outputs_in_input_directory_is_repeatable(cli, directory):
    Path("photos").mkdir()
    Path("cat.jpg").rename("photos/cat.jpg")
    line = f"run w.npy --input {directory} --preprocess unit -o photos/y.npy"
    for bits in (4, 8):
        cli.run_json(f"{line} --bits {bits}")
        expected = systolix.run("w.npy", "photos/cat.jpg", preprocess="unit", bits=bits)
        np.testing.assert_array_equal(np.load("photos/y.npy"), expected)


def test_figures_in_input_directory_are_not_samples(cli):
    for _ in range(2):
        cli("sweep w.npy --input . --preprocess unit --bits 4,8 --figures .")
    assert Path("bits.png").is_file()
    expected = systolix.run("w.npy", "cat.jpg", preprocess="unit")
    np.testing.assert_array_equal(systolix.run("w.npy", ".", preprocess="unit"), expected)


def test_run_does_not_access_calibration_files(working_directory):
    Path("photos").mkdir()
    shutil.copy("cat.jpg", "photos")
    model = systolix.quantize("w.npy", "photos", preprocess="unit")
    with mock.patch("os.stat", wraps=os.stat) as stat:
        systolix.run(model, np.zeros((1, 3, 24, 32)))
    accessed_names = {Path(call.args[0]).name for call in stat.call_args_list}
    assert "w.npy" in accessed_names
    assert "cat.jpg" not in accessed_names


def test_renamed_input_of_earlier_call_can_be_replaced(working_directory):
    model = systolix.quantize("w.npy", "data.npy")
    Path("data.npy").rename("m.sxq")  # Stands for a new file that reuses the inode number.
    systolix.save(model, "m.sxq")
    np.testing.assert_array_equal(systolix.run("m.sxq", "x.npy"), systolix.run(model, "x.npy"))


def test_array_name_may_start_with_tilde(working_directory):
    shutil.copy("x.npy", "~old.npy")
    np.testing.assert_array_equal(systolix.run("w.npy", "~old.npy"), systolix.run("w.npy", "x.npy"))


def test_compile_needs_force_to_replace_image_of_built_soc(cli, tiny_core):
    line = "compile w.npy --data x.npy --rtl rtl -o rtl"
    cli(line)
    write_files(Path("rtl"), {"built": {"application.bin": b"firmware"}}, force=False)
    cli(line)
    before = read_tree("rtl")
    cli.assert_error(f"{line} --batch 2", "holds a SoC whose firmware needs the existing image.bin")
    assert read_tree("rtl") == before
    cli(f"{line} --batch 2 --force")
    assert Path("rtl/image.bin").read_bytes() != before[Path("rtl/image.bin")]


def test_json_notes_hold_no_absolute_path(cli, working_directory):
    Path("photos").mkdir()
    shutil.copy("cat.jpg", "photos")
    Path("photos/notes.txt").touch()
    result = cli.run_json(f"run w.npy --input '{working_directory}/photos' --preprocess unit")
    assert "Not read as images, in photos: notes.txt." in result["notes"]
