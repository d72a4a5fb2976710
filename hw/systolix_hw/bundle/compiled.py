"""Writes the output of `systolix compile`: program images, a manifest, C sources and a testbench.

They go beside a bundle, which is the core's Verilog and driver.
"""

import json
from dataclasses import dataclass, replace
from importlib import metadata
from math import prod
from pathlib import Path

import numpy as np

from systolix_model import golden
from systolix_model.formats import FloatArray
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.graph.preprocessing import Preprocessing
from systolix_model.support.directory_lock import lock_directory
from systolix_model.support.errors import SystolixError, format_option
from systolix_model.support.file_guard import protect_inputs
from systolix_model.support.output_directory import (
    Files,
    Group,
    list_generated_files,
    write_files,
)
from systolix_model.support.paths import normalize_path
from systolix_model.support.templates import render_template
from systolix_model.support.text import (
    check_identifier,
    escape_unprintable,
    to_identifier,
    to_string_literal,
)

from ..compiler.listing import format_listing
from ..compiler.partition import HostLayer
from ..spec.config import CoreConfig
from ..verilog.source import DEFAULT_TOP
from .builtin_host_ops import BuiltinHostOps
from .core import DESCRIPTION_FILE, Bundle, generate_bundle_files, read_bundle, read_bundle_files
from .deployment import Deployment, build_deployment
from .hex_text import format_c_initializer, format_hex_images
from .manifest import build_manifest
from .testbench import generate_testbench_files

_IMAGE_FILE = "image.bin"
MAX_C_ARRAY_BYTES = 1 << 20
"""Larger images are linked with `.incbin`, since a C array takes six characters per byte."""


@dataclass(frozen=True, kw_only=True)
class Compiled:
    folder: Path
    bundle: Bundle
    deployment: Deployment
    files: tuple[Path, ...]
    """The programs' files. Those of the core are in `bundle.files`."""

    @property
    def programs(self) -> int:
        """How many times the host must start the core for one batch."""
        return len(self.deployment.programs)

    @property
    def testbench(self) -> Path:
        return self.folder / f"{self.bundle.top}_tb.v"


def write_compiled(
    fixed: FixedNetwork,
    core: CoreConfig | Bundle,
    directory: Path | str,
    samples: FloatArray | None = None,
    *,
    batch: int = 1,
    bandwidth: float | None = None,
    top: str | None = None,
    name: str | None = None,
    preprocessing: Preprocessing | None = None,
    listing: bool = False,
    force: bool = False,
) -> Compiled:
    """Compile `fixed` into `directory`, beside a bundle of `core`. A matching bundle is kept.

    If `core` is a bundle, it is copied with its edits. The testbench runs the first `batch` of
    `samples`, or else seeded random samples. `name` is the prefix of the C symbols. `preprocessing`
    is recorded in the manifest for the host. `listing` adds the disassembly, `program.lst`.
    """
    directory = normalize_path(directory)
    config = core.core if isinstance(core, Bundle) else core
    deployment = build_deployment(fixed, config, batch, bandwidth)
    tensors = golden.run(fixed, _select_test_samples(fixed, samples, batch))
    with lock_directory(directory):  # The bundle that is kept must not change before the write.
        if not force:
            _check_soc_image(directory, deployment.images)
        top, core_files = prepare_bundle(directory, core, top, force=force)
        files = generate_program_files(
            fixed, deployment, top, name=name, preprocessing=preprocessing
        )
        files |= generate_testbench_files(deployment, tensors, top)
        images = {
            placed_program.offset: placed_program.program.image
            for placed_program in deployment.programs
        }
        files["image.hex"] = format_hex_images(images, config.bus_bytes)
        if listing:
            programs = [placed_program.program for placed_program in deployment.programs]
            files["program.lst"] = format_listing(programs).encode()

        groups: dict[Group, Files] = {"core": core_files} if core_files else {}
        write_files(directory, groups | {"program": files}, force=force)
        bundle = read_bundle(directory)
    return Compiled(
        folder=directory,
        bundle=bundle,
        deployment=deployment,
        files=tuple(directory / file for file in files),
    )


def _check_soc_image(directory: Path, images: bytes) -> None:
    """Raise if `directory` has SoC firmware that was built for programs other than `images`."""
    path = directory / _IMAGE_FILE
    if list_generated_files(directory, "built") and path.is_file() and path.read_bytes() != images:
        raise SystolixError(
            f"{directory} holds a SoC whose firmware needs the existing {_IMAGE_FILE}; choose "
            f"another directory, or replace it with {format_option('force', True)} and run "
            "`systolix soc` again"
        )


