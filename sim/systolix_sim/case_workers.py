"""Worker processes that verify random cases in parallel.

Threads would not scale: generating and compiling cases in Python saturates one processor core at
about four jobs. Each worker is a fresh interpreter running `case_worker_main`, so it never imports
the user's script. It runs in a `Workspace`, so it cannot outlive this process. It receives a built
bench and lists of seeds, and replies with progress and verdicts, as lines of JSON.
"""

import json
import os
import socket
import sys
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any

from systolix_hw.spec.config import CoreConfig
from systolix_model.formats import Format
from systolix_model.support.errors import SystolixError
from systolix_model.support.workspace import Workspace

from .bench import Bench
from .simulators.process import get_python_path
from .verdict import Mismatch, Verdict
from .workers import TaskHandle, WorkerStoppedError

_LOG_NAME = "worker.log"
_SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class CaseWorkers(threading.local):
    """One worker process per thread that calls `verify_seeds`. They end when `stack` closes."""

    def __init__(self, bench: Bench, stack: ExitStack) -> None:
        self._bench, self._stack = bench, stack

    def verify_seeds(self, seeds: Iterable[int], handle: TaskHandle) -> list[Verdict]:
        if not hasattr(self, "_process"):
            self._start_worker()
        handle.kill = self._process.kill
        with suppress(ConnectionError):
            send_json(self._socket, *seeds)
            while (line := self._responses.readline()).endswith("\n"):
                match json.loads(line):
                    case ["progress", done_count]:
                        handle.report_progress(done_count, 0)
                    case ["verdicts", verdicts]:
                        return [
                            _parse_verdict(fields, self._bench.design.core) for fields in verdicts
                        ]
                    case ["error", message]:
                        raise SystolixError(message)
        self._process.wait()
        cause = self._workspace.get_error_message(self._process, _LOG_NAME)
        raise WorkerStoppedError(f"a worker stopped: {cause}")

    def _start_worker(self) -> None:
        bench, enter_context = self._bench, self._stack.enter_context
        options = {"simulator": bench.simulator, "kind": bench.kind, "seed": bench.seed}
        setup = [asdict(bench.design.core), bench.design.top, asdict(bench.build), options]
        self._socket, child_socket = map(enter_context, socket.socketpair())
        self._responses, self._workspace = (
            enter_context(self._socket.makefile()),
            enter_context(Workspace()),
        )
        with child_socket:
            self._process = self._workspace.start_process(
                [
                    sys.executable,
                    "-m",
                    f"{__package__}.case_worker_main",
                    str(child_socket.fileno()),
                ],
                {**_SINGLE_THREAD_ENVIRONMENT, "PYTHONPATH": get_python_path()},
                _LOG_NAME,
                pass_fds=[child_socket.fileno()],
            )
        with suppress(ConnectionError):  # If the worker has exited, `verify_seeds` reports why.
            send_json(self._socket, *setup)


def send_json(connection: socket.socket, *message: object) -> None:
    connection.sendall(f"{json.dumps(message, default=os.fspath)}\n".encode())


def _parse_verdict(fields: dict[str, Any], core: CoreConfig) -> Verdict:
    if mismatch := fields["first_mismatch"]:
        mismatch |= {
            "position": tuple(mismatch["position"]),
            "format": Format(**mismatch["format"]),
        }
        fields["first_mismatch"] = Mismatch(**mismatch)
    fields["core"] = core
    return Verdict(**fields)
