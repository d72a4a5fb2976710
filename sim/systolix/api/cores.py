"""Resolves the options `core` and `rtl` and the bit-width options to a core configuration."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from systolix_hw.sizing.cores import (
    PRESETS,
    CoreSource,
    format_core_file,
    load_core,
    make_core_config,
)
from systolix_hw.spec.config import CoreConfig
from systolix_model.support.errors import SystolixError, format_option
from systolix_model.support.file_guard import protect_inputs
from systolix_model.support.files import replace_atomically
from systolix_model.support.paths import normalize_path

from .options import PathArgument, WidthOptions, get_set_options
from .recipes import get_requested_widths, make_conflict_error

if TYPE_CHECKING:
    from systolix_hw.bundle.core import Bundle


@dataclass(frozen=True)
class CoreSelection:
    """The core that the user selected. `config` is `None` if there is none."""

    config: CoreConfig | None
    bundle: Bundle | None
    """The exported Verilog in the `rtl` directory."""
    files: tuple[Path, ...]
    """The files that were read, which outputs must not overwrite."""


def load_core_selection(core: CoreSource | None, rtl: PathArgument | None = None) -> CoreSelection:
    files: tuple[Path, ...] = ()
    if core is not None and not isinstance(core, CoreConfig):
        files = () if core in PRESETS else (normalize_path(core),)
        core = load_core(core)
    if rtl is None:
        return CoreSelection(core, None, files)

    from systolix_hw.bundle.core import read_bundle

    bundle = read_bundle(Path(rtl))
    if core not in (None, bundle.core):
        raise SystolixError(
            f"{format_option('core')} contradicts the core in {rtl}; omit it to use that core"
        )
    files = (*files, *bundle.files, *bundle.sources)
    protect_inputs(files)
    return CoreSelection(bundle.core, bundle, files)


def save_core(core: CoreSource, path: PathArgument) -> None:
    """Write a core's parameters as the TOML file that the option `core` takes."""
    text = format_core_file(load_core(core))
    with replace_atomically(Path(path)) as temporary_path:
        temporary_path.write_text(text)


def resolve_core_config(selection: CoreSelection, widths: WidthOptions) -> CoreConfig:
    """Return the selected core, which must match `widths`, or else the default core at `widths`."""
    requested_widths, config = (
        get_requested_widths(get_set_options(widths, WidthOptions)),
        selection.config,
    )
    if config is None:
        return make_core_config(**{name: width for name, (_, width) in requested_widths.items()})
    for name, (keyword, width) in requested_widths.items():
        if width != getattr(config, name):
            raise make_conflict_error(
                keyword, width, f"the core, whose {name} is {getattr(config, name)}"
            )
    return config
