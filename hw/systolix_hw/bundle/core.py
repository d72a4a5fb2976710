"""Writes and reads bundles: directories with a core's Verilog, C driver and documentation.

A bundle is usable without Python. Its `core.json` records the parameters and the source files.
"""

import json
import os
import re
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from systolix_model.support.cache import compute_cache_key, ensure_cache_entry
from systolix_model.support.directory_lock import lock_directory
from systolix_model.support.errors import SystolixError, format_option
from systolix_model.support.output_directory import (
    FILE_NAME_PATTERN,
    Files,
    find_edited_files,
    write_files,
)
from systolix_model.support.paths import normalize_path
from systolix_model.support.templates import render_template
from systolix_model.support.text import check_identifier

from ..sizing.cores import PRESETS, CoreSource, load_core
from ..spec import isa, registers
from ..spec.config import CoreConfig
from ..spec.sizes import BURST_BEATS
from ..spec.timing import OUTSTANDING_READS, OUTSTANDING_WRITES
from ..verilog.generated import get_verilog
from ..verilog.names import RESERVED_WORDS
from ..verilog.source import DEFAULT_TOP, INTERFACE_COMMENTS, format_file

DESCRIPTION_FILE = "core.json"
VERSION = 1
MAX_LOOPS = 6
"""The maximum depth of the C driver's loop nests over a tensor, `systolix_walk`."""

# The templates. In a file's name, "top" stands for the top module's.
_TEMPLATES = (
    "top.f",
    "top.veo",
    "top.vlt",
    "top.sdc",
    "top.xdc",
    "top_package.tcl",
    "top.core",
    "top.md",
    "top_config.h",
    "systolix_registers.h",
    "systolix_driver.h",
    "systolix_driver.c",
)


@dataclass(frozen=True, kw_only=True)
class Bundle:
    folder: Path
    core: CoreConfig
    top: str
    sources: tuple[Path, ...]
    """The Verilog, which the user may have edited."""

    @property
    def waivers(self) -> Path:
        return self.folder / f"{self.top}.vlt"

    @property
    def files(self) -> tuple[Path, ...]:
        names = (*(_get_file_name(template, self.top) for template in _TEMPLATES), DESCRIPTION_FILE)
        paths = (*self.sources, *(self.folder / name for name in names))
        return tuple(path for path in paths if path.is_file())  # Earlier releases wrote fewer.


class _BundleDescription(BaseModel, extra="forbid"):
    format: Literal["systolix-core"]
    version: int
    isa_version: int
    top: str
    sources: list[str]
    fingerprint: int
    core: CoreConfig


def write_bundle(
    core: CoreConfig,
    directory: Path | str,
    *,
    top: str = DEFAULT_TOP,
    split: bool = False,
    force: bool = False,
) -> Bundle:
    """The same arguments give the same bytes. Edited files are replaced only with `force`."""
    directory, files = normalize_path(directory), generate_bundle_files(core, top, split=split)
    with lock_directory(directory):
        if (
            not force
            and (directory / DESCRIPTION_FILE).is_file()
            and (existing_top := _read_top_name(directory)) != top
        ):
            raise SystolixError(
                f"{directory} holds the core {existing_top!r}; give each core its own directory, "
                f"or replace it with {format_option('force', True)}"
            )
        for path in () if force else find_edited_files(directory, "core"):
            if path.suffix == ".v" and path.relative_to(directory).as_posix() not in files:
                raise SystolixError(
                    f"{path} has been edited, and this export would drop it from the bundle; "
                    f"keep the same layout, or drop it with {format_option('force', True)}"
                )
        write_files(directory, {"core": files}, force=force)
        return read_bundle(directory)


def open_bundle(source: CoreSource) -> Bundle:
    """Read the bundle in a directory, or generate one in the cache for any other kind of core.

    A directory takes precedence over a preset of the same name only if it holds a bundle.
    """
    if isinstance(source, str | os.PathLike):
        path = normalize_path(source)
        is_core = source in PRESETS or path.is_file() or (path.suffix == ".toml")
        if (path / DESCRIPTION_FILE).is_file() or not is_core:
            return read_bundle(path)
    files = generate_bundle_files(load_core(source), DEFAULT_TOP)

    def write_entry(entry: Path) -> None:
        for name, content in files.items():
            (entry / name).write_bytes(content)

    return read_bundle(ensure_cache_entry("bundle", compute_cache_key(files), write_entry))


