"""Entry point of a worker process that verifies random cases. `case_workers` starts it.

Its one argument is the file descriptor of a socket to the parent. Messages are lines of JSON: the
first describes a built bench, and each later one lists the seeds to verify on a fresh simulator.
"""

import json
import socket
import sys
from dataclasses import asdict

from systolix_hw.spec.config import CoreConfig
from systolix_model.support.errors import SystolixError

from .bench import Bench
from .case_workers import send_json
from .design import Design
from .simulators.build import Build
from .verify import verify_cases


def _serve_requests(parent: socket.socket) -> None:
    messages = map(json.loads, parent.makefile())
    core, top, build, options = next(messages)
    design = Design(core=CoreConfig(**core), top=top, sources={})  # The parent has built it.
    bench = Bench(design, build=Build(**build), **options)
    for seeds in messages:
        try:
            verdicts = verify_cases(
                bench, seeds, lambda done_count, _: send_json(parent, "progress", done_count)
            )
            send_json(parent, "verdicts", [asdict(verdict) for verdict in verdicts])
        except SystolixError as error:
            send_json(parent, "error", str(error))


if __name__ == "__main__":
    _serve_requests(socket.socket(fileno=int(sys.argv[1])))
