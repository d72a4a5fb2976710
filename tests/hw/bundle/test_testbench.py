import re

import pytest

from support.exports import (
    compile_with_iverilog,
    make_partitioned_model,
    make_small_model,
    run_process,
    run_verilator,
)
from systolix_sim.verify import verify


def build_testbench(simulator, compiled):
    directory, sources = compiled.folder, (compiled.testbench.name, "vision.v")
    if simulator == "icarus":
        return compile_with_iverilog("-g2005", *sources, directory=directory)
    run_verilator("--binary", "vision.vlt", *sources, "-o", "tb", directory=directory)
    return (directory / "obj_dir" / "tb",)


@pytest.mark.parametrize("simulator", ["icarus", pytest.param("verilator", marks=pytest.mark.long)])
def test_testbench_detects_changed_expected_value(simulator, compiled, bundle_directory):
    simulation = build_testbench(simulator, compiled)
    assert "PASS: 190 outputs" in run_process(*simulation, directory=bundle_directory).stdout

    expected = bundle_directory / "test_expected.hex"
    lines = expected.read_text().splitlines(keepends=True)
    for index in (0, 189):
        changed = f"{int(lines[index], 16) ^ 0x100:04x}\n"
        expected.write_text("".join([*lines[:index], changed, *lines[index + 1 :]]))
        result = run_process(*simulation, directory=bundle_directory, check=False)
        assert result.returncode != 0
        assert f"line {index + 1} (" in result.stdout
        assert "FAIL: 1 of 190 outputs differ" in result.stdout

    expected.write_text("".join(lines[:-1]))
    assert "too short" in run_process(*simulation, directory=bundle_directory, check=False).stdout


@pytest.mark.parametrize(
    ("fixture", "model"),
    [("compiled", make_small_model), ("compiled_multi_program", make_partitioned_model)],
)
def test_testbench_output_and_cycle_counts_match_verify(request, bundle_directory, fixture, model):
    compiled, (fixed, samples) = request.getfixturevalue(fixture), model()
    verdict = verify(
        fixed, samples[:2], rtl=bundle_directory, simulator="icarus", keep=False, batch=2
    )
    output = run_process(*build_testbench("icarus", compiled), directory=bundle_directory).stdout
    assert f"{verdict.outputs} outputs equal the golden model's, in {verdict.cycles} cy" in output
    assert "WARNING" not in output


def test_testbench_fails_on_fault_or_timeout(compiled, bundle_directory):
    image = bundle_directory / "image.hex"
    intact = image.read_text()
    image.write_text(re.sub("[1-9a-f]", "0", intact))
    result = run_process(
        *build_testbench("icarus", compiled), directory=bundle_directory, check=False
    )
    assert "FAIL: the run ended with status" in result.stdout

    image.write_text(intact)
    bench = compiled.testbench
    bench.write_text(re.sub(r"CYCLE_LIMIT = 64'd\d+", "CYCLE_LIMIT = 100", bench.read_text()))
    result = run_process(
        *build_testbench("icarus", compiled), directory=bundle_directory, check=False
    )
    assert "FAIL: no interrupt after 100 cycles" in result.stdout
