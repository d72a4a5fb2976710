"""The `command` decorator and `Session`, the state of one command invocation.

They protect input files, display progress, write `--json`, and group the options in `--help`.
"""

import inspect
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from itertools import groupby
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import systolix
from systolix_model.support.errors import AccuracyError, SystolixError
from systolix_model.support.file_guard import guard_files, protect_inputs, reserve_output
from systolix_model.support.paths import normalize_path, redact_paths
from systolix_model.support.progress import Progress

from ..api.ir_dump import open_ir_dump
from . import options
from .exit_status import exit_if_failed
from .formatting import format_activation_counts, get_activation_name
from .parameter_types import STDOUT, OutputFile

_EXTRA_ARGUMENT_HINTS = (
    ("input", "; samples follow --input or --data, as one array, image or directory"),
    (
        "core",
        "; a core runs any model, and `systolix compile MODEL -o DIR` writes its program",
    ),
)
"""`(option, hint)`: the hint for an extra positional argument, if the command has the option."""


class Session:
    """One invocation of a command. Creating it reserves the command's output files."""

    def __init__(self, context: click.Context) -> None:
        from .terminal import Terminal

        self._context = context
        self._model_fields: dict[str, Any] = {}
        self._json: Path | None = context.params["json"]
        self.terminal = Terminal(results_on_stderr=self._json == STDOUT)
        for option in context.command.params:
            path = context.params.get(option.name or "")
            if isinstance(option.type, OutputFile) and path and path != STDOUT:
                reserve_output(path, option.opts[-1])

    @property
    def command_line(self) -> str:
        return shlex.join(["systolix", *self._context.meta["arguments"]])

    def get_passed_flags(self, *names: str) -> dict[str, str]:
        """Map option option in `names` that is on the command line to its flag."""
        get_source = self._context.get_parameter_source
        return {
            option.name: option.opts[-1]
            for option in self._context.command.params
            if option.name in names and get_source(option.name) is ParameterSource.COMMANDLINE
        }

    def reject_other_options(self, *names: str, mode_flag: str) -> None:
        """Raise `SystolixError` if an option outside `names` is combined with the flag
        `mode_flag`.
        """
        for flag in self.get_passed_flags(*self._context.params.keys() - {"json", *names}).values():
            raise SystolixError(f"{flag} cannot be used with {mode_flag}")

    def warn_unused_options(self, *names: str, without: str) -> None:
        """Print a note for option option in `names` that was passed but has no effect."""
        for flag in self.get_passed_flags(*names).values():
            self.terminal.print_note(f"{flag} has no effect without {without}.")

    @contextmanager
    def open_job(self, model: str, **keywords: Any) -> Iterator[systolix.Job]:
        """Prepare the model, and display notes and progress inside the context."""
        with self.terminal.show_progress() as progress:
            job = systolix.prepare(model, progress=progress, **keywords)
            protect_inputs((*job.files, keywords.get("input"), keywords.get("data")))
            self._model_fields = _describe_model(job.model.network)
            yield job

    @contextmanager
    def open_core(self, core: str | None, rtl: Path | None = None) -> Iterator[Progress]:
        """Like `open_job`, for commands that need a core but no model."""
        from ..api.cores import load_core_selection

        protect_inputs(load_core_selection(core, rtl).files)
        with self.terminal.show_progress() as progress:
            yield progress

    def print_activations(self) -> None:
        """Print the activations. A weights file specifies none, so the default must be visible."""
        if activation := self._model_fields["activation"]:
            self.terminal.print_field("activation", activation)
        elif activations := self._model_fields["activations"]:
            self.terminal.print_field("activations", format_activation_counts(activations.values()))

    def write_result(self, result: Mapping[str, object]) -> None:
        """Write `result`, the model's fields and the notes to the `--json` file, if there
        is one.
        """
        if self._json:
            from .outputs import write_json

            notes = list(map(redact_paths, self.terminal.notes))
            write_json(self._json, {**self._model_fields, **result, "notes": notes})


def _describe_model(network: systolix.Network) -> dict[str, object]:
    """Return the JSON fields that describe the model."""
    core_fraction = network.core_mac_fraction
    activations = {
        layer.name: get_activation_name(layer.activation) for layer in network.core_layers
    }
    return {
        "model": network.name,
        "activation": next(iter(activations.values())) if len(activations) == 1 else None,
        "activations": activations,
        "host_nodes": [
            {"name": node.name, "operator": node.operator, "reason": node.reason or None}
            for node in network.host_nodes
        ],
        "core_mac_share": None if core_fraction is None else float(core_fraction),
    }


class _Command(click.Command):
    allow_extra_args = True  # `parse_args` rejects them, with a hint.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if extra_arguments := super().parse_args(ctx, args):
            hints = (hint for option, hint in _EXTRA_ARGUMENT_HINTS if option in ctx.params)
            ctx.fail(f"unexpected argument {extra_arguments[0]}{next(hints, '')}")
        return extra_arguments

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        def get_heading(option: click.Parameter) -> str:
            return option.section if isinstance(option, options.SharedOption) else "Options"

        all_options = [
            option for option in self.get_params(ctx) if isinstance(option, click.Option)
        ]
        heading_order = ["Options", *map(get_heading, all_options)]
        all_options.sort(key=lambda option: heading_order.index(get_heading(option)))
        for title, section in groupby(all_options, get_heading):
            with formatter.section(title):
                formatter.write_dl(
                    [row for option in section if (row := option.get_help_record(ctx))]
                )


def command(name: str) -> Callable[[options.Command], click.Command]:
    """Turn a function that takes a `Session` first into a click command with a `--json` option."""

    def make_command(function: options.Command) -> click.Command:
        @wraps(function)
        @guard_files()
        def run_in_session(json: Path | None, **keywords: Any) -> None:
            keywords |= {
                name: normalize_path(value)
                for name, value in keywords.items()
                if isinstance(value, Path)
            }
            session = Session(click.get_current_context())
            try:
                with open_ir_dump(keywords.pop("dump_ir", None), keywords):
                    function(session, **keywords)
            except AccuracyError as error:
                session.terminal.print_verdict(False, f"{error} Nothing was written.")
                session.write_result(
                    {"passed": False, "failure": str(error), "sqnr_db": error.sqnr_db}
                )
                exit_if_failed(False)

        click_command = click.command(name, cls=_Command)(run_in_session)
        options.json(click_command)
        if any(parameter.name == "model" for parameter in click_command.params):
            options.dump_ir(click_command)
            click_command.help = f"{inspect.getdoc(function)}\n\n{options.MODEL_HELP}"
        return click_command

    return make_command
