"""Progress display on stderr: a progress bar on a TTY, or periodic lines in a log."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from threading import Event, Thread

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from systolix_model.support.progress import Progress
from systolix_model.support.text import escape_unprintable

TICK_SECONDS = 5.0
_MAX_INTERVAL_TICKS = 60
"""In ticks of `TICK_SECONDS`, so 5 minutes. CI systems kill a job after 10 without output."""


def display_progress(console: Console) -> AbstractContextManager[Progress]:
    return _display_bar(console) if console.is_interactive else _display_log_lines(console)


@contextmanager
def _display_bar(console: Console) -> Iterator[Progress]:
    bar = Bar(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )

    def report_progress(description: str, done: int, total: int | None) -> None:
        total = None if total == 1 else total  # A single step would show 0% until it ends.
        if [(task.fields["stage"], task.total) for task in bar.tasks] != [
            (_get_stage(description), total)
        ]:
            for task_id in bar.task_ids:
                bar.remove_task(task_id)
            bar.add_task("", total=total, stage=_get_stage(description))
        label = _format_label(description, 0 if total else done, None)
        bar.update(bar.task_ids[0], description=label, completed=done)

    with bar:
        yield report_progress


@contextmanager
def _display_log_lines(console: Console) -> Iterator[Progress]:
    latest: tuple[str, int, int | None] = ("Working", 0, None)
    finished = Event()

    def report_progress(description: str, done: int, total: int | None) -> None:
        nonlocal latest
        latest = (description, done, total)

    def print_periodically() -> None:
        """Print each new stage, then repeat it with exponential backoff."""
        stage, first_tick, next_tick, tick = None, 0, 0, 0
        while not finished.wait(TICK_SECONDS):
            tick += 1
            if _get_stage(latest[0]) != stage:
                stage, first_tick, next_tick = _get_stage(latest[0]), tick, tick
            if tick == next_tick:
                next_tick += min(2 * (tick - first_tick + 1), _MAX_INTERVAL_TICKS)
                elapsed = timedelta(seconds=round(tick * TICK_SECONDS))
                console.print(f"{elapsed} {_format_label(*latest)} ...")

    Thread(target=print_periodically, daemon=True).start()
    try:
        yield report_progress
    finally:
        finished.set()


def _get_stage(description: str) -> str:
    """Return the text before any colon. The rest, such as a cycle count, varies within a stage."""
    return description.partition(":")[0]


def _format_label(description: str, done: int, total: int | None) -> str:
    label = escape_unprintable(description[:1].upper() + description[1:])
    if total and total > 1:
        return f"{label} ({done:,} of {total:,} done)"
    return f"{label} ({done:,} done)" if done else label
