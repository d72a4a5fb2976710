"""The accelerator core as a module for a user's LiteX SoC. Requires the extra `soc`."""

from systolix_hw.soc.gateware.bus import register_answers
from systolix_hw.soc.gateware.core import Core, add_core
from systolix_hw.soc.gateware.pins import replace_with_pull_ups

__all__ = ["Core", "add_core", "register_answers", "replace_with_pull_ups"]
