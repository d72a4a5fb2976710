"""Resolves an input argument to an array or to a sorted list of image files."""

import os
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...formats import Array
from ...ops.window import Shape
from ...support.errors import SystolixError, format_names
from ...support.file_guard import CHECKSUM_MANIFEST_NAME
from ...support.paths import normalize_path
from ..arrays import StoredArray, to_array
from ..options import Source

LABELS_KEY = "labels"
IMAGE_SUFFIXES = frozenset(
    {
        ".avif",
        ".bmp",
        ".gif",
        ".jfif",
        ".jpeg",
        ".jpg",
        ".pgm",
        ".png",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    }
)


@dataclass(frozen=True, eq=False)
class NamedArray:
    values: Array
    name: str
    """The array's name in messages."""


@dataclass(frozen=True)
class ImageFiles:
    paths: list[Path]
    notes: tuple[str, ...] = ()


def resolve_source(source: Source) -> NamedArray | ImageFiles:
    if stored := StoredArray.from_text(source):
        if stored.key is None and len(sample_keys := set(stored.list_keys()) - {LABELS_KEY}) == 1:
            stored = stored.replace_key(sample_keys.pop())
        return NamedArray(stored.read_array(), str(stored))
    if not isinstance(source, str | os.PathLike):
        first = source[0] if isinstance(source, list | tuple) and source else source
        # numpy would read a Pillow image as raw pixels, with no preprocessing.
        if isinstance(first, str | os.PathLike) or hasattr(first, "getpixel"):
            raise SystolixError("give images as one file or directory, or as a preprocessed array")
        return NamedArray(to_array(source, "the input"), "the input")
    path = normalize_path(source)
    if not path.exists():
        raise SystolixError(f"no such file or directory: {path}")
    return _find_images(path) if path.is_dir() else ImageFiles([path])


def _find_images(directory: Path) -> ImageFiles:
    files = sorted(_list_visible_files(directory), key=_get_natural_sort_key)
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    other_names = [file.name for file in files if file.suffix.lower() not in IMAGE_SUFFIXES]
    if not images:
        detail = f", only {format_names(other_names)}" if other_names else ""
        raise SystolixError(f"the directory {directory} holds no images{detail}")
    notes = (
        (f"Not read as images, in {directory}: {format_names(other_names)}.",)
        if other_names
        else ()
    )
    return ImageFiles(images, notes)


def _get_natural_sort_key(file: Path) -> tuple[list[list[str | int]], Path]:
    """A sort key that compares runs of digits as numbers: 2.png comes before 10.png."""
    names = (re.split(r"([0-9]+)", unicodedata.normalize("NFC", name)) for name in file.parts)
    return [
        [int(run) if index % 2 else run for index, run in enumerate(runs)] for runs in names
    ], file


def _list_visible_files(root: Path) -> list[Path]:
    """List non-hidden files recursively. Links are followed, but each directory is read once.

    Figures that Systolix wrote are omitted, so that they are not read as samples.
    """
    files: list[Path] = []
    visited = set()
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        if (resolved := Path(directory).resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        paths = {Path(directory, name) for name in names if not name.startswith(".")}
        if CHECKSUM_MANIFEST_NAME in names:
            from ...support.output_directory import list_generated_files  # Imports pydantic.

            paths -= list_generated_files(Path(directory), "figures", "sweep")
        files += paths
    return files


@dataclass(frozen=True)
class SampleInfo:
    """The data's shape, for a model that does not fix its input shape."""

    source: NamedArray | ImageFiles

    @classmethod
    def from_source(cls, source: Source) -> SampleInfo:
        return cls(resolve_source(source))

    @property
    def is_image(self) -> bool:
        return isinstance(self.source, ImageFiles)

    @cached_property
    def shape(self) -> Shape:
        """An array's whole shape, or the first image's channels, height and width."""
        if isinstance(self.source, NamedArray):
            return self.source.values.shape
        from .image_decoding import read_image_shape

        return read_image_shape(self.source.paths[0])
