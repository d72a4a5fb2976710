"""The CLI as a subprocess: its imports, signals and broken pipes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

SYSTOLIX = Path(sys.executable).with_name("systolix")
HEAVY_MODULES = {
    "amaranth",
    "cocotb",
    "fxpmath",
    "huggingface_hub",
    "matplotlib",
    "onnx",
    "onnxruntime",
}


@pytest.mark.parametrize(
    ("line", "forbidden_modules"),
    [
        ("--help", {"numpy", "pydantic", "rich", *HEAVY_MODULES}),
        ("verify --help", {"numpy", "pydantic", "rich", *HEAVY_MODULES}),
        ("estimate alexnet-conv1", {"pydantic", "PIL", *HEAVY_MODULES}),
        ("compare w.npy --input x.npy", {"pydantic", "PIL", *HEAVY_MODULES}),
    ],
)
def test_command_avoids_unused_heavy_imports(working_directory, line, forbidden_modules):
    command = [sys.executable, "-X", "importtime", "-m", "systolix", *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in log.splitlines()}
    assert "click" in imported
    assert not imported & forbidden_modules


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_exits_without_traceback_or_output_file(working_directory, signal_number):
    before = set(working_directory.iterdir())
    with subprocess.Popen(
        [SYSTOLIX, "sweep", "alexnet-conv1", "--rounding", "all", "--json", "sweep.json"],
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts its background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if "calibration data" in line)
        process.send_signal(signal_number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + signal_number
    assert set(working_directory.iterdir()) == before


def test_broken_pipe_exits_silently(working_directory):
    reader, writer = os.pipe()
    os.close(reader)
    command = [SYSTOLIX, "run", "w.npy", "--input", "x.npy"]
    process = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (process.returncode, process.stderr) == (128 + signal.SIGPIPE, "")
