"""The core's Verilog from the cache. Amaranth is imported only if it has to be generated."""

import hashlib
import json
from dataclasses import asdict
from functools import cache
from importlib import metadata
from pathlib import Path

import systolix_model
from systolix_model.support.cache import compute_cache_key, ensure_cache_entry
from systolix_model.support.garbage_collection import pause_garbage_collection
from systolix_model.support.progress import Progress, ignore_progress

from ..spec.config import CoreConfig
from .source import DEFAULT_TOP, ModuleSource, Port, Verilog

_FILE_NAME = "verilog.json"


def get_verilog(
    core: CoreConfig, top: str = DEFAULT_TOP, progress: Progress = ignore_progress
) -> Verilog:
    @pause_garbage_collection()
    def write_entry(directory: Path) -> None:
        from .emit import generate_core

        progress("Generating the Verilog", 0, None)
        (directory / _FILE_NAME).write_text(json.dumps(asdict(generate_core(core, top))))

    key = compute_cache_key(_get_generator_digest(), core, top)
    directory = ensure_cache_entry("verilog", key, write_entry)
    fields = json.loads((directory / _FILE_NAME).read_bytes())
    return Verilog(
        modules=[ModuleSource(**module) for module in fields["modules"]],
        ports=[Port(**port) for port in fields["ports"]],
    )


def compute_generator_digest() -> str:
    """A hash that changes whenever the generated Verilog might."""
    # Every module counts, so that none which the RTL comes to import can be forgotten.
    packages = (Path(__file__).parents[1], Path(systolix_model.__file__).parent)
    hasher = hashlib.sha256(metadata.version("amaranth").encode())
    for package in packages:
        for source in sorted(package.rglob("*.py")):
            hasher.update(source.read_bytes())
    return hasher.hexdigest()


# A process keeps the generator that it first imported, even if the sources are then edited.
_get_generator_digest = cache(compute_generator_digest)
