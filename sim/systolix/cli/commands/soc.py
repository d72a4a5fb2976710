"""`systolix soc` and `send`: build an SoC for a board, and run samples on the board."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import systolix
from systolix_model.support.file_guard import protect_inputs

from .. import options, scores
from ..exit_status import exit_if_failed
from ..formatting import format_count, format_number, format_resource_usage, format_throughput
from ..session import Session, command
from .synth import route_timeout_option

if TYPE_CHECKING:
    from systolix_hw.soc.bitstream import Bitstream

    from ..terminal import Terminal

_MAX_PRINTED_CLASSES = 10


@command("soc")
@options.model_argument
@options.board(required=True, help="The board to build for.")
@options.output_directory
@click.option("--simulate", is_flag=True, help="Run the firmware under Verilator, and check it.")
@click.option("--bitstream", is_flag=True, help="Place and route it, which takes about 20 minutes.")
@click.option("--seed", metavar="N", type=int, help="The placer's seed.  [default: the board's]")
@route_timeout_option
@options.install
@options.force
@options.min_sqnr
@options.job
def soc(
    session: Session,
    model: str,
    board: str,
    output_directory: Path,
    simulate: bool,
    bitstream: bool,
    seed: int | None,
    route_timeout: float,
    install: bool,
    force: bool,
    min_sqnr: float | None,
    **keywords: Any,
) -> None:
    """Build an SoC and its firmware for a board.

    It needs the extra `soc`. It exits with 1 if the simulation or the timing fails.
    """
    from systolix_hw.spec.boards import find_board

    with session.open_job(model, **keywords) as job:
        result = systolix.soc(
            job,
            board,
            output_directory,
            simulate=simulate,
            bitstream=bitstream,
            seed=seed,
            route_timeout=route_timeout,
            install=install,
            force=force,
            min_sqnr=min_sqnr,
        )

    terminal, board_spec, answers = session.terminal, find_board(board), result.simulation
    validation_fields = scores.print_validation(terminal, job)
    terminal.print_line(
        f"Wrote a SoC for {job.model.network.name} on the {board_spec.title} in {output_directory}"
    )
    session.print_activations()
    terminal.print_core(result.core, result.core_mhz)
    terminal.print_field(
        "system", f"VexRiscv and {board_spec.memory}, at {result.system_mhz:g} MHz"
    )
    terminal.print_field("model", "in the ROM" if result.linked_in else "loaded by `systolix send`")
    if answers is not None:
        _print_answers(terminal, answers, f"in simulation, on a model of the {board_spec.memory}")
    if result.bitstream is not None:
        _print_bitstream(terminal, result.bitstream)
    elif not bitstream:
        session.warn_unused_options("seed", "route_timeout", without="--bitstream")
    session.write_result(
        {
            **validation_fields,
            **_summarize_answers(answers),
            **vars(result),
            "passed": result.passed,
            "timing_met": None if result.bitstream is None else result.bitstream.timing_met,
        }
    )
    exit_if_failed(bool(result))


@command("send")
@click.argument("project_directory", metavar="DIR", type=Path)
@click.option(
    "--port", metavar="DEVICE", required=True, help="The serial port, such as /dev/ttyUSB0."
)
@options.allow_lossy_input
@options.input
@options.sample_limit
@options.preprocessing
def send(
    session: Session, project_directory: Path, port: str, input: str | None, **keywords: Any
) -> None:
    """Run samples on a board, and print the results.

    DIR is the output directory of `systolix soc`, whose bitstream must be loaded on the board.
    It exits with 1 unless the board's outputs equal the golden model's.
    """
    if input is None:
        raise click.UsageError("give the image or samples to send with --input")
    protect_inputs([Path(input), *project_directory.glob("*")])
    with session.terminal.show_progress() as progress:
        answers = systolix.send(project_directory, port, input, progress=progress, **keywords)
    _print_answers(session.terminal, answers, f"on the board at {port}")
    session.write_result(
        {"passed": answers.passed, "core_mhz": answers.core_mhz, **_summarize_answers(answers)}
    )
    exit_if_failed(answers.passed)


def _summarize_answers(answers: systolix.Answers | None) -> dict[str, object]:
    return {
        name: getattr(answers, name, None)
        for name in ("cycles", "per_second", "failure", "answers")
    }


def _print_answers(terminal: Terminal, answers: systolix.Answers, location: str) -> None:
    if not answers:
        terminal.print_verdict(False, f"{location}: {answers.failure}")
        return
    count = format_count(len(answers.answers), "sample")
    terminal.print_verdict(True, f"{location}: the outputs of {count} equal the golden model")
    assert answers.per_second
    terminal.print_field(
        "cycles",
        f"{answers.cycles:,} per sample: {format_throughput(answers.per_second)}",
    )
    if microseconds := answers.answers[-1].microseconds:
        terminal.print_field(
            "with CPU",
            f"{format_number(microseconds / 1000)} ms, excluding the sample's upload",
        )
    classes = [
        f"{answer.top_class}" + ("" if answer.percent is None else f" ({answer.percent}%)")
        for answer in answers.answers
        if answer.top_class is not None
    ]
    if classes:
        ellipsis = " ..." * (len(classes) > _MAX_PRINTED_CLASSES)
        terminal.print_field("class", ", ".join(classes[:_MAX_PRINTED_CLASSES]) + ellipsis)


def _print_bitstream(terminal: Terminal, bitstream: Bitstream) -> None:
    if bitstream:
        terminal.print_verdict(True, "timing: every clock, hold time and clock crossing is met")
    for violation in bitstream.violations:
        terminal.print_verdict(False, f"timing: {violation}")
    if not all(clock.met for clock in bitstream.clocks):
        terminal.print_verdict(False, "timing: try another --seed, or lower the clock in soc.py")
    for clock in bitstream.clocks:
        terminal.print_field(
            "clock", f"{clock.name}: {clock.mhz:g} MHz, routed for {clock.fmax_mhz:.1f}"
        )
    terminal.print_field("size", format_resource_usage(bitstream))
    terminal.print_field("seed", str(bitstream.seed))
    terminal.print_unwrapped_field("logs", str(bitstream.report_folder))
    if bitstream.load_command:
        terminal.print_unwrapped_field("load with", bitstream.load_command)
