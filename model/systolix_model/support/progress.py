"""The callback through which long operations report their progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with the task's description, the completed count, and the total if it is known."""


def ignore_progress(description: str, completed: int, total: int | None) -> None:
    """The default callback."""
