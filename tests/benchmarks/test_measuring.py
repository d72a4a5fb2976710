"""The benchmarks' measuring and formatting helpers."""

import sys

import click
import pytest
from ai_edge_litert import schema_py_generated as schema

from benchmarks.ethos import HOST_OPERATORS, get_operator_codes, remove_host_operators
from benchmarks.page import Block, Headline, format_duration, format_table
from benchmarks.processes import measure_command


def test_block_rewrite_preserves_other_blocks(tmp_path):
    page = tmp_path / "page.md"
    others = "<!-- end -->\nProse.\n<!-- bench: cycles-peers -->\nkept\n<!-- end -->\n"
    page.write_text(f"Title\n<!-- bench: cycles -->\nold\n{others}")
    Block("cycles", format_table("A | B", [(1, "")])).write(page)
    new = "| A | B |\n|---|---|\n| 1 |  |\n\n"
    assert page.read_text() == f"Title\n<!-- bench: cycles -->\n{new}{others}"


def test_headline_replaces_only_matching_row(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("| Speed | 1 | 2 |\n| Speed again | 3 | 4 |\n")
    Headline("Speed", "5", "6").write(page)
    assert page.read_text() == "| Speed | 5 | 6 |\n| Speed again | 3 | 4 |\n"


def test_ethos_model_excludes_host_operators(shared_data):
    original = (shared_data.parent / "models" / "mobilenet_v2_int8.tflite").read_bytes()
    before, after = (
        schema.ModelT.InitFromPackedBuf(flatbuffer)
        for flatbuffer in (original, remove_host_operators(original))
    )
    assert {get_operator_codes(before)[0], get_operator_codes(before)[-1]} & HOST_OPERATORS
    assert not {get_operator_codes(after)[0], get_operator_codes(after)[-1]} & HOST_OPERATORS
    convolution = schema.BuiltinOperator.CONV_2D
    assert get_operator_codes(after).count(convolution) == get_operator_codes(before).count(
        convolution
    )


def test_durations_keep_two_digits():
    formatted = [format_duration(seconds) for seconds in (0.00404, 0.0996, 0.3, 9.97, 1234.4)]
    assert formatted == ["4.0 ms", "100 ms", "0.30 s", "10 s", "1,234 s"]


def test_peak_memory_includes_child_processes(tmp_path):
    child = "import time; held = b'x' * 100_000_000; time.sleep(1)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    assert measure_command([sys.executable, "-c", parent], tmp_path).peak_bytes > 100_000_000


def test_failed_command_raises_with_output(tmp_path):
    with pytest.raises(click.ClickException, match="a mismatch"):
        measure_command([sys.executable, "-c", "raise SystemExit('a mismatch')"], tmp_path)
