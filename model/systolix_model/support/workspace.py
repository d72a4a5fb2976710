"""Runs external tools in a temporary directory.

A watchdog shell removes the directory and kills the tools when this process ends, even by SIGKILL.
"""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from systolix_model.support.errors import SystolixError, get_first_line

# Blocks until it reads a line or its stdin closes, which happens however this process ends. Then
# removes the directory and kills its own process group.
_WATCHDOG = 'read -r _; rm -rf -- "$0"; kill -s KILL 0'

_SPACE_PROBE_BYTES = 1 << 16
_MIN_FREE_BYTES = 1 << 25
"""With less free space than this, a tool's failure is attributed to a full disk."""

Command = Sequence[str | Path]


@contextmanager
def translate_write_errors() -> Iterator[None]:
    """Convert an `OSError` into a `SystolixError` that names the temporary directory."""
    try:
        yield
    except OSError as error:
        raise _make_write_error(get_first_line(error)) from None


def _make_write_error(cause: str) -> SystolixError:
    directory = f" {tempfile.tempdir}" if tempfile.tempdir else ""
    return SystolixError(
        f"cannot write in the temporary directory{directory}, which TMPDIR sets: {cause}"
    )


class Workspace:
    """A temporary directory and the child processes that run in it. A context manager.

    Pass tools paths relative to `directory`, since many mishandle spaces in paths.
    """

    def __init__(self) -> None:
        with translate_write_errors():
            self.directory = Path(tempfile.mkdtemp(prefix="systolix-"))
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._children: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._watchdog.communicate(b"\n")
        for child in self._children:
            child.kill()
            child.wait()
        shutil.rmtree(self.directory, ignore_errors=True)

    def write_files(self, files: Mapping[str, bytes]) -> None:
        with translate_write_errors():
            for name, content in files.items():
                (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
                (self.directory / name).write_bytes(content)

    def create_symlinks(self, targets: Mapping[str, Path]) -> None:
        with translate_write_errors():
            for name, target in targets.items():
                (self.directory / name).symlink_to(target)

    def start_process(
        self, command: Command, environment: Mapping[str, str], log_name: str, **options: Any
    ) -> subprocess.Popen[bytes]:
        """Start `command` with extra `environment` variables, writing its output to `log_name`."""
        # Variables set for the user's own cocotb benches must not affect this one.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("COCOTB_", "GPI_"))
        }
        with translate_write_errors():
            output = (self.directory / log_name).open("wb")
        with output:
            child = subprocess.Popen(
                command,
                cwd=self.directory,
                env={**inherited, "TMP": ".", "TMPDIR": ".", **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=self._watchdog.pid,
                **options,
            )
        self._children.append(child)
        return child

    def run(self, action: str, *commands: Command, environment: Mapping[str, str]) -> None:
        """Run `commands` concurrently. If one fails, raise "cannot `action`: cause"."""
        children = [
            self.start_process(command, environment, f"{index}.log")
            for index, command in enumerate(commands)
        ]
        for index, child in enumerate(children):
            if child.wait():
                raise SystolixError(
                    f"cannot {action}: {self.get_error_message(child, f'{index}.log')}"
                )
        self.require_free_space()

    def require_free_space(self) -> None:
        """Raise if the disk is full. Some tools then write a truncated file and exit with 0."""
        self.write_files({"space_probe": bytes(_SPACE_PROBE_BYTES)})
        (self.directory / "space_probe").unlink()

    def get_error_message(self, child: subprocess.Popen[bytes], log_name: str) -> str:
        """Describe why `child` failed: the signal that killed it, or its log's error line."""
        self.require_free_space()
        if is_killed(child):
            signal_number = -child.returncode
            hint = ", as happens when memory runs out" if signal_number == signal.SIGKILL else ""
            return (
                f"it was killed by signal {signal_number} ({signal.strsignal(signal_number)}){hint}"
            )
        text = (self.directory / log_name).read_text(errors="replace")
        if disk_full := re.search("No space left on device|Disk quota exceeded", text):
            raise _make_write_error(disk_full[0])
        # A linker deletes its partial output, and may have had no space to log the error.
        if (free_bytes := shutil.disk_usage(self.directory).free) < _MIN_FREE_BYTES:
            raise _make_write_error(
                f"only {free_bytes:,} bytes are free, and a tool failed: {_find_error_line(text)}"
            )
        return _find_error_line(text)


def _find_error_line(log: str) -> str:
    """Return the first line that looks like an error, or else the last line."""
    lines = log.strip().splitlines()
    errors = (
        line
        for line in lines
        if re.search(r"(error|fatal|exception)[-\w]*:|syntax error", line, re.I)
    )
    return " ".join(next(errors, lines[-1] if lines else "it printed nothing").split())


def is_killed(child: subprocess.Popen[bytes]) -> bool:
    """Whether an external signal ended `child`. SIGABRT does not count: the log explains it."""
    return (child.returncode or 0) < 0 and child.returncode != -signal.SIGABRT
