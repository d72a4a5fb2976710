"""`systolix verify`: RTL simulation of a model or of random networks, against the golden model."""

import shlex
from pathlib import Path
from typing import Any

import click

import systolix

from .. import options
from ..exit_status import exit_if_failed
from ..formatting import format_count, format_speed, format_traffic
from ..parameter_types import OutputFile
from ..session import Session, command

MAX_SEED = 2**63 - 1
MAX_RANDOM_CASES = 1_000_000
MAX_JOBS = 1024
_MAX_PRINTED_FAILURES = 10
_WIDTH_OPTIONS = ("bits", "weight_bits", "activation_bits", "accumulator_bits")
_REPRODUCE_OPTIONS = ("core", "rtl", *_WIDTH_OPTIONS, "sim", "bench")
_RANDOM_CASE_OPTIONS = (*_REPRODUCE_OPTIONS, "jobs", "waves", "install", "seed")
_MEMORY_OPTIONS = ("latency", "bandwidth")
_BENCH_OPTIONS = (
    "sim",
    "bench",
    *_MEMORY_OPTIONS,
    "stress",
    "seed",
    "batch",
    "jobs",
    "waves",
    "install",
)


@command("verify")
@click.argument("model", required=False)
@click.option(
    "--sim",
    type=click.Choice(["verilator", "icarus"]),
    default="verilator",
    help="The simulator.",
    show_default=True,
)
@click.option(
    "--bench",
    type=click.Choice(["fast", "peer"]),
    default="fast",
    help="The testbench. peer uses cocotbext-axi bus models; it is slow, so use small layers.",
    show_default=True,
)
@click.option(
    "--stress", is_flag=True, help="Randomize stalls, addresses, memory contents and resets."
)
@click.option(
    "--random",
    metavar="N",
    type=click.IntRange(1, MAX_RANDOM_CASES),
    help="Instead of MODEL, verify N small random networks under stress.",
)
@click.option(
    "--seed",
    metavar="N",
    type=click.IntRange(0, MAX_SEED),
    default=0,
    help="The seed of --stress and --random.",
    show_default=True,
)
@click.option(
    "--every-layer/--outputs-only",
    default=True,
    help="Compare every layer, or only what the host reads.  [default: every layer]",
)
@click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(1, MAX_JOBS),
    help="The maximum number of parallel simulators.  [default: the CPU count]",
)
@options.install
@click.option(
    "-o", "--output", type=OutputFile(".npy", ".npz"), help="Save the RTL's outputs (.npy, .npz)."
)
@options.allow_lossy_input
@click.option("--junit", type=OutputFile(), help="Write the result as JUnit XML.")
@click.option("--waves", type=OutputFile(".vcd"), help="Write waveforms, as .vcd.")
@options.job
@options.latency
@options.bandwidth
@options.batch
def verify(
    session: Session, model: str | None, random: int | None, junit: Path | None, **keywords: Any
) -> None:
    """Simulate the RTL, and compare it with the golden model."""
    if (model is None) == (random is None):
        raise click.UsageError("give either a MODEL, such as alexnet-conv1, or --random N")
    if model is not None:
        _verify_model(session, model, junit, **keywords)
    elif random is not None:
        session.reject_other_options(
            "random", "junit", "stress", *_RANDOM_CASE_OPTIONS, mode_flag="--random"
        )
        _verify_random(
            session, random, junit, {name: keywords[name] for name in _RANDOM_CASE_OPTIONS}
        )