def read_bundle(directory: str | os.PathLike[str]) -> Bundle:
    directory = normalize_path(directory)
    description = _read_description(directory / DESCRIPTION_FILE)
    if description.isa_version != isa.VERSION:
        raise SystolixError(
            f"the core in {directory} has instruction set {description.isa_version}, and this "
            f"Systolix compiles for {isa.VERSION}; export it again with `systolix verilog` and "
            "the same options as before, then compile its programs again"
        )
    if description.fingerprint != description.core.fingerprint:
        raise SystolixError(
            f"the parameters in {directory / DESCRIPTION_FILE} are not those that the Verilog was "
            f"generated with; to change them, export it again with another {format_option('core')}"
        )
    check_identifier(f"{directory / DESCRIPTION_FILE}: top", description.top)
    sources = tuple(directory / name for name in description.sources)
    for source in sources:
        if not source.is_file():
            raise SystolixError(f"{source} is missing, though {DESCRIPTION_FILE} lists it")
    return Bundle(folder=directory, core=description.core, top=description.top, sources=sources)


def generate_bundle_files(core: CoreConfig, top: str, *, split: bool = False) -> Files:
    """With `split`, each module has its own file in `rtl/`. Otherwise all are in `TOP.v`."""
    check_identifier("the top module's name", top)
    verilog = None if top in RESERVED_WORDS else get_verilog(core, top)
    if not verilog or top in verilog.modules[0].net_names:
        raise SystolixError(f"the top module cannot be named {top!r}: it is reserved, or a net")
    sources = {f"{top}.v": verilog.text}
    if split:
        sources = {f"rtl/{module.name}.v": format_file([module]) for module in verilog.modules}
    values = {
        "top": top,
        "core": core,
        "parameters": asdict(core),
        "split": split,
        "sources": list(sources),
        "modules": verilog.modules,
        "ports": verilog.ports,
        "interface_comments": INTERFACE_COMMENTS,
        "burst_beats": BURST_BEATS,
        "outstanding_reads": OUTSTANDING_READS,
        "outstanding_writes": OUTSTANDING_WRITES,
        "registers": registers,
        "max_loops": MAX_LOOPS,
        "release": metadata.version("systolix"),
    }
    description = _BundleDescription(
        format="systolix-core",
        version=VERSION,
        isa_version=isa.VERSION,
        top=top,
        sources=list(sources),
        fingerprint=core.fingerprint,
        core=core,
    )
    files = {
        _get_file_name(name, top): render_template(__package__, name, **values)
        for name in _TEMPLATES
    }
    for index, (name, text) in enumerate(sources.items()):
        is_top = index == 0
        files[name] = render_template(__package__, "top.v", verilog=text, is_top=is_top, **values)
    files[DESCRIPTION_FILE] = description.model_dump_json(indent=2) + "\n"
    return {name: text.encode() for name, text in files.items()}


def read_bundle_files(bundle: Bundle) -> Files:
    """Return the current contents of the bundle's files, with the user's edits and sources."""
    for source in bundle.sources:
        if not re.fullmatch(FILE_NAME_PATTERN, os.path.relpath(source, bundle.folder)):
            raise SystolixError(
                f"cannot copy {source}, which is outside {bundle.folder} or has more than letters, "
                "digits and underscores in its name; compile into that directory itself"
            )
    return {os.path.relpath(path, bundle.folder): path.read_bytes() for path in bundle.files}


def _get_file_name(template: str, top: str) -> str:
    return template.replace("top", top, 1)


def _read_top_name(directory: Path) -> str:
    return _read_description(directory / DESCRIPTION_FILE).top


def _read_description(path: Path) -> _BundleDescription:
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise SystolixError(
            f"{path.parent} is not a directory written by `systolix verilog`: "
            f"{path.name}: {error.strerror}"
        ) from None
    except ValueError as error:
        raise SystolixError(f"{path} is not valid JSON: {error}") from None
    if isinstance(fields, dict) and (version := fields.get("version", VERSION)) != VERSION:
        raise SystolixError(f"{path} has version {version!r}, and this Systolix reads {VERSION}")
    try:
        return _BundleDescription.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the file"
        raise SystolixError(
            f"{path} does not describe a core: {location}: {first_error['msg']}"
        ) from None
