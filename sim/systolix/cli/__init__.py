"""The `systolix` command: the click group and the entry point.

numpy and the other heavy packages are imported only when a command runs, to keep `--help` fast.
"""

import io
import signal
import sys
from typing import NoReturn

import click

from systolix_model.support.errors import use_cli_flags

from .commands.compare import compare
from .commands.compile import compile_
from .commands.estimate import estimate
from .commands.quantize import quantize
from .commands.run import run
from .commands.search import search
from .commands.soc import send, soc
from .commands.sweep import sweep
from .commands.synth import synth
from .commands.vectors import check, vectors
from .commands.verify import verify
from .commands.verilog import verilog
from .exit_status import run_with_exit_status


class _OrderedGroup(click.Group):
    """Lists the commands in registration order, not alphabetically."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_OrderedGroup,
    commands=[
        *(verify, run, compare, sweep, search, quantize, vectors, check),
        *(verilog, compile_, estimate, synth, soc, send),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="systolix", message="systolix %(version)s")
def systolix() -> None:
    """From a trained CNN to verified FPGA hardware.

    \b
    Try:  systolix verify alexnet-conv1
          systolix compare w.npy --stride 4 -i cat.jpg --preprocess imagenet
          systolix estimate model.onnx --device ecp5-25f

    Exit status: 0 success, 1 a check failed, 2 invalid input or setup error.
    """


def main() -> NoReturn:
    # SIGTERM raises SystemExit, so that temporary files and simulators are cleaned up.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A layer name may not be encodable in the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(invoke(sys.argv[1:]))


def invoke(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""

    def dispatch_command() -> object:
        with systolix.make_context("systolix", list(arguments) or ["--help"]) as context:
            context.meta["arguments"] = arguments
            return systolix.invoke(context)

    with use_cli_flags():
        return run_with_exit_status(dispatch_command)
