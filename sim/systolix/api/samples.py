"""Opens a job's datasets, and selects those for running, error measurement and calibration."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from systolix_model.graph.model import Model
from systolix_model.load import Dataset, Source, open_dataset
from systolix_model.load.inputs.sources import SampleInfo
from systolix_model.load.options import IMAGE_OPTIONS
from systolix_model.support.errors import SystolixError, format_option

from .notes import log_notes


@dataclass(frozen=True, kw_only=True, eq=False)
class Samples:
    """The datasets of the options `input` and `data`.

    Each `*_dataset` property falls back to the other dataset or to a preset's example image, and
    raises `SystolixError` if there is none.
    """

    model: Model
    input: Dataset | None
    data: Dataset | None
    """The calibration data."""
    limit: int | None
    """The maximum number of samples to run or evaluate."""

    def __bool__(self) -> bool:
        return bool(self.input or self.data or self.model.example)

    @cached_property
    def run_dataset(self) -> Dataset:
        if self.data and not (self.input or self.model.example):
            log_notes(
                f"No {format_option('input')} was given, "
                f"so the samples of {format_option('data')} are run."
            )
        return self._apply_limit(self.input or self._example or self.data)

    @cached_property
    def evaluation_dataset(self) -> Dataset:
        return self._apply_limit(self.input or self.data or self._example)

    @property
    def calibration_dataset(self) -> Dataset:
        return self.data or self.run_dataset

    @cached_property
    def _example(self) -> Dataset | None:
        if not self.model.example:
            return None
        example = open_dataset(self.model, None)
        log_notes(*example.notes)
        return example

    def _apply_limit(self, dataset: Dataset | None) -> Dataset:
        if dataset is None:
            raise SystolixError(
                f"{self.model.network.name} needs an input: give {format_option('input')}"
            )
        if self.limit is None:
            return dataset
        if self.limit > dataset.sample_count:
            log_notes(
                f"{format_option('samples')} is {self.limit:,}, "
                f"but the input has only {dataset.sample_count:,}."
            )
        return dataset.take_samples(self.limit)


def open_samples(model: Model, input: Source | None, options: Mapping[str, Any]) -> Samples:
    """Open `input` and the option `data`. The labels apply to `input` if set, else to `data`."""
    sources_by_option = {"input": input, "data": options.get("data")}
    sources = {name: source for name, source in sources_by_option.items() if source is not None}
    if model.fixed and len(sources) > 1:
        raise make_already_calibrated_error()
    if (labels := options.get("labels")) is not None:
        if not sources:
            raise SystolixError(
                f"{format_option('labels')} needs the labelled samples: "
                f"give {format_option('input')}"
            )
        require_classifier(model, "labels")
    if options.keys() & IMAGE_OPTIONS:
        active_sources = list(sources.values()) or (
            [model.example.source()] if model.example else []
        )
        if active_sources and not any(
            SampleInfo.from_source(source).is_image for source in active_sources
        ):
            log_notes("Arrays are never rescaled: the preprocessing applies only to images.")
    datasets = {
        name: open_dataset(model, source, labels=None if index else labels)
        for index, (name, source) in enumerate(sources.items())
    }
    log_notes(*dict.fromkeys(text for dataset in datasets.values() for text in dataset.notes))
    return Samples(
        model=model,
        input=datasets.get("input"),
        data=datasets.get("data"),
        limit=options.get("samples"),
    )


def make_already_calibrated_error() -> SystolixError:
    return SystolixError(
        f"{format_option('data')} contradicts the saved model, which is already calibrated"
    )


def require_classifier(model: Model, keyword: str) -> None:
    if model.network.class_count is None:
        name = model.network.name
        raise SystolixError(
            f"{format_option(keyword)} needs a classifier, but {name!r} outputs no class scores"
        )
