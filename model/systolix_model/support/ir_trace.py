"""Observes the compiler's intermediate representation (IR) after each pass.

A pass reports its result with `trace_ir`. Inside `dump_ir` that result is written to a text file,
and inside `verify_ir` its invariants are checked. Observers are held in a context variable, so
other threads and processes are not observed.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Protocol

from .files import replace_atomically


class Ir(Protocol):
    """A representation that can be printed and verified."""

    def to_text(self) -> str: ...

    def verify_invariants(self) -> None:
        """Raise `IrError` if an invariant does not hold."""


class IrError(AssertionError):
    """A pass produced an invalid IR. This is a compiler bug, and never bad input."""


type IrObserver = Callable[[str, Ir], None]
"""Called with a pass's name and its result, which later passes may modify."""

_observers: ContextVar[tuple[IrObserver, ...]] = ContextVar("ir_observers", default=())


def check_invariant(condition: object, message: str) -> None:
    """Raise `IrError` with `message` if `condition` is false."""
    if not condition:
        raise IrError(message)


def trace_ir(pass_name: str, ir: Ir) -> None:
    """Report the result of `pass_name` to the active observers, outermost first."""
    for observer in _observers.get():
        observer(pass_name, ir)


def is_ir_traced() -> bool:
    """Whether any observer is active, for passes whose result is costly to materialize."""
    return bool(_observers.get())


@contextmanager
def observe_ir(observer: IrObserver) -> Iterator[None]:
    with _observers.set((*_observers.get(), observer)):
        yield


@contextmanager
def suspend_ir_trace() -> Iterator[None]:
    """Disable all observers, for a search that compiles many candidates."""
    with _observers.set(()):
        yield


def dump_ir(directory: Path) -> AbstractContextManager[None]:
    """Write each pass's result to `directory/NNN-pass_name.txt`, numbered from 000."""
    indices = count()

    def write_text(pass_name: str, ir: Ir) -> None:
        with replace_atomically(
            directory / f"{next(indices):03}-{pass_name}.txt"
        ) as temporary_path:
            temporary_path.write_text(ir.to_text().rstrip("\n") + "\n", encoding="utf-8")

    return observe_ir(write_text)


def verify_ir() -> AbstractContextManager[None]:
    """Verify each pass's result. An `IrError` names the pass that produced the invalid IR."""

    def verify_result(pass_name: str, ir: Ir) -> None:
        try:
            ir.verify_invariants()
        except IrError as error:
            raise IrError(f"after {pass_name}: {error}") from error

    return observe_ir(verify_result)
