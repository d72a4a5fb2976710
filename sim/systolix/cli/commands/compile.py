"""`systolix compile`: exports a model's program and memory image for a core."""

from pathlib import Path
from typing import Any

import click

import systolix

from .. import options, scores
from ..formatting import format_count
from ..session import Session, command


@command("compile")
@options.model_argument
@options.output_directory
@options.top
@click.option("--name", metavar="NAME", help="The C symbols' prefix.  [default: the model's name]")
@click.option("--listing", is_flag=True, help="Also write the disassembly, as program.lst.")
@options.force
@options.min_sqnr
@options.deployment
@options.bandwidth
@options.batch
def compile_(
    session: Session,
    model: str,
    output_directory: Path,
    batch: int,
    bandwidth: float | None,
    top: str | None,
    name: str | None,
    listing: bool,
    force: bool,
    min_sqnr: float | None,
    **keywords: Any,
) -> None:
    """Write the program and memory image for a core.

    The formats must come from --data, from pinned formats or from a saved model. If the SQNR is
    below --min-sqnr, it exits with 1.
    """
    from systolix_hw.bundle.compiled import describe_host_layer

    from ...api.notes import format_host_layers

    with session.open_job(model, **keywords) as job:
        compiled = systolix.compile(
            job,
            output_directory,
            batch=batch,
            bandwidth=bandwidth,
            top=top,
            name=name,
            listing=listing,
            force=force,
            min_sqnr=min_sqnr,
        )

    terminal, deployment = session.terminal, compiled.deployment
    memory_bytes, image_bytes = deployment.memory_bytes, len(deployment.images)
    programs = format_count(compiled.programs, "program")
    validation_fields = scores.print_validation(terminal, job)
    terminal.print_line(f"Compiled {job.model.network.name} to {output_directory}, as {programs}")
    session.print_activations()
    terminal.print_core(deployment.core)
    terminal.print_field(
        "memory", f"{memory_bytes:,} bytes, of which {image_bytes:,} are the image"
    )
    if bandwidth:
        terminal.print_field("planned for", f"a memory of {bandwidth:g} bytes per cycle")
    host_layers = {
        "before": deployment.host_before,
        "between": deployment.host_between,
        "after": deployment.host_after,
    }
    for phase, layers in host_layers.items():
        if layers:
            terminal.print_field("host", f"{phase}: {format_host_layers(layers)}")
    terminal.print_field("files", " ".join(file.name for file in compiled.files))
    session.write_result(
        {
            **validation_fields,
            "core": deployment.core,
            "programs": compiled.programs,
            "bandwidth": bandwidth,
            "memory_bytes": memory_bytes,
            "image_bytes": image_bytes,
            **{
                f"host_{phase}": list(map(describe_host_layer, layers))
                for phase, layers in host_layers.items()
            },
            "files": compiled.files,
        }
    )
