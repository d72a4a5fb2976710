"""Starts a simulator process, and exchanges run requests with the cocotb test inside it."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from cocotb_tools.check_results import get_results
from cocotb_tools.config import libs_dir
from find_libpython import find_libpython

from systolix_model.support.errors import SystolixError
from systolix_model.support.workspace import Workspace, is_killed

from ..testbench.messages import (
    SOCKET_VARIABLE,
    Heartbeat,
    Ready,
    RunRequest,
    RunResponse,
    receive_message,
    send_message,
)
from .build import BENCH_TOP, Build

_LOG_NAME, _RESULTS_NAME = "simulator.log", "results.xml"
_TIMEOUT_SECONDS = 900
"""Heartbeats arrive about every second, unless a zero-delay loop has stopped simulated time."""


class SimulatorProcess:
    """One simulator, which serves any number of runs over a socket.

    If the design ends the simulation, the run fails. A simulator that does not start, or is killed
    by a signal, raises `SystolixError` instead.
    """

    def __init__(self, build: Build, workspace: Workspace, plusargs: Sequence[str]) -> None:
        self._workspace = workspace
        self._exit_reason: str | None = None
        self._is_ready = False
        workspace.create_symlinks(build.links)
        self._socket, child_socket = socket.socketpair()
        with child_socket:
            environment = {
                **_make_cocotb_environment(),
                **build.environment,
                SOCKET_VARIABLE: str(child_socket.fileno()),
            }
            command = [*build.command, *plusargs]
            self._process = workspace.start_process(
                command, environment, _LOG_NAME, pass_fds=[child_socket.fileno()]
            )
        self._socket.settimeout(_TIMEOUT_SECONDS)
        self._stream = self._socket.makefile("rw")

    def run(self, request: RunRequest, on_heartbeat: Callable[[int], None]) -> RunResponse:
        if self._exit_reason:
            return RunResponse(problem=self._exit_reason)
        try:
            with suppress(ConnectionError):
                self._wait_until_ready()
                send_message(self._stream, request)
                while isinstance(message := receive_message(self._stream), Heartbeat):
                    on_heartbeat(message.cycles)
                if isinstance(message, RunResponse):
                    return message
            self._exit_reason = self._diagnose_exit()
        except TimeoutError:
            self._process.kill()
            self._exit_reason = "hang: simulated time has stopped"
        return RunResponse(problem=self._exit_reason)

    def kill_process(self) -> None:
        self._process.kill()

    def close_connection(self) -> None:
        with suppress(ConnectionError):
            self._stream.close()
        self._socket.close()

    def finish_simulation(self) -> None:
        """Let the simulator exit and write its files, then check cocotb's results file."""
        if not self._exit_reason:
            self._wait_until_ready()
        self.close_connection()
        self._wait_for_exit()
        if self._exit_reason:
            return  # The run in progress has already reported it.
        results = self._workspace.directory / _RESULTS_NAME
        self._workspace.require_free_space()
        # A simulator's exit status does not tell whether the test ran, or passed.
        if is_killed(self._process) or not results.exists() or get_results(results) != (1, 0):
            raise SystolixError(f"the bench did not finish: {self._get_error_message()}")

    def _wait_until_ready(self) -> None:
        self._is_ready = self._is_ready or isinstance(receive_message(self._stream), Ready)
        if not self._is_ready:
            self._wait_for_exit()
            raise SystolixError(f"the simulator did not start: {self._get_error_message()}")

    def _diagnose_exit(self) -> str:
        self.close_connection()
        self._wait_for_exit()
        cause = f"the simulator stopped: {self._get_error_message()}"
        if is_killed(self._process):
            raise SystolixError(cause)
        return cause

    def _get_error_message(self) -> str:
        return self._workspace.get_error_message(self._process, _LOG_NAME)

    def _wait_for_exit(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_TIMEOUT_SECONDS)


def get_python_path() -> str:
    """Return a PYTHONPATH that gives a child in any directory this process's `sys.path`."""
    return os.pathsep.join(map(os.path.abspath, sys.path))


def _make_cocotb_environment() -> dict[str, str]:
    """The variables that cocotb's runner sets. That runner cannot keep or kill a simulator."""
    libpython = os.environ.get("LIBPYTHON_LOC") or find_libpython()
    if not libpython:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise SystolixError(
            f"cocotb needs Python's shared library, and {sys.executable} has none: "
            f"install libpython{version}, or use a Python that comes with it"
        )
    # Found by file name, since importing cocotb would take a sixth of a small run's time.
    entry_point = next(libs_dir.parent.glob("simulator.*so"))
    return {
        "GPI_USERS": f"{libpython};{entry_point},initialize",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": get_python_path(),
        "COCOTB_TOPLEVEL": BENCH_TOP,
        "COCOTB_TEST_MODULES": "systolix_sim.testbench.host",
        "COCOTB_RESULTS_FILE": _RESULTS_NAME,
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_LOG_LEVEL": "WARNING",
        "COCOTB_ANSI_OUTPUT": "0",
    }
