"""`systolix quantize`: calibrates and saves a model, and lists its formats."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import systolix

from .. import options, scores
from ..formatting import ABSENT, describe_formats, format_shape, get_activation_name
from ..parameter_types import OutputFile
from ..session import Session, command

if TYPE_CHECKING:
    from ..terminal import Terminal


@command("quantize")
@options.model_argument
@click.option("-o", "--output", type=OutputFile(), help="Save the model, usually as NAME.sxq.")
@options.min_sqnr
@options.deployment
def quantize(
    session: Session, model: str, output: Path | None, min_sqnr: float | None, **keywords: Any
) -> None:
    """Choose formats, and save the quantized model.

    It needs --data, or pinned formats. Given a saved model, it lists that model's formats.
    If the SQNR is below --min-sqnr, it exits with 1.
    """
    with session.open_job(model, **keywords) as job:
        quantized = systolix.quantize(job, min_sqnr=min_sqnr)

    formats = print_formats(session.terminal, job.fixed)
    is_listing_only = job.model.fixed and not job.samples
    validation_fields = {} if is_listing_only else scores.print_validation(session.terminal, job)
    if output:
        systolix.save(quantized, output)
        session.terminal.print_written_paths(output)
    elif not job.model.fixed:
        session.terminal.print_note("Nothing was saved; give -o NAME.sxq to save the model.")
    session.write_result({**validation_fields, "formats": formats})


def print_formats(terminal: Terminal, fixed: systolix.FixedNetwork) -> dict[str, Any]:
    """Print each tensor's format and its layer's weight formats, and return them for JSON."""
    network = fixed.network
    quantized_names = [name for name in network.shapes if name in fixed.formats]
    weights = dict.fromkeys(network.input_names, ()) | {
        layer.float_layer.name: layer.kernel_formats for layer in fixed.layers
    }
    activations = {
        layer.name: get_activation_name(layer.activation) for layer in network.core_layers
    }
    terminal.print_layer_table(
        ["tensor", "shape", "activation", "format", "weights"],
        (
            [
                *(
                    name,
                    format_shape(network.shapes[name]),
                    activations.get(name, ABSENT),
                ),
                *(str(fixed.formats[name]), describe_formats(weights[name])),
            ]
            for name in quantized_names
        ),
        text_columns=5,
    )
    return {
        name: {"format": fixed.formats[name], "weight_formats": weights[name]}
        for name in quantized_names
    }
