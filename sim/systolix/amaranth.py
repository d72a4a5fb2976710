"""The accelerator core as a component for a user's Amaranth design."""

from systolix_hw.rtl import core as rtl
from systolix_hw.sizing.cores import CoreSource, load_core

__all__ = ["Core"]


class Core(rtl.Core):
    """The core as a component: `m_axi` for memory, `s_axi` for the host, and `irq`.

    `core` is a `CoreConfig`, a preset's name, or the path of a core file.
    """

    def __init__(self, core: CoreSource) -> None:
        super().__init__(load_core(core))
