"""Several sets of vectors in one test bench."""

import numpy as np
import pytest

from support.exports import compile_with_iverilog, run_process
from support.report_networks import make_single_conv_network
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError
from systolix_model.vectors.write import write_vectors
from systolix_sim.simulators.tools import find_compiler

AP_FIXED_STUB = """#pragma once
enum { AP_RND_CONV, AP_TRN, AP_SAT, AP_WRAP };
template <int W, int I, int Q, int O> struct ap_fixed { enum { width = W }; };
template <int W, int I, int Q, int O> struct ap_ufixed { enum { width = W }; };
"""


def write_two_sets(directory, use_names):
    network, x = make_single_conv_network()
    for name, bits in (("a", 8), ("b", 6)):
        fixed = quantize(network, x, Recipe(bits=bits))
        write_vectors(fixed, directory / name, x, name=name if use_names else None)


def compile_cpp(directory, headers, body=""):
    (directory / "ap_fixed.h").write_text(AP_FIXED_STUB)
    includes = "".join(f'#include "{header}"\n' for header in headers)
    (directory / "tb.cpp").write_text(f"#include <stdio.h>\n{includes}int main() {{ {body} }}\n")
    return run_process(
        find_compiler().command, "-I.", "tb.cpp", "-o", "tb", directory=directory, check=False
    )


def compile_verilog(directory, body=""):
    includes = '`include "a/layer.vh"\n`include "b/layer.vh"\n'
    (directory / "tb.v").write_text(f"module tb;\n{includes}{body}\nendmodule\n")
    return compile_with_iverilog("tb.v", directory=directory)


def test_named_sets_compile_in_one_testbench(tmp_path):
    write_two_sets(tmp_path, use_names=True)
    headers = [f"{name}/{file}" for name in "aba" for file in ("layer.h", "formats.hpp")]
    values = "a_conv1_weights[0], b_conv1_weights[0], (int)b_conv1_formats::input_t::width"
    assert compile_cpp(tmp_path, headers, f'printf("%d %d %d", {values});').returncode == 0
    expected = [str(np.load(tmp_path / name / "weights.npy").flat[0]) for name in "ab"]
    assert run_process(tmp_path / "tb", directory=tmp_path).stdout.split() == [*expected, "6"]
    command = compile_verilog(tmp_path, "initial $display(A_CONV1_INPUT_BITS, B_CONV1_INPUT_BITS);")
    assert run_process(*command, directory=tmp_path).stdout.split() == ["8", "6"]


def test_sets_with_equal_names_do_not_compile(tmp_path):
    write_two_sets(tmp_path, use_names=False)
    for header in ("layer.h", "formats.hpp"):
        assert compile_cpp(tmp_path, [f"a/{header}"] * 2).returncode == 0
        failed = compile_cpp(tmp_path, [f"a/{header}", f"b/{header}"])
        assert failed.returncode
        assert "systolix vectors --name" in failed.stdout
    with pytest.raises(AssertionError, match="already been declared"):
        compile_verilog(tmp_path)


def test_name_must_be_identifier(tmp_path):
    network, x = make_single_conv_network()
    with pytest.raises(SystolixError, match="must be a letter followed by"):
        write_vectors(quantize(network, x), tmp_path, x, name="2 layers")
