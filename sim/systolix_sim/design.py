"""The design under test: a core's configuration and its Verilog source."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from systolix_hw.sizing.cores import CoreSource, load_core
from systolix_hw.spec.config import CoreConfig
from systolix_hw.verilog.generated import get_verilog
from systolix_hw.verilog.source import DEFAULT_TOP
from systolix_model.support.progress import Progress, ignore_progress


@dataclass(frozen=True, init=False)
class Design:
    """Verilog with the top module `top`. Builds are cached by the content of `sources`."""

    core: CoreConfig
    top: str
    sources: Mapping[str, bytes]
    """The content of each Verilog file, by file name."""

    def __init__(self, *, core: CoreSource, top: str, sources: Mapping[str, bytes]) -> None:
        vars(self).update(core=load_core(core), top=top, sources=sources)

    @classmethod
    def generated(cls, core: CoreSource, progress: Progress = ignore_progress) -> Self:
        """Generate the Verilog of `core`."""
        core = load_core(core)
        text = get_verilog(core, DEFAULT_TOP, progress).text
        return cls(core=core, top=DEFAULT_TOP, sources={f"{DEFAULT_TOP}.v": text.encode()})

    @classmethod
    def exported(cls, folder: str | os.PathLike[str]) -> Self:
        """Read the directory that `systolix verilog` wrote, including any later edits."""
        from systolix_hw.bundle.core import read_bundle

        bundle = read_bundle(folder)
        # The build directory is flat, so a/ram.v and b/ram.v need distinct names.
        sources = {
            os.path.relpath(path, bundle.folder).replace(os.sep, "_"): path.read_bytes()
            for path in bundle.sources
        }
        return cls(core=bundle.core, top=bundle.top, sources=sources)
