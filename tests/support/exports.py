"""Small cores and models for export tests, and wrappers that run simulators as a user would."""

import os
import subprocess
import sys

import numpy as np

from support import networks
from systolix_hw.spec.config import CoreConfig
from systolix_model.load.builders import conv, dense, max_pool, network
from systolix_model.ops import Rearrange
from systolix_model.ops.window import Window
from systolix_model.quantizer import quantize
from systolix_sim.simulators.tools import find_compiler, find_icarus, find_verilator

BUFFERS = {"input_words": 2048, "patch_pixels": 32, "accumulator_depth": 64}
TINY_CORE = CoreConfig(rows=2, columns=2, lanes=1, bus_bits=32, **BUFFERS)
SMALL_CORE = CoreConfig(rows=4, columns=4, lanes=2, bus_bits=64, **BUFFERS)

NAME_WITH_SPECIAL_CHARACTERS = 'a "b" */ // \\\n`define %d ??/ é\\'


def make_small_model():
    """Return a quantized model and its input.

    It has 1-byte and 2-byte outputs, channel counts that are not multiples of the lane count, and
    names that need escaping.
    """
    rng = np.random.default_rng(0)
    weights, bias = rng.normal(size=(3, 2, 3, 3)), rng.normal(size=3)
    model = network(
        (2, 6, 5),
        conv(
            weights,
            bias,
            pad=1,
            layout="pytorch",
            activation="none",
            name=NAME_WITH_SPECIAL_CHARACTERS,
        ),
        max_pool(2, name="pool"),
        dense(rng.normal(size=(5, 18)), name="scores"),
        name=NAME_WITH_SPECIAL_CHARACTERS,
        outputs=[NAME_WITH_SPECIAL_CHARACTERS, "scores"],
    )
    x = rng.normal(size=(4, 2, 6, 5))
    return quantize(model, x), x


def make_partitioned_model():
    """Return a quantized model that host nodes split into three programs, and its input.

    Two residuals bypass host nodes: one from a layer, and one from the input.
    """
    shape, window = (3, 5, 4), Window.from_options((3, 3), pad=1)

    def make_layer(name, source, **options):
        weights = networks.make_normal_array(3, 3, 3, 3, seed=ord(name)) / 3
        return networks.make_conv_layer(weights, name=name, input=source, window=window, **options)

    model = networks.assemble_network(
        shape,
        *(
            make_layer("a", "input"),
            make_layer("b", "a"),
            networks.make_softsign_node("b", shape, "first"),
        ),
        *(
            make_layer("c", "first", residual="a"),
            networks.make_softsign_node("c", shape, "second"),
        ),
        *(
            make_layer("d", "second", residual="input"),
            networks.make_softsign_node("d", shape, "last"),
        ),
    )
    x = networks.make_normal_array(4, *shape)
    return quantize(model, x), x


def run_process(*command, directory, check=True, environment=()):
    result = subprocess.run(
        command,
        cwd=directory,
        env=os.environ | dict(environment),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert not (check and result.returncode), result.stdout
    return result


def compile_with_iverilog(*arguments, directory, command=None):
    """Compile with Icarus Verilog, and return the command that runs the simulation."""
    command = command or find_icarus().command
    run_process(command, "-o", "tb.vvp", *arguments, directory=directory)
    return command.with_name("vvp"), directory / "tb.vvp"


def run_verilator(*arguments, directory, check=True):
    tool, compiler = find_verilator(), find_compiler().command
    # These runs are so short that optimization would cost more time than it saves.
    make = f"CXX={compiler} LINK={compiler} AR=ar PYTHON3={sys.executable} VM_PARALLEL_BUILDS=0"
    environment = {**tool.environment, "MAKEFLAGS": f"{make} OPT_FAST=-O0 OPT_GLOBAL=-O0"}
    return run_process(
        tool.command, *arguments, directory=directory, check=check, environment=environment
    )


def make_builtin_host_ops_model(seed=0):
    """Return a float classifier and its input. The C driver can run all of its host nodes.

    They are layout changes before and between the layers, and a final Softmax.
    """
    model = networks.assemble_network(
        (5, 4, 3),
        Rearrange(name="planes", input="input", axes=(2, 0, 1), shape=(3, 5, 4)),
        networks.make_conv_layer(
            networks.make_normal_array(4, 3, 2, 2, seed=seed), name="a", input="planes"
        ),
        Rearrange(name="turned", input="a", axes=(1, 2, 0), shape=(4, 3, 4)),
        networks.make_conv_layer(
            networks.make_normal_array(6, 4, 3, 4) / 16, name="b", input="turned"
        ),
        networks.make_onnx_host_node("Softmax<axis=1>", "b", (6, 1, 1), "shares"),
    )
    return model, networks.make_normal_array(8, 5, 4, 3)
