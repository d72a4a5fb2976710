"""Every public function accepts numpy scalars, and names an argument of the wrong type."""

import inspect
import sys
from typing import get_args, get_type_hints

import numpy as np
import pytest

import systolix

FUNCTIONS = [name for name in systolix.__all__ if inspect.isfunction(getattr(systolix, name))]
TAKE_RESULT_OBJECTS = {"save", "save_core", "estimate_resources", "write_report"}
VALIDATED_LAZILY = {"conv", "conv_transpose", "dense"}


def iterate_parameter_names(function):
    """Yield the parameter names, expanding `**options` and skipping `*layer_specs`."""
    hints = get_type_hints(function)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from get_type_hints(*get_args(hints[name]))
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            yield name


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - TAKE_RESULT_OBJECTS - VALIDATED_LAZILY))
def test_every_parameter_rejects_wrong_type(working_directory, name):
    systolix.vectors("w.npy", "v", "x.npy")
    valid_arguments = {"model": "w.npy", "input": "x.npy", "folder": "v", "dump": "v/output.hex"}
    valid_arguments |= {"count": 1, "kernel": 2, "input_shape": (3, 8, 8), "path": "out"}
    valid_arguments |= {"verdicts": [], "comparison": None, "min_sqnr": 10, "data": "data.npy"}
    function = getattr(systolix, name)
    parameters = list(iterate_parameter_names(function))
    for invalid_name in parameters:
        arguments = {key: valid_arguments[key] for key in parameters if key in valid_arguments} | {
            invalid_name: object()
        }
        with pytest.raises(systolix.SystolixError):
            function(**arguments)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: systolix.run("w.npy", "x.npy", bits=7.5), "bits= takes an integer, not 7.5"),
        (lambda: systolix.run("w.npy", "x.npy", samples=True), "samples= takes an integer"),
        (lambda: systolix.run("w.npy", "x.npy", plain="no"), "plain= takes True or False"),
        (lambda: systolix.run("w.npy", "x.npy", input_format=8), "takes a Format or text"),
        (lambda: systolix.run("w.npy", "x.npy", pin=["conv.weights"]), "a dictionary from text"),
        (lambda: systolix.run(None, "x.npy"), "weights"),
        (lambda: systolix.run("w.npy", [[1, 2], [3]]), "input"),
        (lambda: systolix.run(), "missing a required argument: 'model'"),
        (lambda: systolix.sweep("w.npy", "x.npy", widths=[4.5]), "each an integer"),
        (lambda: systolix.verify("w.npy", "x.npy", sim="vcs"), "'verilator' or 'icarus'"),
        (lambda: systolix.verify("w.npy", "x.npy", batch=0), "batch"),
        (lambda: systolix.estimate("w.npy", "x.npy", batch=0), "batch"),
        (lambda: systolix.estimate("w.npy", "x.npy", latency=-1), "latency"),
        (lambda: systolix.cores_that_fit("alexnet-conv1", dsp=9, batch=0), "batch="),
        (lambda: systolix.compile("w.npy", "out", data="x.npy", batch=0), "batch="),
        (lambda: systolix.check("v", "dump", word_bit=8), "did you mean 'word_bits'"),
        (lambda: systolix.save("w.npy", "m.sxq"), "model= takes a Model"),
        (lambda: systolix.network((3, 8, 8), "conv"), "takes a LayerSpec, not 'conv'"),
        (lambda: systolix.run("w.npy", "x.npy", stride=b"2"), "stride="),
        (lambda: systolix.run("w.npy", "x.npy", pad={2, 1}), "pad="),
        (lambda: systolix.search("w.npy", "x.npy", min_sqnr=np.nan), "takes a number, not nan"),
        (lambda: systolix.run("w.npy", {"x": 1}), "an array or a file, not dict"),
        (lambda: systolix.run("w.npy", np.ma.masked_less(np.load("x.npy"), 0)), "masked"),
        (lambda: systolix.conv("w.npy", groups=1.0), "groups="),
        (lambda: systolix.Format(signed=True, bits=8.0, frac=0), "bits="),
        (lambda: systolix.Format.parse(8), "not a format"),
        (lambda: systolix.Stress(latency="30"), "latency="),
        (lambda: systolix.Target(sqnr_db="30"), "sqnr_db="),
    ],
)
def test_argument_error_names_parameter(working_directory, call, cause):
    with pytest.raises(systolix.SystolixError, match=cause):
        call()


@pytest.mark.parametrize("numpy_type", [np.int8, np.uint8, np.int64])
def test_numpy_integers_match_python_integers(working_directory, numpy_type):
    def compute_results(to_integer):
        output_format = systolix.Format(signed=True, bits=to_integer(12), frac=to_integer(7))
        layers = (
            systolix.conv("w.npy", groups=to_integer(1), pad=to_integer(2)),
            systolix.max_pool(to_integer(2)),
        )
        net = systolix.network(np.array([3, 8, 8], np.uint8), *layers)
        pin = {"conv1.weight_bits": to_integer(6)}
        systolix.save(
            systolix.quantize(net, "x.npy", output_format=output_format, pin=pin), "m.sxq"
        )
        estimate = systolix.estimate(
            "m.sxq", batch=to_integer(100), latency=to_integer(120), samples=to_integer(127)
        )
        (point,) = systolix.sweep(net, "x.npy", widths=(to_integer(width) for width in [9]))
        values = (
            output_format,
            systolix.Stress(seed=to_integer(3)),
            systolix.CoreConfig(rows=to_integer(8)),
            point.bits,
        )
        return (working_directory / "m.sxq").read_bytes(), estimate.cycles, repr(values)

    assert compute_results(numpy_type) == compute_results(int)


def test_functions_resolve_by_qualified_name():
    for name in FUNCTIONS:
        function = getattr(systolix, name)
        assert getattr(sys.modules[function.__module__], function.__qualname__) is function