def _verify_model(
    session: Session,
    model: str,
    junit: Path | None,
    output: Path | None,
    every_layer: bool,
    allow_lossy_input: bool,
    **keywords: Any,
) -> None:
    from ..outputs import require_array_file_type, write_arrays

    bench_options = {name: keywords.pop(name) for name in _BENCH_OPTIONS}
    if not bench_options["stress"]:
        session.warn_unused_options("seed", without="--stress")
    with session.open_job(model, **keywords) as job:
        require_array_file_type(output, job.model.network.outputs)
        if output and not allow_lossy_input:
            job.require_usable_output()
        verdict = systolix.verify(
            job, every_layer=every_layer, allow_lossy_input=True, **bench_options
        )

    _print_verdict(session, verdict)
    if output and verdict.values:
        write_arrays(output, verdict.values)
        session.terminal.print_written_paths(output)
    elif output:
        session.terminal.print_note(f"The run did not finish, so {output} was not written.")
    if junit:
        systolix.write_junit([verdict], junit, command=lambda _: session.command_line)
    session.terminal.print_written_paths(junit, bench_options["waves"])
    session.write_result({**verdict.summary(), "command": session.command_line})
    exit_if_failed(verdict.passed)


def _print_verdict(session: Session, verdict: systolix.Verdict) -> None:
    terminal = session.terminal
    if verdict.passed:
        match_text = f"{format_count(verdict.outputs, 'output')} equal the golden model"
        terminal.print_verdict(True, f"{verdict.name}: all {match_text} under {verdict.simulator}")
    else:
        terminal.print_verdict(
            False, f"{verdict.name} under {verdict.simulator}: {verdict.failure}"
        )
    session.print_activations()
    terminal.print_core(verdict.core)
    if verdict.cycles:
        programs = f", in {verdict.programs} programs" if verdict.programs > 1 else ""
        samples = format_count(verdict.images, "sample")
        terminal.print_field("cycles", f"{verdict.cycles:,} for {samples}{programs}")
        terminal.print_field("traffic", format_traffic(verdict.read_bytes, verdict.written_bytes))
    if verdict.passed and verdict.macs:
        terminal.print_field("MACs", f"{verdict.macs:,}")
        terminal.print_field(
            "speed",
            f"{format_speed(verdict.macs, verdict.cycles, verdict.core)}, "
            f"{verdict.macs_per_multiplier:.2f} per multiplier per cycle",
        )
    if verdict.seed is not None:
        terminal.print_field(
            "stress", f"seed {verdict.seed}; the cycle count includes random stalls"
        )
    if not verdict.passed:
        terminal.print_unwrapped_field("reproduce", session.command_line)


def _verify_random(
    session: Session, count: int, junit: Path | None, keywords: dict[str, Any]
) -> None:
    with session.open_core(keywords["core"], keywords["rtl"]) as progress:
        verdicts = systolix.verify_random(count, progress=progress, **keywords)

    def format_reproduce_command(verdict: systolix.Verdict) -> str:
        arguments = ["systolix", "verify", "--random", "1", "--seed", str(verdict.seed)]
        for name, flag in session.get_passed_flags(*_REPRODUCE_OPTIONS).items():
            arguments += [flag, str(keywords[name])]
        return shlex.join(arguments)

    failed = [verdict for verdict in verdicts if not verdict.passed]
    totals = {
        name: sum(getattr(verdict, name) for verdict in verdicts)
        for name in ("outputs", "mismatches", "cycles", "macs", "read_bytes", "written_bytes")
    }
    terminal, first_verdict = session.terminal, verdicts[0]
    terminal.print_verdict(
        not failed,
        f"{len(failed) or count:,} of {format_count(count, 'random case')} "
        f"under {first_verdict.simulator}, from seed {keywords['seed']}: "
        f"{format_count(totals['outputs'], 'output')} compared",
    )
    terminal.print_core(first_verdict.core)
    for verdict in failed[:_MAX_PRINTED_FAILURES]:
        terminal.print_field("failure", f"{verdict.name}: {verdict.failure}")
        terminal.print_unwrapped_field("reproduce", format_reproduce_command(verdict))
    if junit:
        systolix.write_junit(verdicts, junit, command=format_reproduce_command)
    terminal.print_written_paths(junit, keywords["waves"])
    cases = [
        {**verdict.summary(), "command": format_reproduce_command(verdict)} for verdict in verdicts
    ]
    session.write_result(
        {"passed": not failed, **totals, "multipliers": first_verdict.multipliers, "cases": cases}
    )
    exit_if_failed(not failed)
