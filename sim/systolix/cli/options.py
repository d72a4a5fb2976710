"""The click options that commands share. Each is passed to the API as the keyword of its name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from systolix_hw.spec.boards import BOARDS
from systolix_hw.spec.devices import DEVICES
from systolix_model.report import FIGURE_FORMATS

from .parameter_types import FiniteFloat, ModelName, OutputDirectory, OutputFile, PinAssignment

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

MAX_LATENCY = 100_000
MAX_BATCH = 65_536


class SharedOption(click.Option):
    """An option that `--help` lists under the heading of its section."""

    def __init__(self, *names: Any, section: str, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.section = section


def combine_options(*decorators: Decorator) -> Decorator:
    def apply_decorators(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def _make_section(heading: str) -> Callable[..., Decorator]:
    """Return a factory of options that `--help` lists under `heading`."""

    def make_option(flags: str, metavar: str | None, help: str, **settings: Any) -> Decorator:
        return click.option(
            *flags.split(),
            cls=SharedOption,
            section=heading,
            metavar=metavar,
            help=help,
            **settings,
        )

    return make_option


_sample_option = _make_section("Samples (.npy, .npz[:KEY], an image or a directory of images)")
_model_option = _make_section("Model")
_layer_option = _make_section("When MODEL is a weights file")
_format_option = _make_section("Formats (written as fxp-s8/4, fxp-u8/4 or Q4.4)")
_core_option = _make_section("Core")


def _make_samples_option(flags: str, help: str) -> Decorator:
    """Make a path option that rejects repetition. click would silently keep only the last path."""

    def get_single_path(
        context: click.Context, option: click.Parameter, paths: tuple[str, ...]
    ) -> str | None:
        if len(paths) > 1:
            raise click.BadParameter("give it once, with all the samples in one array or directory")
        return paths[0] if paths else None

    return _sample_option(flags, "PATH", help, multiple=True, callback=get_single_path)


def _set_if_passed(context: click.Context, option: click.Parameter, value: str | None) -> None:
    """Set the parameter only if it was passed, for keywords where `None` differs from omission."""
    if value is not None:
        context.params[option.name or ""] = value


def _join_names(
    context: click.Context, option: click.Parameter, names: tuple[str, ...]
) -> str | None:
    return ",".join(names) or None


MODEL_HELP = (
    "MODEL is a preset (alexnet-conv1 to alexnet-conv5, alexnet, resnet18-conv1), a weights file "
    "(.npy, .npz, .safetensors, hf:OWNER/NAME), a .toml, .onnx or .tflite file, or a saved model."
)

model_argument = click.argument("model", type=ModelName())

input = _make_samples_option(
    "-i --input", "The samples to run. Arrays hold float values, batch axis first."
)
data = _make_samples_option(
    "--data", "The calibration samples. Without them, ranges come from --input."
)
sample_limit = _sample_option(
    "--samples", "N", "Run only the first N samples.", type=click.IntRange(min=1)
)
labels = _sample_option("--labels", "PATH", "Class labels (.csv, .txt, .npy), to measure accuracy.")
preprocessing = combine_options(
    _sample_option("--preprocess", "raw|unit|imagenet|codes", "The pixel normalization preset."),
    _sample_option("--mean", "M[,M,M]", "The mean to subtract from pixels scaled to 0..1."),
    _sample_option("--std", "S[,S,S]", "The standard deviation to divide them by."),
    _sample_option(
        "--channel-order", "rgb|bgr", "The model's colour channel order.  [default: rgb]"
    ),
    _sample_option(
        "--resize", "crop|stretch|letterbox", "How to fit an image of another aspect ratio."
    ),
    _sample_option(
        "--background", "COLOUR", "Fill for transparency and letterboxing: white, 114, ..."
    ),
    _sample_option(
        "--raw-pixels",
        None,
        "Feed 8-bit pixels to the core, and fold the normalization into the first layer.",
        is_flag=True,
        default=None,
    ),
)
samples = combine_options(input, data, sample_limit, preprocessing)

model = combine_options(
    _model_option(
        "--layers", "NAME|FIRST..LAST", "Select one layer or a range; either bound is optional."
    ),
    _model_option(
        "--host",
        "NODE[..]",
        "Run this node on the host; with .., all later ones too.",
        multiple=True,
        callback=_join_names,
    ),
    _model_option(
        "--input-shape", "C,H,W", "One sample's shape, if the model's is dynamic or unset."
    ),
    _layer_option("--key", "KEY", "The key of the weights in a file of several arrays."),
    _layer_option(
        "--bias", "PATH|KEY|NUMBER", "One value, or one per output channel.  [default: none]"
    ),
    _layer_option("--stride", "N[,N]", "[default: 1]"),
    _layer_option(
        "--pad", "N[,N..]|same", "Per axis, or all starts and then all ends.  [default: 0]"
    ),
    _layer_option("--dilation", "N[,N]", "[default: 1]"),
    _layer_option("--groups", "N", "[default: 1]", type=click.IntRange(min=1)),
    _layer_option(
        "--activation",
        "NAME",
        "none, relu, relu6, sigmoid, tanh, hardsigmoid, silu, hardswish, gelu, gelu_tanh, mish, "
        "elu, selu, softplus or leaky_relu:SLOPE.  [default: relu, but none for a dense layer]",
        expose_value=False,
        callback=_set_if_passed,
    ),
    _layer_option(
        "--layout", "pytorch|keras", "The weights' axis order, if the shape is ambiguous."
    ),
)

accumulator_bits = _format_option(
    "--accumulator-bits", "N", "[default: 32, or 48 for operands over 8 bits]", type=int
)
widths = combine_options(
    _format_option("--bits", "N", "Weight and activation width, 2 to 16.  [default: 8]", type=int),
    _format_option("--weight-bits", "N", "Weight width only.", type=int),
    _format_option("--activation-bits", "N", "Activation width only.", type=int),
    accumulator_bits,
)
rounding = _format_option(
    "--rounding",
    "MODE",
    "around (ties to even), trunc, floor, ceil, nearest_posinf, nearest_neginf, nearest_away or "
    "nearest_zero.  [default: around]",
)
format_overrides = combine_options(
    _format_option("--overflow", "saturate|wrap", "[default: saturate]"),
    _format_option("--input-format", "FORMAT", "Pin (fix) the format of the model's input."),
    _format_option("--weight-format", "FORMAT", "Pin every layer's weight format."),
    _format_option("--output-format", "FORMAT", "Pin every layer's output format."),
    _format_option(
        "--pin",
        "LAYER.SETTING=VALUE",
        "Pin one layer's input, weights, output, weight_bits, output_bits, rounding or overflow.",
        type=PinAssignment(),
        multiple=True,
        callback=lambda context, option, pins: dict(pins) or None,
    ),
    _format_option(
        "--plain",
        None,
        "Basic quantization: per-tensor weight formats, and no clipping.",
        is_flag=True,
        default=None,
    ),
    _format_option(
        "--wide-output/--no-wide-output",
        None,
        "Give the last layer's output 16 bits.  [default: on, if there are several layers]",
        default=None,
    ),
)
formats = combine_options(widths, rounding, format_overrides)

core = _core_option("--core", "NAME|FILE", "default, small, 32x32, or a .toml file of parameters.")
rtl = _core_option("--rtl", "DIR", "Use the core exported by `systolix verilog`.", type=Path)
latency = _core_option(
    "--latency",
    "CYCLES",
    "Memory latency from address to data.  [default: 30]",
    type=click.IntRange(1, MAX_LATENCY),
)
bandwidth = _core_option(
    "--bandwidth",
    "BYTES",
    "Memory bandwidth in bytes per cycle, reads plus writes.  [default: the bus's rate]",
    type=FiniteFloat(),
)
batch = _core_option(
    "--batch", "N", "Samples per program run.", type=click.IntRange(1, MAX_BATCH), default=1
)

job = combine_options(samples, model, formats, core, rtl)
deployment = combine_options(input, data, preprocessing, model, formats, core, rtl)
"""`job` without `--samples`: these commands calibrate on all the data, and run none of it."""

dump_ir = click.option(
    "--dump-ir", type=OutputDirectory(), help="Write the compiler's IR there after each pass."
)
json = click.option(
    "--json", type=OutputFile(stdout=True), help="Write the result as JSON; - is standard output."
)
output_directory = click.option(
    "-o",
    "--output",
    "output_directory",
    type=OutputDirectory(),
    required=True,
    help="The output directory.",
)
force = click.option("--force", is_flag=True, help="Replace files even if they were edited.")
device = partial(
    click.option, "--device", metavar="PART", type=click.Choice(list(DEVICES), case_sensitive=False)
)
board = partial(click.option, "--board", type=click.Choice(list(BOARDS), case_sensitive=False))
install = click.option(
    "--install/--no-install",
    default=True,
    help="Whether a missing simulator may be installed in the user's cache.  [default: install]",
)
top = click.option("--top", metavar="NAME", help="The top module.  [default: systolix_core]")
min_sqnr = click.option(
    "--min-sqnr",
    metavar="DB",
    type=FiniteFloat(),
    help="Write nothing if the SQNR is below this.  [default: 6]",
)
allow_lossy_input = click.option(
    "--allow-lossy-input",
    is_flag=True,
    help="Continue even if a sample saturates or underflows, or its output is inaccurate.",
)
target = combine_options(
    click.option("--min-sqnr", metavar="DB", type=FiniteFloat(), help="The minimum SQNR, in dB."),
    click.option(
        "--min-agreement",
        metavar="FRACTION",
        type=FiniteFloat(is_fraction=True),
        help="The minimum top-1 agreement with the float model, as 0.97 or 97%.",
    ),
)
figures = combine_options(
    click.option("--figures", type=OutputDirectory(), help="Write figures to this directory."),
    click.option(
        "--figure-format",
        type=click.Choice(FIGURE_FORMATS),
        default=FIGURE_FORMATS[0],
        show_default=True,
    ),
    force,
)
