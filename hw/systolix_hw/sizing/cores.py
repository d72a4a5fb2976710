"""Core presets, and loading and formatting core files, which list parameters in TOML."""

import json
import tomllib
from dataclasses import asdict, fields, replace
from os import PathLike

from systolix_model.recipe import NARROW_WORD_BITS, WIDE_ACCUMULATOR_BITS
from systolix_model.support.errors import SystolixError, prefix_errors
from systolix_model.support.file_guard import protect_inputs
from systolix_model.support.paths import normalize_path

from ..spec.config import CoreConfig, is_integer

CoreSource = CoreConfig | str | PathLike[str]
"""A core, a preset's name, or the path of a core file."""

CORE_FILE_VERSION = 1

_FIRST_RELEASE_KEYS = {
    *("rows", "columns", "cell", "activation_bits", "weight_bits", "accumulator_bits"),
    *("lanes", "bus_bits", "input_words", "patch_pixels", "accumulator_depth"),
}
"""Exactly what `--save-core` wrote in 0.1.0, whose files have no `version`."""
_FIRST_RELEASE_WEIGHT_ROWS = 512
"""Weight rows in the weight FIFO of 0.1.0, which was one block RAM deep."""

PRESETS = {
    "default": CoreConfig(),
    "small": CoreConfig(
        rows=4,
        columns=8,
        bus_bits=32,
        input_words=8192,
        scratch_words=24576,
        accumulator_depth=512,
    ),
    "32x32": CoreConfig(rows=32, columns=32),
}


def load_core(source: CoreSource) -> CoreConfig:
    """Load a preset or a core file. A `CoreConfig` is returned unchanged."""
    if isinstance(source, CoreConfig):
        return source
    if not isinstance(source, str | PathLike):
        raise SystolixError(f"a core is a CoreConfig, a preset's name or a path, not {source!r}")
    if isinstance(source, str) and source in PRESETS:
        return PRESETS[source]
    path = normalize_path(source)
    if not path.is_file():
        raise SystolixError(f"core {source}: not a file, nor one of {', '.join(PRESETS)}")
    protect_inputs([path])
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SystolixError(f"{path}: not readable as UTF-8 TOML: {error}") from None
    is_from_first_release = values.keys() == _FIRST_RELEASE_KEYS
    version = values.pop("version", CORE_FILE_VERSION)
    if not is_integer(version) or version != CORE_FILE_VERSION:
        raise SystolixError(
            f"{path} has version {version!r}, and this Systolix reads core files of version "
            f"{CORE_FILE_VERSION}; correct the key, or upgrade Systolix"
        )
    parameter_names = [field.name for field in fields(CoreConfig)]
    for key in values:
        if key not in parameter_names:
            raise SystolixError(
                f"{path}: unknown key {key!r}; a core has {', '.join(parameter_names)}"
            )
    with prefix_errors(path):
        core = make_core_config(**values)
        return _migrate_first_release_core(core) if is_from_first_release else core


def format_core_file(core: CoreConfig) -> str:
    """Return the TOML text from which `load_core` gives `core`."""
    values = {"version": CORE_FILE_VERSION, **asdict(core)}
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items())


def _migrate_first_release_core(core: CoreConfig) -> CoreConfig:
    """Disable the buffers added after 0.1.0, so that the core still fits the same FPGA."""
    return replace(
        core, filtering=False, scratch_words=0, weight_tiles=_FIRST_RELEASE_WEIGHT_ROWS // core.rows
    )


def make_core_config(**parameters: int | str) -> CoreConfig:
    """Return a `CoreConfig` whose `accumulator_bits` defaults to suit its word widths."""
    word_widths = (parameters.get(name) for name in ("activation_bits", "weight_bits"))
    is_wide = any(is_integer(bits) and int(bits or 0) > NARROW_WORD_BITS for bits in word_widths)
    defaults = {"accumulator_bits": WIDE_ACCUMULATOR_BITS} if is_wide else {}
    return CoreConfig(**defaults | parameters)  # type: ignore[arg-type]
