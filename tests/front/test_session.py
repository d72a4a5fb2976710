"""Behaviour that all commands share: output files, console output, help and error handling."""

import io
import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from rich.text import Text

import systolix
from systolix.cli import progress
from systolix.cli import systolix as commands
from systolix.cli.terminal import Terminal
from systolix_hw.sizing.cores import PRESETS as CORES
from systolix_model.load.builders import ACTIVATIONS
from systolix_model.load.inputs.preprocessing import PREPROCESSING_PRESETS

RUN = "run w.npy --bias b.npy --input x.npy"


@pytest.mark.parametrize(
    "line",
    [
        f"{RUN} --output x.npy",
        f"{RUN} --output ./sub/../w.npy",
        f"{RUN} --output link.npy",
        f"{RUN} --json b.npy",
        f"{RUN} --data data.npy --output data.npy",
        f"{RUN} --core core.toml --json core.toml",
        "run w.npy --input both.npz:x --output both.npz",
        "run net.toml --input x.npy --output w.npy",
        "compare w.npy --input . --preprocess raw --html cat.jpg",
        "quantize net.onnx --data x.npy -o net.onnx",
        "verilog --core core.toml -o rtl --json core.toml",
    ],
)
def test_output_cannot_overwrite_input(cli, classifier, working_directory, line):
    Path("sub").mkdir()
    Path("link.npy").symlink_to("x.npy")
    Path("core.toml").write_text("rows = 8\n")
    Path("net.toml").write_text('[[layer]]\ntype = "conv"\nweights = "w.npy"\n')
    np.savez("both.npz", x=np.load("x.npy"), other=np.load("data.npy"))
    before = {file: file.read_bytes() for file in working_directory.glob("*.*")}
    cli.assert_error(line, "would overwrite an input")
    assert {file: file.read_bytes() for file in working_directory.glob("*.*")} == before


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ("--output y.npy --json ./y.npy", "both name"),
        ("--output y.csv", ".npy or .npz"),
        ("--output x.npy/y.npy", "x.npy is not a directory"),
        ("--json .", "is a directory"),
        ("--json pipe", "not a regular file"),
        (f"--json {'long' * 100}", "too long"),
    ],
)
def test_unwritable_output_is_rejected(cli, outputs, cause):
    os.mkfifo("pipe")
    cli.assert_error(f"{RUN} {outputs}", cause)


def test_failed_write_keeps_old_file_and_removes_temporary_file(
    cli, working_directory, monkeypatch
):
    def raise_disk_full(file, array):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    Path("y.npy").write_text("old")
    before = set(working_directory.iterdir())
    monkeypatch.setattr(np, "save", raise_disk_full)
    cli.assert_error(f"{RUN} --output y.npy", "No space left")
    assert Path("y.npy").read_text() == "old"
    assert set(working_directory.iterdir()) == before


def test_json_on_stdout_moves_results_to_stderr(cli):
    outcome = cli(f"{RUN} --json -")
    assert json.loads(outcome.out)["outputs"]["conv"]["shape"] == [2, 6, 4, 4]
    assert "2x6x4x4" in outcome.err


@pytest.mark.parametrize(
    ("fault", "status", "line"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (MemoryError(), 2, "error: out of memory"),
        (PermissionError(13, "Permission denied", "x.npy"), 2, "error: x.npy: Permission denied"),
        (KeyError("two\nlines"), 2, "error: internal error in Systolix (KeyError"),
    ],
)
def test_exception_prints_one_line_and_never_exits_with_1(cli, monkeypatch, fault, status, line):
    def raise_fault(job, **options):
        raise fault

    monkeypatch.setattr(systolix, "run_all", raise_fault)
    (error_line,) = cli(RUN, status).err.splitlines()
    assert error_line.startswith(line)


def test_layer_name_is_printed_without_markup_or_control_codes(cli):
    name = "[bold]:smile:\x1b[2J"
    network = systolix.network((3, 8, 8), systolix.conv(np.load("w.npy"), name=name))
    systolix.save(systolix.quantize(network, data="x.npy"), "m.sxq")
    for command in ("run", "compare", "quantize", "estimate"):
        assert r"[bold]:smile:\x1b[2J" in cli(f"{command} m.sxq --input x.npy").out


