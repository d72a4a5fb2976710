"""The base of every component of the core."""

from typing import TYPE_CHECKING, Any

from amaranth.lib import wiring


class Component(wiring.Component):
    """A component whose ports depend on its parameters, so a type checker cannot list them."""

    if TYPE_CHECKING:

        def __getattr__(self, port: str) -> Any: ...
