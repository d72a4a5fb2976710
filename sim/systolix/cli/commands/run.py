"""`systolix run`: runs the golden (bit-exact fixed-point) model, and saves its outputs."""

from pathlib import Path
from typing import Any

import click

import systolix

from .. import options
from ..formatting import format_shape
from ..parameter_types import OutputFile
from ..session import Session, command

_MAX_PRINTED_CLASSES = 10


@command("run")
@options.model_argument
@click.option("-o", "--output", type=OutputFile(".npy", ".npz"), help="Save the outputs as floats.")
@options.allow_lossy_input
@options.job
def run(
    session: Session, model: str, output: Path | None, allow_lossy_input: bool, **keywords: Any
) -> None:
    """Run the bit-exact golden model, without simulation."""
    from ..outputs import require_array_file_type, write_arrays

    with session.open_job(model, **keywords) as job:
        require_array_file_type(output, job.model.network.outputs)
        outputs = systolix.run_all(job, allow_lossy_input=allow_lossy_input)

    output_fields = {}
    for name, values in outputs.items():
        output_format = job.fixed.formats.get(name)
        output_fields[name] = {"shape": values.shape, "format": output_format}
        session.terminal.print_line(
            f"{name}: {format_shape(values.shape)} in {output_format or 'float'}, "
            f"from {values.min():.6g} to {values.max():.6g}"
        )
        if values.ndim == 2 and values.shape[1] > 1:
            top_classes = " ".join(map(str, values[:_MAX_PRINTED_CLASSES].argmax(axis=1)))
            session.terminal.print_field(
                "argmax", top_classes + " ..." * (len(values) > _MAX_PRINTED_CLASSES)
            )
    session.print_activations()
    if output:
        write_arrays(output, outputs)
        session.terminal.print_written_paths(output)
    session.write_result({"outputs": output_fields})