@pytest.mark.parametrize("name", commands.commands)
def test_help_and_manual_list_every_option(cli, pytestconfig, name):
    manual = (pytestconfig.rootpath / "docs/commands.md").read_text()
    help_text = cli(f"{name} --help").out
    assert f"## {name}\n" in manual
    for flag in (flag for option in commands.commands[name].params for flag in option.opts):
        if flag.startswith("--"):
            assert flag in help_text
            assert flag in manual


def test_help_lists_every_choice(cli):
    """The help repeats the names, because importing them would slow `--help` down."""
    help_text = cli("run --help").out
    for name in (
        *ACTIVATIONS,
        *PREPROCESSING_PRESETS,
        *CORES,
        *systolix.Rounding,
        *systolix.Overflow,
    ):
        assert name in help_text


def test_narrow_terminal_prints_long_names_above_rows(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("TERM", "xterm")
    Terminal().print_table(["layer", "cycles"], [["/features/0/Conv", "1,234,567"], ["fc", "89"]])
    lines = Text.from_ansi(capsys.readouterr().out).plain.splitlines()
    assert lines[2:] == ["/features/0/Conv", "      1,234,567", "fc           89"]


def test_progress_shows_bar_on_tty():
    console = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, _environ={})
    with progress.display_progress(console) as report:
        report("calibrating", 0, None)
        report("[comparing]", 1, 4)
    assert "[comparing]" in console.file.getvalue()
    assert "25%" in console.file.getvalue()


def test_single_step_progress_shows_no_percentage():
    console = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, _environ={})
    with progress.display_progress(console) as report:
        report("simulating: 100 cycles", 0, 1)
    assert "100 cycles" in console.file.getvalue()
    assert "%" not in console.file.getvalue()


def test_progress_log_repeats_stage_with_backoff(monkeypatch):
    """An hour of simulation, whose label changes all the time, and then another stage."""
    stages = [(f"simulating: {cycle_count} cycles", 1, 4) for cycle_count in range(720)] + [
        ("routing", 0, None)
    ]

    class Clock:
        def wait(self, seconds):
            started.wait()
            if not stages:
                ended.set()
                return True
            report(*stages.pop(0))
            return False

        def set(self):
            pass

    started, ended = threading.Event(), threading.Event()
    monkeypatch.setattr(progress, "Event", Clock)
    console = Console(file=io.StringIO(), force_terminal=False)
    with progress.display_progress(console) as report:
        started.set()
        assert ended.wait(60)
    lines = console.file.getvalue().splitlines()
    assert lines[0] == "0:00:05 Simulating: 0 cycles (1 of 4 done) ..."
    assert [line.split()[0] for line in lines[1:3]] == ["0:00:15", "0:00:45"]
    assert 12 < len(lines) < 20
    assert lines[-1] == "1:00:05 Routing ..."


def test_terminal_wraps_fields_but_not_commands(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "34")
    monkeypatch.setenv("TERM", "xterm")
    Terminal().print_field("core", "136 multipliers, 8-bit weights")
    Terminal().print_unwrapped_field("reproduce", "systolix verify --random 1 --seed 7")
    assert Text.from_ansi(capsys.readouterr().out).plain.splitlines() == [
        "  core        136 multipliers,",
        "              8-bit weights",
        "  reproduce   systolix verify --random 1 --seed 7",
    ]


@pytest.mark.parametrize("name", ["", *commands.commands])
def test_help_fits_80_columns(cli, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, cli(f"{name} --help").out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("line", "note"),
    [
        (f"{RUN} --preprocess imagenet", "Arrays are never rescaled"),
        (f"{RUN} --mean 0.5", "Arrays are never rescaled"),
        (f"{RUN} --samples 3", "has only 2"),
        ("compare w.npy --input x.npy --figure-format svg", "without --figures"),
        ("sweep w.npy --input x.npy --bits 8 --figure-format svg", "without --figures"),
        ("verify w.npy --input x.npy --seed 0", "without --stress"),
        ("quantize w.npy --data x.npy", "Nothing was saved"),
    ],
)
def test_ineffective_option_logs_note(cli, line, note):
    assert any(note in logged_note for logged_note in cli.run_json(line)["notes"])


def test_effective_options_log_no_notes(cli):
    assert cli.run_json("run w.npy --input cat.jpg --preprocess unit --samples 1")["notes"] == []
