"""The samples that a model runs or calibrates on, read lazily in batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from ... import reference
from ...formats import FloatArray
from ...formats.affine import AffineQuantParams
from ...graph.model import Model
from ...ops.shapes import format_shape
from ...ops.window import Shape
from ...support.errors import SystolixError, format_option
from ..arrays import StoredArray, get_source_paths, to_float_array
from ..options import Source
from .integers import round_to_integers
from .labels import Labels, read_labels
from .preprocessing import has_pixel_values
from .quantized_input import check_sample_range
from .sample_cache import SampleCache
from .sources import LABELS_KEY, ImageFiles, NamedArray, resolve_source

MAX_BATCH_VALUES = 1 << 21


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """A re-iterable source of batches `[batch, *input_shape]`, of which one is in memory at
    a time.
    """

    sample_count: int
    read: Callable[[int, int], FloatArray]
    """Returns the samples with indices from `start` up to, but excluding, `stop`."""
    batch_size: int
    labels: Labels | None = None
    notes: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()

    def __iter__(self) -> Iterator[FloatArray]:
        for start in range(0, self.sample_count, self.batch_size):
            yield self.read(start, min(start + self.batch_size, self.sample_count))

    def to_array(self) -> FloatArray:
        return np.concatenate(list(self))

    def take_samples(self, sample_count: int) -> Dataset:
        if sample_count < 1:
            raise SystolixError(f"at least one sample is needed, not {sample_count}")
        labels = None if self.labels is None else self.labels[:sample_count]
        return replace(self, sample_count=min(sample_count, self.sample_count), labels=labels)

    def append_notes(self, *notes: str) -> Dataset:
        return replace(self, notes=(*self.notes, *notes))


def open_dataset(
    model: Model,
    source: Source | None,
    *,
    labels: Source | None = None,
    batch_size: int | None = None,
) -> Dataset:
    """Open an array, image or directory as input to `model`. `None` opens a preset's example."""
    if source is None:
        if model.example is None:
            raise SystolixError(
                f"{model.network.name} needs an input: give {format_option('input')}"
            )
        dataset = open_dataset(model, model.example.source(), labels=labels, batch_size=batch_size)
        return dataset.append_notes(model.example.note)
    resolved_source = resolve_source(source)
    image_paths = resolved_source.paths if isinstance(resolved_source, ImageFiles) else None
    dataset = (
        _open_samples(model, resolved_source)
        if model.stem is None
        else _open_subnetwork_samples(model, model.stem, resolved_source)
    )
    if labels is not None:
        dataset = replace(dataset, labels=read_labels(labels, dataset.sample_count, image_paths))
    elif stored := StoredArray.from_text(source):
        dataset = _attach_stored_labels(dataset, stored, model.network.class_count)
    files = (*(image_paths or get_source_paths(source)), *get_source_paths(labels))
    return replace(dataset, batch_size=batch_size or dataset.batch_size, files=files)


def _open_samples(model: Model, resolved_source: NamedArray | ImageFiles) -> Dataset:
    dataset, input_range = _open_float_samples(model, resolved_source), model.input_range
    if input_range is None:
        return dataset
    return replace(
        dataset, read=lambda start, stop: round_to_integers(dataset.read(start, stop), input_range)
    )


def _open_float_samples(model: Model, resolved_source: NamedArray | ImageFiles) -> Dataset:
    if isinstance(resolved_source, ImageFiles):
        return _open_images(model, resolved_source.paths).append_notes(*resolved_source.notes)
    dataset = _open_array(resolved_source, model.network.sole_input.shape)
    if model.input_quant_params:
        return _adapt_to_quantized_input(dataset, resolved_source, model.input_quant_params)
    if model.preprocessing and has_pixel_values(dataset.read(0, 1)[0], model.preprocessing):
        return dataset.append_notes(
            f"The values of {resolved_source.name} look like pixels, "
            "but arrays are used as they are: "
            "only image files are preprocessed."
        )
    return dataset


def _adapt_to_quantized_input(
    dataset: Dataset, resolved_source: NamedArray, quantization: AffineQuantParams
) -> Dataset:
    """An array of the input's integer type is already quantized. Others must fit its range."""
    if resolved_source.values.dtype.name != quantization.dtype:
        return replace(
            dataset,
            read=lambda *bounds: check_sample_range(
                dataset.read(*bounds), quantization, resolved_source.name
            ),
        )
    return replace(
        dataset, read=lambda *bounds: quantization.dequantize_values(dataset.read(*bounds))
    ).append_notes(
        f"The {quantization.dtype} values of {resolved_source.name} "
        "are taken as the model's quantized input."
    )


