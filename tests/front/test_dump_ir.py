"""`--dump-ir` and `dump_ir=`, which write the IR after each pass."""

from pathlib import Path

import pytest

import systolix
from systolix.cli import systolix as commands
from systolix_model.passes import PASSES


def list_dumped_passes(directory):
    return [path.stem.partition("-")[2] for path in sorted(Path(directory).iterdir())]


def test_compile_dumps_every_pass_and_writes_same_program(cli, classifier):
    cli("compile net.onnx --data data.npy -o plain")
    cli("compile net.onnx --data data.npy -o traced --dump-ir ir")
    names = list_dumped_passes("ir")
    front_end = [
        function.__name__ for function in PASSES if function.__name__ != "select_host_nodes"
    ]
    expected = ["import", *front_end, "load_model", "quantize", "lowering"]
    assert names[: len(expected)] == expected
    assert "encoding" in names
    assert Path("ir/000-import.txt").read_text().startswith("input x: 1x3x8x8\n")
    images = list(Path("plain").rglob("*.bin"))
    assert images
    for path in images:
        assert path.read_bytes() == Path("traced", *path.parts[1:]).read_bytes()


def test_every_model_command_has_dump_ir():
    for command in commands.commands.values():
        names = {parameter.name for parameter in command.params}
        assert ("dump_ir" in names) == ("model" in names), command.name


def test_estimate_dumps_data_free_network(cli):
    cli("estimate w.npy --input x.npy --dump-ir ir")
    assert list_dumped_passes("ir")[:2] == ["load_model", "quantize_without_data"]


@pytest.mark.parametrize("target", ["net.onnx", "x.npy"])
def test_dump_ir_does_not_overwrite_input(cli, classifier, target):
    contents = Path(target).read_bytes()
    Path("ir").mkdir()
    Path("ir/000-import.txt").symlink_to(Path(target).absolute())
    cli.assert_error("run net.onnx --input x.npy --dump-ir ir", "would overwrite an input")
    with pytest.raises(systolix.SystolixError, match="would overwrite an input"):
        systolix.run("net.onnx", "x.npy", dump_ir="ir")
    assert Path(target).read_bytes() == contents


def test_dump_ir_rejects_file_and_empty_name(cli):
    cli.assert_error("run w.npy --input x.npy --dump-ir b.npy", "b.npy is not a directory")
    with pytest.raises(systolix.SystolixError, match="dump_ir"):
        systolix.run("w.npy", "x.npy", dump_ir="")


def test_api_dumps_only_passes_of_current_call(working_directory):
    job = systolix.prepare("w.npy", "x.npy", dump_ir="prepared")
    systolix.run(job, dump_ir="ran")
    assert list_dumped_passes("prepared") == ["load_model"]
    assert list_dumped_passes("ran") == ["quantize"]
