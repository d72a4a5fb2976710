"""The interface through which the host model drives either the fast or the peer bench."""

from typing import Protocol

from .messages import RunRequest

PERIOD_NS = 10
"""The clock period. Must match bench.sv."""


class Ports(Protocol):
    """A memory on the core's AXI4 port and a master on its AXI4-Lite port."""

    def prepare_run(self, request: RunRequest) -> None:
        """Set the memory's contents and behaviour for one run."""

    def hold_responses(self, hold: bool) -> None:
        """Withhold write responses while `hold` is set, so that the core must stay busy."""

    async def read_register(self, offset: int) -> int: ...

    async def write_register(self, offset: int, value: int) -> None: ...
