"""Corrections to the pins of a litex-boards platform."""

from typing import Any

from litex.build.generic_platform import IOStandard, Misc, Pins


def replace_with_pull_ups(platform: Any, name: str, pins: str) -> None:
    """Disconnect the output `name`, and make `pins`, separated by spaces, inputs with pull-ups.

    A pull-up holds a signal high, but does not contend with another device that drives it.
    """
    manager = platform.constraint_manager
    manager.matched = [match for match in manager.matched if match[0][0] != name]
    resource_name = f"{name}_pull_up"
    platform.add_extension(
        [(resource_name, 0, Pins(pins), IOStandard("LVCMOS33"), Misc("PULLMODE=UP"))]
    )
    platform.request(resource_name)
