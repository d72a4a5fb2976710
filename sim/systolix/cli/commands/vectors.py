"""`systolix vectors` and `check`: test vectors for a user's design, and the check of its dump."""

from pathlib import Path
from typing import Any

import click

import systolix
from systolix_model.support.errors import format_names
from systolix_model.support.file_guard import protect_inputs
from systolix_model.vectors import BASES, ORDERS, RESULT_ROLES, Order

from .. import options
from ..exit_status import exit_if_failed
from ..formatting import format_shape
from ..session import Session, command


@command("vectors")
@options.model_argument
@options.output_directory
@click.option(
    "--order",
    type=click.Choice(ORDERS),
    default=ORDERS[0],
    show_default=True,
    help="The axis order in the files.",
)
@click.option(
    "--name",
    metavar="NAME",
    help="Prefix for header identifiers, to use several sets in one testbench.",
)
@options.force
@options.allow_lossy_input
@options.job
def vectors(
    session: Session,
    model: str,
    output_directory: Path,
    order: Order,
    name: str | None,
    force: bool,
    allow_lossy_input: bool,
    **keywords: Any,
) -> None:
    """Write test vectors for your own RTL or HLS."""
    with session.open_job(model, **keywords) as job:
        manifest = systolix.vectors(
            job,
            output_directory,
            order=order,
            name=name,
            force=force,
            allow_lossy_input=allow_lossy_input,
        )

    session.terminal.print_table(
        ["file", "axes", "shape", "bits"],
        (
            [
                str(output_directory / tensor.hex),
                ", ".join(tensor.axes),
                format_shape(tensor.shape),
                str(tensor.bits),
            ]
            for layer in manifest.layers
            for tensor in layer.tensors.values()
        ),
        text_columns=3,
    )
    session.terminal.print_line("Each tensor is also written as .npy and as a C array.")
    session.print_activations()
    if manifest.skipped:
        session.terminal.print_field("no vectors", format_names(manifest.skipped))
    session.write_result({"folder": output_directory, "manifest": manifest})


@command("check")
@click.argument("vector_directory", metavar="DIR", type=Path)
@click.argument("dump", type=Path)
@click.option("--layer", metavar="NAME", help="The dumped layer, if the vectors have several.")
@click.option(
    "--against",
    type=click.Choice(RESULT_ROLES),
    default=RESULT_ROLES[0],
    show_default=True,
    help="The dumped tensor: outputs, or accumulator sums before requantization.",
)
@click.option("--base", type=click.Choice(BASES), help="The number base of a text dump.")
@click.option(
    "--order",
    type=click.Choice(ORDERS),
    help="The dump's axis order.  [default: the vectors']",
)
@click.option("--word-bits", metavar="N", type=int, help="The dump's word width in bits.")
def check(session: Session, vector_directory: Path, dump: Path, **keywords: Any) -> None:
    """Compare your design's dump with test vectors.

    DIR is the output directory of `systolix vectors`. DUMP is a text or .npy file of numbers.
    """
    from ...api.vectors import list_vector_files
    from ..outputs import get_fields

    protect_inputs([dump, *list_vector_files(vector_directory)])
    result = systolix.check(vector_directory, dump, **keywords)
    for line in str(result).splitlines():
        session.terminal.print_line(line)
    session.write_result(get_fields(result))
    exit_if_failed(result.passed)