def _open_subnetwork_samples(
    model: Model, stem: Model, resolved_source: NamedArray | ImageFiles
) -> Dataset:
    """Read the input of a range of layers: directly if the shape fits, or else through `stem`."""
    subnetwork = model.network
    if isinstance(resolved_source, NamedArray) and _match_batch_shape(
        resolved_source.values.shape, subnetwork.sole_input.shape
    ):
        dataset = _open_array(resolved_source, subnetwork.sole_input.shape)
        if subnetwork.sole_input.shape != stem.network.sole_input.shape:
            return dataset
        return dataset.append_notes(
            f"The input is taken as {subnetwork.sole_input.name}, not as the whole model's input."
        )
    full_dataset = _open_samples(replace(stem, preprocessing=model.preprocessing), resolved_source)
    return replace(
        full_dataset,
        read=lambda start, stop: reference.run(stem.network, full_dataset.read(start, stop))[
            subnetwork.sole_input.name
        ],
        batch_size=_choose_batch_size(max(stem.network.shapes.values(), key=prod)),
    ).append_notes(
        f"The layers up to {subnetwork.sole_input.name} run in float, to make the input."
    )


def _attach_stored_labels(
    dataset: Dataset, stored: StoredArray, class_count: int | None
) -> Dataset:
    """Attach the labels stored in the samples' file. Unusable ones give a note, not an error."""
    if class_count is None or LABELS_KEY not in stored.list_keys():
        return dataset
    try:
        labels = read_labels(stored.replace_key(LABELS_KEY), dataset.sample_count)
        if labels.max() >= class_count:
            raise SystolixError(
                f"they reach {labels.max()}, and the model has {class_count} classes"
            )
    except SystolixError as error:
        return dataset.append_notes(f"The labels in {stored.path} are not used: {error}.")
    return replace(dataset, labels=labels)


def _choose_batch_size(shape: Shape) -> int:
    return max(1, MAX_BATCH_VALUES // prod(shape))


def _open_images(model: Model, files: list[Path]) -> Dataset:
    from .images import ImageReader

    reader = ImageReader.from_model(model)
    cache = SampleCache(lambda index: reader.read_image(files[index]), reader.shape)
    return Dataset(
        sample_count=len(files),
        read=lambda start, stop: cache.read_batch(start, min(stop, len(files))),
        batch_size=_choose_batch_size(reader.shape),
    )


def _open_array(resolved_source: NamedArray, shape: Shape) -> Dataset:
    array, description = resolved_source.values, resolved_source.name
    if array.size == 0:
        raise SystolixError(f"{description} holds no samples")
    batch_shape = _match_batch_shape(array.shape, shape)
    if batch_shape is None:
        raise SystolixError(
            f"{description} has shape {format_shape(array.shape)}, but the model takes "
            f"Nx{format_shape(shape)}{_format_layout_hint(array.shape, shape)}"
        )
    samples = array.reshape(batch_shape)
    return Dataset(
        sample_count=len(samples),
        read=lambda start, stop: to_float_array(samples[start:stop], description),
        batch_size=_choose_batch_size(shape),
    )


def _match_batch_shape(array_shape: Shape, sample_shape: Shape) -> Shape | None:
    """Return `array_shape` as `[batch, *sample_shape]`, or `None` if it does not fit.

    The array may omit the batch axis of a single sample, and the axis of a single channel.
    """
    accepted_shapes = [sample_shape]
    if len(sample_shape) > 1 and 1 in (sample_shape[0], sample_shape[-1]):
        accepted_shapes.append(sample_shape[1:] if sample_shape[0] == 1 else sample_shape[:-1])
    for accepted_shape in accepted_shapes:
        if array_shape and array_shape[1:] == accepted_shape:
            return (array_shape[0], *sample_shape)
        if array_shape == accepted_shape:
            return (1, *sample_shape)
    return None


def _format_layout_hint(array_shape: Shape, sample_shape: Shape) -> str:
    trailing_shape = array_shape[-len(sample_shape) :]
    if len(sample_shape) > 1 and trailing_shape == (*sample_shape[1:], sample_shape[0]):
        return "; its layout is channels last, so transpose it to channels first"
    if len(sample_shape) > 1 and trailing_shape == (sample_shape[-1], *sample_shape[:-1]):
        return "; its layout is channels first, so transpose it to channels last"
    return ""
