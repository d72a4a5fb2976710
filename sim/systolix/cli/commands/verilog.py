"""`systolix verilog`: exports the core's Verilog and its support files."""

import os
from pathlib import Path
from typing import Any

import click

import systolix

from .. import options
from ..session import Session, command


@command("verilog")
@options.output_directory
@options.top
@click.option("--split", is_flag=True, help="Write each module to its own file, in rtl/.")
@options.force
@options.core
@options.widths
def verilog(session: Session, output_directory: Path, core: str | None, **keywords: Any) -> None:
    """Write the core's Verilog, C driver and register map."""
    with session.open_core(core) as progress:
        progress("Generating the Verilog", 0, None)
        bundle = systolix.verilog(output_directory, core, **keywords)

    session.terminal.print_line(f"Wrote {bundle.top} to {output_directory}")
    session.terminal.print_core(bundle.core)
    paths = (Path(os.path.relpath(file, bundle.folder)).parts for file in bundle.files)
    entries = dict.fromkeys(first + "/" * bool(rest) for first, *rest in paths)
    session.terminal.print_field("files", " ".join(entries))
    session.write_result({"top": bundle.top, "core": bundle.core, "files": bundle.files})
