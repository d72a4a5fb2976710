"""Processes that are killed, run concurrently, or use paths with spaces and non-ASCII letters."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pytest

from systolix_sim.simulators.tools import find_compiler, find_icarus, find_verilator

PROGRAM = """
import itertools, signal, sys
from systolix_hw.sizing.cores import make_core_config
from support.small_models import tiny_layer
from systolix_sim.verify import verify

signal.signal(signal.SIGINT, signal.default_int_handler)
simulator, images, jobs = sys.argv[1], *map(int, sys.argv[2:])
fixed, x = tiny_layer()
core = make_core_config(rows=2, columns=1, bus_bits=32, input_words=256)
report = lambda message, *_: print(message, flush=True)
samples = itertools.repeat(x, images)
verify(fixed, samples, core=core, simulator=simulator, jobs=jobs, progress=report).check()
"""
TIMEOUT_SECONDS = 300


class IsolatedEnvironment:
    """Private working, temporary and cache directories. The cache has tools but no builds."""

    def __init__(self, root):
        self.work, self.temporary, self.cache = (
            root / f"{name} de l'été 夏" for name in ("work", "temporary", "cache")
        )
        self.work.mkdir()
        self.temporary.mkdir()
        for tool in (find_verilator(), find_icarus(), find_compiler()):
            if tool.prefix:
                shutil.copytree(tool.prefix, self.cache / "tools" / tool.prefix.name, symlinks=True)

    def start(self, simulator, images=1, jobs=1):
        directories = {"TMPDIR": self.temporary, "SYSTOLIX_CACHE": self.cache}
        return subprocess.Popen(
            [sys.executable, "-c", PROGRAM, simulator, str(images), str(jobs)],
            cwd=self.work,
            env={**os.environ, **directories, "PYTHONPATH": os.pathsep.join(sys.path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def find_processes(self):
        """Return the names, by PID, of the processes running in its temporary directory."""
        names = {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "cwd").readlink().is_relative_to(self.temporary):
                    names[int(process.name)] = (process / "comm").read_text().strip()
        return names

    def find_complete_builds(self):
        return list(self.cache.glob("benches/*/.complete"))


@pytest.fixture
def environment(tmp_path):
    return IsolatedEnvironment(tmp_path.resolve())


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stop_process(environment, process, signal_number):
    process.send_signal(signal_number)
    process.communicate()
    assert process.returncode == -signal_number
    wait_until(lambda: not environment.find_processes())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_signal_during_build_leaves_no_compiler_or_cache_entry(environment, signal_number):
    process = environment.start("verilator")
    wait_until(
        lambda: "cc1plus" in environment.find_processes().values() or process.poll() is not None
    )
    assert process.poll() is None, process.stdout.read()
    # Suspend them, so that they cannot exit by finishing.
    for pid in environment.find_processes():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
    stop_process(environment, process, signal_number)
    assert list(environment.cache.glob("benches/*/"))
    assert not environment.find_complete_builds()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
@pytest.mark.parametrize("jobs", [1, 2])
def test_signal_during_run_leaves_no_simulator_or_files(environment, signal_number, jobs):
    process = environment.start("icarus", images=10_000, jobs=jobs)
    assert any(line.startswith("Simulating") for line in process.stdout)
    wait_until(lambda: list(environment.find_processes().values()).count("vvp") == jobs)
    stop_process(environment, process, signal_number)
    wait_until(lambda: not any(environment.temporary.iterdir()))


@pytest.mark.parametrize("simulator", ["verilator", "icarus"])
def test_concurrent_runs_share_one_build(environment, simulator):
    processes = [environment.start(simulator) for _ in range(2)]
    output = "".join(process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], output
    assert output.count("Building the bench") == 1
    assert not [*environment.work.iterdir(), *environment.temporary.iterdir()]


@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "terminate"]
)
def test_killed_simulator_raises_error(environment, signal_number):
    process = environment.start("icarus", images=10_000)
    simulating = (line for line in process.stdout if line.startswith("Simulating"))
    assert len(list(islice(simulating, 3))) == 3
    (simulator,) = environment.find_processes()
    os.kill(simulator, signal_number)
    cause = f"SystolixError: the simulator stopped: it was killed by signal {signal_number:d}"
    assert cause in process.communicate()[0]