def generate_program_files(
    fixed: FixedNetwork,
    deployment: Deployment,
    top: str,
    *,
    name: str | None,
    preprocessing: Preprocessing | None,
) -> dict[str, bytes]:
    """Return the files that a host needs to run the model: manifest, images and C sources."""
    name = to_identifier(fixed.network.name) if name is None else name
    check_identifier("the program's name", name)
    if name.lower() == "systolix":
        raise SystolixError("the program cannot be named 'systolix', which is the driver's prefix")
    # The first layer applies mean and std.
    if preprocessing and fixed.network.sole_input.name in fixed.channel_params:
        preprocessing = replace(preprocessing, mean=(0.0,), std=(1 / 255,))
    description = build_manifest(deployment, name=name, top=top, preprocessing=preprocessing)
    return {
        "manifest.json": json.dumps(description, indent=2).encode() + b"\n",
        _IMAGE_FILE: deployment.images,
        **_generate_c_files(deployment, BuiltinHostOps(fixed, deployment), name),
    }


def prepare_bundle(
    directory: Path, core: CoreConfig | Bundle, top: str | None, *, force: bool
) -> tuple[str, Files]:
    """Return the top module's name and the bundle files to write: none if they already exist."""
    if isinstance(core, Bundle):
        if top not in (None, core.top):
            raise SystolixError(
                f"{format_option('top')} contradicts the core in {core.folder}, {core.top!r}"
            )
        existing = _find_reusable_bundle(directory, core.core, core.top, force=force)
        return core.top, {} if existing and directory.samefile(core.folder) else read_bundle_files(
            core
        )
    if existing := _find_reusable_bundle(directory, core, top, force=force):
        protect_inputs((*existing.files, *existing.sources))
        return existing.top, {}
    top = DEFAULT_TOP if top is None else top
    return top, generate_bundle_files(core, top)


def _find_reusable_bundle(
    directory: Path, core: CoreConfig, top: str | None, *, force: bool
) -> Bundle | None:
    """Return the bundle in `directory` if it matches `core` and `top`.

    `force` replaces only a mismatched bundle, since a matching one may have edited Verilog.
    """
    if not (directory / DESCRIPTION_FILE).exists():
        return None
    try:
        existing = read_bundle(directory)
        if existing.core != core or top not in (None, existing.top):
            raise SystolixError(
                f"{directory} holds another core; "
                f"compile for that one with {format_option('rtl')}, choose "
                f"another directory, or replace it with {format_option('force', True)}"
            )
    except SystolixError:
        if force:
            return None
        raise
    return existing


def _select_test_samples(fixed: FixedNetwork, samples: FloatArray | None, batch: int) -> FloatArray:
    if samples is None:
        return make_random_samples(fixed, batch)
    if not len(samples):
        raise SystolixError("the testbench needs at least one sample")
    return samples[np.arange(batch) % len(samples)]


def make_random_samples(fixed: FixedNetwork, count: int) -> FloatArray:
    """Return `count` seeded random samples, uniform over the range of the input format."""
    network = fixed.network
    input_format = fixed.formats.get(network.sole_input.name)
    low, high = (input_format.min_value, input_format.max_value) if input_format else (-1, 1)
    noise = np.random.default_rng(0).uniform(low, high, (count, *network.sole_input.shape))
    if input_format and network.sole_input.name in fixed.channel_params:
        return fixed.types.dequantize_tensor(network.sole_input.name, input_format.encode(noise))
    return noise


def _generate_c_files(deployment: Deployment, builtin_ops: BuiltinHostOps, name: str) -> Files:
    values = {
        "name": name,
        "deployment": deployment,
        "builtin_ops": builtin_ops,
        "has_multiple_programs": len(deployment.programs) > 1,
        "release": metadata.version("systolix"),
        "literal": to_string_literal,
        "prod": prod,
        "describe_host_layer": describe_host_layer,
    }
    is_small = len(deployment.images) <= MAX_C_ARRAY_BYTES
    images = format_c_initializer(deployment.images) if is_small else None
    return {
        "program.h": render_template(__package__, "program.h", **values).encode(),
        "program.c": render_template(__package__, "program.c", images=images, **values).encode(),
    }


def describe_host_layer(layer: HostLayer) -> str:
    return escape_unprintable(f"{layer.name} ({layer.operation})")
