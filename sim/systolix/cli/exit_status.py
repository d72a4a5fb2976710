"""Maps a command's outcome or exception to an exit status and a one-line error message."""

import os
import sys
from collections.abc import Callable
from enum import IntEnum

import click

from systolix_model.support.errors import SystolixError
from systolix_model.support.text import escape_unprintable


class ExitStatus(IntEnum):
    SUCCESS = 0
    CHECK_FAILED = 1
    BAD_INPUT = 2
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def exit_if_failed(passed: bool) -> None:
    """Exit with status 1 unless `passed`. The caller has already printed the reason."""
    if not passed:
        raise click.exceptions.Exit(ExitStatus.CHECK_FAILED)


def run_with_exit_status(command: Callable[[], object]) -> int:
    """Call `command`, print any error on stderr, and return the exit status."""
    try:
        command()
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except KeyboardInterrupt:
        click.echo("interrupted", err=True)
        return ExitStatus.INTERRUPTED
    except BrokenPipeError:
        # For example, under `| head`. Redirect stdout so that the flush at exit does not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.BROKEN_PIPE
    except Exception as error:
        if os.environ.get("SYSTOLIX_TRACEBACK"):
            raise
        click.echo(
            f"error: {escape_unprintable(' '.join(_get_error_message(error).split()))}", err=True
        )
        return ExitStatus.BAD_INPUT
    return ExitStatus.SUCCESS


def _get_error_message(error: Exception) -> str:
    match error:
        case SystolixError():
            return str(error)
        case click.ClickException():
            return error.format_message()
        case OSError(strerror=str(reason)):
            return f"{error.filename}: {reason}" if error.filename else reason
        case MemoryError():
            return "out of memory; try fewer samples (--samples) or fewer layers (--layers)"
    # An uncaught exception would exit with 1, which CI would read as a failed check.
    return (
        f"internal error in Systolix ({type(error).__name__}: {error}); "
        "set SYSTOLIX_TRACEBACK=1 for a traceback"
    )
