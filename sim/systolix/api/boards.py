"""`soc` and `send`: generate, simulate and route an SoC for a board, and run samples on the
board.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from systolix_hw.bundle.compiled import make_random_samples
from systolix_hw.sizing.platforms import check_core_fits_board, select_board_core
from systolix_hw.soc.bitstream import Bitstream, write_bitstream
from systolix_hw.soc.design import check_soc_packages
from systolix_hw.soc.monitor import Monitor
from systolix_hw.soc.package import MODEL_FILE, read_package
from systolix_hw.soc.project import build_project, write_project
from systolix_hw.soc.runs import Answers, run_samples
from systolix_hw.soc.serial_port import open_serial_link
from systolix_hw.spec.boards import find_board
from systolix_hw.spec.config import CoreConfig
from systolix_hw.synth.stages import ROUTE_TIMEOUT_MINUTES, check_route_timeout, check_seed
from systolix_model.formats import FloatArray
from systolix_model.load import Source
from systolix_model.support.errors import format_option
from systolix_model.validation import record_sqnr

from .export import require_core_mac_fraction
from .job import Job, ModelSource, prepare
from .notes import format_host_layers, log_notes
from .options import Options, PathArgument

__all__ = ["Answers"]


@dataclass(frozen=True, kw_only=True)
class Soc:
    """The result of `soc`. It is falsy if the simulation or timing analysis failed."""

    folder: Path
    board: str
    core: CoreConfig
    core_mhz: float
    system_mhz: float
    linked_in: bool
    """Whether the model is linked into the ROM, so that the board runs without `send`."""
    simulation: Answers | None
    bitstream: Bitstream | None

    @property
    def passed(self) -> bool | None:
        """`None` if nothing was checked."""
        checks = [result for result in (self.simulation, self.bitstream) if result is not None]
        return all(checks) if checks else None

    def __bool__(self) -> bool:
        return self.passed is not False


def soc(
    model: ModelSource,
    board: str,
    folder: PathArgument,
    input: Source | None = None,
    *,
    simulate: bool = False,
    bitstream: bool = False,
    seed: int | None = None,
    route_timeout: float = ROUTE_TIMEOUT_MINUTES,
    install: bool = True,
    force: bool = False,
    min_sqnr: float | None = None,
    **options: Unpack[Options],
) -> Soc:
    """Write a LiteX project and its firmware to `folder`. Edited sources are kept and built.

    `simulate` runs the samples of `input`, or else one sample, through the firmware. `bitstream`
    places and routes the design with the placer seed `seed` (default: the board's), unless the
    simulation fails. After `route_timeout` minutes of CPU time, routing restarts with the next
    seed.
    """
    board_spec = find_board(board)
    seed = board_spec.seed if seed is None else seed
    check_seed(seed)
    check_route_timeout(route_timeout)
    check_soc_packages()
    job = prepare(model, input, **options)
    require_core_mac_fraction(job.model.network)
    if job.core_selection.config:
        check_core_fits_board(board_spec, job.core_selection.config)
    job.require_deployable(min_sqnr)
    core = job.core_selection.config or select_board_core(board_spec, job.core)
    samples = _select_simulation_batches(job)

    job.progress("Compiling", 0, None)
    quantized_model = record_sqnr(job.quantized, job.score) if job.score else job.quantized
    project = write_project(
        quantized_model,
        job.core_selection.bundle or core,
        board_spec,
        Path(folder),
        samples[0][:1],
        force=force,
    )
    if unsupported_layers := project.unsupported_host_layers:
        log_notes(
            f"The firmware cannot run the model until you implement these host layers in "
            f"its do_work(): {format_host_layers(unsupported_layers)}."
        )
    system = build_project(project, force=force, progress=job.progress)
    simulation = bitstream_result = None
    if simulate:
        from systolix_sim.soc.simulate import simulate_soc

        simulation = simulate_soc(project, samples, install=install, progress=job.progress)
    if bitstream and (simulation is None or simulation.passed):
        bitstream_result = write_bitstream(
            project,
            system,
            seed=seed,
            timeout_minutes=route_timeout,
            force=force,
            on_stage=lambda stage: job.progress(stage, 0, None),
        )
    return Soc(
        folder=project.directory,
        board=board_spec.name,
        core=core,
        core_mhz=system.design.core_hz / 1e6,
        system_mhz=system.design.system_hz / 1e6,
        linked_in=system.linked_in,
        simulation=simulation,
        bitstream=bitstream_result,
    )


def send(
    folder: PathArgument,
    port: str,
    input: Source,
    *,
    allow_lossy_input: bool = False,
    **options: Unpack[Options],
) -> Answers:
    """Run samples over the serial `port`, on a board loaded with the bitstream in `folder`.

    The firmware and the model are uploaded first, unless the board already has them. Every output
    is read back and compared with the golden model.
    """
    package = read_package(Path(folder))
    job = prepare(Path(folder) / MODEL_FILE, input, **options)
    batches = job.check_batches(job.samples.run_dataset, allow_loss=allow_lossy_input)
    with open_serial_link(port, package.description.baud) as serial_link:
        return run_samples(
            Monitor(serial_link, job.progress), package, job.fixed, batches, job.progress
        )


def _select_simulation_batches(job: Job) -> list[FloatArray]:
    if not job.samples:
        log_notes(f"No {format_option('input')} was given, so the sample is seeded random noise.")
        return [make_random_samples(job.fixed, 1)]
    is_explicit = job.samples.input or job.samples.limit
    dataset = job.samples.run_dataset if is_explicit else job.samples.run_dataset.take_samples(1)
    return list(job.check_batches(dataset, allow_loss=True))
