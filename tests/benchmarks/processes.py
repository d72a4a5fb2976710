"""Measures the time and peak memory of a process and its descendants."""

import os
import resource
import shlex
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import click
import psutil

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.01, 0.2
"""Seconds between samples of memory. Each costs milliseconds, so a long run gets fewer."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    """Right only if no other child of this process ends meanwhile."""
    peak_bytes: int
    """The largest sampled sum of resident memory."""
    output: str


def measure_command(command, directory, **variables):
    """Run `command` in `directory`, with more environment variables. It must succeed."""
    arguments = [str(argument) for argument in command]
    ended, sizes = threading.Event(), [0]

    def poll_memory():
        interval = MIN_POLL_SECONDS
        while not ended.wait(interval):
            sizes.append(_get_resident_bytes(process))
            interval = min(1.05 * interval, MAX_POLL_SECONDS)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    start, cpu_start = time.perf_counter(), _get_children_cpu_seconds()
    with psutil.Popen(arguments, cwd=directory, env=os.environ | variables, **pipes) as process:
        threading.Thread(target=poll_memory, daemon=True).start()
        output, errors = process.communicate()
        ended.set()
    seconds, cpu_seconds = time.perf_counter() - start, _get_children_cpu_seconds() - cpu_start
    if process.returncode:
        raise click.ClickException(f"{shlex.join(arguments)} failed:\n{output}{errors}")
    return Usage(seconds, cpu_seconds, max(sizes), output)


def _get_resident_bytes(process):
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_info().rss
    return total


def _get_children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
