"""`systolix synth`: a core's resource usage and timing after synthesis, placement and routing."""

from typing import Any

import click

import systolix

from .. import options
from ..exit_status import exit_if_failed
from ..formatting import format_resource_usage
from ..parameter_types import FiniteFloat
from ..session import Session, command

route_timeout_option = click.option(
    "--route-timeout",
    metavar="MINUTES",
    type=FiniteFloat(),
    default=60.0,
    help="The router's CPU time limit per seed.  [default: 60]",
)


@command("synth")
@options.device(default="ecp5-85f", show_default=True, help="The FPGA, or its family.")
@click.option(
    "--route/--no-route",
    default=None,
    help="Routing gives the maximum frequency, but takes many minutes.  [default: route an ECP5]",
)
@click.option(
    "--speed", metavar="6|7|8", type=int, default=8, help="The ECP5's speed grade.  [default: 8]"
)
@click.option("--seed", metavar="N", type=int, default=1, help="The placer's seed.  [default: 1]")
@click.option(
    "--target-mhz", type=FiniteFloat(), default=120.0, help="The target frequency.  [default: 120]"
)
@route_timeout_option
@options.core
@options.rtl
@options.widths
def synth(session: Session, core: str | None, **keywords: Any) -> None:
    """Synthesize, place and route the core.

    It needs the extra `synth`. ECP5 is routed; for other families the counts are Yosys'.
    """
    from ..outputs import get_fields

    with session.open_core(core, keywords["rtl"]) as progress:
        result = systolix.synth(core, progress=progress, **keywords)

    terminal = session.terminal
    terminal.print_line(f"{result.device}: {format_resource_usage(result)}")
    if path := result.critical_path:
        terminal.print_field(
            "clock", f"{result.fmax_mhz:.1f} MHz, routed at speed grade {keywords['speed']}"
        )
        is_met = result.fmax_mhz >= keywords["target_mhz"]
        terminal.print_field(
            "target", f"{result.target_mhz:g} MHz is {'met' if is_met else 'missed'}"
        )
        for violation in result.violations:
            terminal.print_field("violation", violation)
        terminal.print_field("seed", str(result.seed))
        terminal.print_field("worst path", f"{path.start} to {path.end}")
        terminal.print_field(
            "path delay", f"{path.logic_ns:.2f} ns logic, {path.routing_ns:.2f} ns routing"
        )
    else:
        terminal.print_field("clock", "unknown, since the core was not routed")
        session.warn_unused_options(
            "speed", "seed", "target_mhz", "route_timeout", without="routing"
        )
    terminal.print_unwrapped_field("logs", str(result.report_folder or result.netlist_folder))
    session.write_result({"passed": result.passed, **get_fields(result)})
    # The default target_mhz only guides the placer; an explicit one is a requirement.
    exit_if_failed(
        result.passed if session.get_passed_flags("target_mhz") else not result.violations
    )
