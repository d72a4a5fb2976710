"""`prepare` and `Job`: the first step of every API function that takes a model.

`prepare` loads the model, opens its samples and resolves the options. The `Job` then quantizes and
validates the model on demand. A format is a tensor's fixed-point type, and the golden model is the
bit-exact Python model of the core.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from systolix_hw.sizing.model_widths import select_default_core
from systolix_hw.spec.config import CoreConfig
from systolix_model.analysis import Score
from systolix_model.formats import FloatArray
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.graph.ir_text import FixedNetworkIr, NetworkIr
from systolix_model.graph.model import Model, QuantizedModel, compute_fingerprints
from systolix_model.graph.network import Network
from systolix_model.load import Dataset, ModelOptions, Source, load_model
from systolix_model.quantizer import quantize
from systolix_model.quantizer.data_free import needs_data, quantize_without_data
from systolix_model.quantizer.hidden_saturation import run_with_saturation_check
from systolix_model.quantizer.saturation import check_input_batches
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError, format_option
from systolix_model.support.file_guard import protect_inputs
from systolix_model.support.ir_trace import trace_ir
from systolix_model.support.progress import Progress, ignore_progress
from systolix_model.validation import Validation, require_output_accuracy, validate_model

from .cores import CoreSelection, load_core_selection
from .notes import log_notes
from .options import FormatOptions, LoadOptions, Options, get_set_options
from .recipes import adapt_to_pins, make_recipe
from .samples import Samples, open_samples


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Job:
    """A model with its samples and options, from `prepare`. It quantizes lazily, and only once."""

    model: Model
    recipe: Recipe
    samples: Samples
    core_selection: CoreSelection
    progress: Progress

    @cached_property
    def needs_calibration(self) -> bool:
        """Whether any format depends on calibration data."""
        return not self.model.fixed and needs_data(self.model.network, self.recipe)

    @cached_property
    def fixed(self) -> FixedNetwork:
        fixed = self.model.fixed or quantize(
            self.model.network,
            self.samples.calibration_dataset if self.needs_calibration else None,
            self.recipe,
            adjust=self.samples.data is not None,
            black_level=self.model.black_level,
            progress=self.progress,
        )
        trace_ir("quantize", FixedNetworkIr(fixed))
        return fixed

    @cached_property
    def quantized(self) -> QuantizedModel:
        """The model as it would be saved, with the fingerprints of its calibration samples."""
        if isinstance(self.model, QuantizedModel):
            return self.model
        calibrated_on = compute_fingerprints(
            self.samples.calibration_dataset if self.needs_calibration else ()
        )
        return self.model.to_quantized(self.fixed, self.recipe, calibrated_on)

    @cached_property
    def validation(self) -> Validation:
        """The quantization error on the calibration data or, without it, on the input."""
        samples = self.samples.calibration_dataset if self.samples else None
        is_saved = self.model.fixed is not None
        return validate_model(self.quantized, samples, is_saved=is_saved, progress=self.progress)

    @property
    def score(self) -> Score | None:
        return self.validation.score

    @cached_property
    def core(self) -> CoreConfig:
        return self.core_selection.config or select_default_core(self.fixed)

    @cached_property
    def data_free_network(self) -> FixedNetwork:
        """A network with the shapes and bit widths of `fixed`, quantized without data for
        estimates.

        If the job has no samples, its structure is that of the calibrated model, as deployed.
        """
        is_equalized = self.samples.data is not None or self.samples.input is None
        fixed = self.model.fixed or quantize_without_data(
            self.model.network, self.recipe, equalized=is_equalized
        )
        trace_ir("quantize_without_data", FixedNetworkIr(fixed))
        return fixed

    @cached_property
    def data_free_core(self) -> CoreConfig:
        return self.core_selection.config or select_default_core(self.data_free_network)

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that the job reads."""
        sources = (self.model, self.samples.input, self.samples.data, self.core_selection)
        return tuple(file for source in sources if source for file in source.files)

    def check_batches(
        self, samples: Dataset, *, allow_loss: bool, check_hidden: bool = True
    ) -> Iterator[FloatArray]:
        """Yield the batches, checking each sample for saturation and underflow of calibrated
        formats.

        A failure raises `SystolixError`, or logs a note if `allow_loss` is set. `check_hidden` also
        checks the tensors after the input, which requires running the golden model.
        """
        if check_hidden:
            return (batch for batch, _ in self._run_checked(samples, allow_loss=allow_loss))
        return check_input_batches(self.fixed, self.recipe, samples, allow_loss=allow_loss)

    def compute_outputs(self, samples: Dataset, *, allow_loss: bool) -> dict[str, FloatArray]:
        """Return the golden model's outputs by name, with the checks of `check_batches`."""
        outputs: dict[str, FloatArray] = {}
        results, done_count = self._run_checked(samples, allow_loss=allow_loss), 0
        self.progress("Running the golden model", done_count, samples.sample_count)
        for batch, batch_outputs in results:
            for name, values in batch_outputs.items():
                if name not in outputs:
                    outputs[name] = np.empty(
                        (samples.sample_count, *values.shape[1:]), values.dtype
                    )
                outputs[name][done_count : done_count + len(batch)] = values
            done_count += len(batch)
            self.progress("Running the golden model", done_count, samples.sample_count)
        return outputs

    def _run_checked(
        self, samples: Dataset, *, allow_loss: bool
    ) -> Iterator[tuple[FloatArray, dict[str, FloatArray]]]:
        batches = check_input_batches(self.fixed, self.recipe, samples, allow_loss=allow_loss)
        return run_with_saturation_check(self.fixed, self.recipe, batches, allow_loss=allow_loss)

    def require_calibration(self) -> None:
        """Raise `SystolixError` if calibration is needed and `data` is missing or all zeros.

        Ranges taken from the input are not representative enough to deploy.
        """
        if self.needs_calibration and self.samples.data is None:
            raise SystolixError(
                f"deployment requires calibrated formats: give representative samples as "
                f"{format_option('data')} (not {format_option('input')}), or pin them with "
                f"{format_option('input_format')} and {format_option('output_format')}"
            )
        if self.needs_calibration and not any(
            batch.any() for batch in self.samples.calibration_dataset
        ):
            raise SystolixError(
                f"{format_option('data')} contains only zeros; give representative samples"
            )

    def require_deployable(self, min_sqnr: float | None) -> None:
        """Raise an error if the formats are uncalibrated or the SQNR is below `min_sqnr` dB."""
        self.require_calibration()
        self.validation.require_sqnr(min_sqnr)

    def require_usable_output(self) -> None:
        """Raise `AccuracyError` if formats that this job calibrates make the output inaccurate."""
        if self.needs_calibration:
            require_output_accuracy(self.quantized, self.samples.run_dataset, self.samples.data)


ModelSource = Job | Model | Network | Source


def prepare(model: ModelSource, input: Source | None = None, **options: Unpack[Options]) -> Job:
    """Load a model and open its samples. Every function accepts the result as `model`."""
    set_options = get_set_options(options, Options)
    for name, value in {"model": model, "input": input, **set_options}.items():
        # Probably an unset shell variable. As a path, it would be the working directory.
        if isinstance(value, str) and not value:
            raise SystolixError(f"{name} is an empty string")
    if isinstance(model, Job):
        if set_options or input is not None:
            raise SystolixError(
                "a prepared job already has its input and options; pass them to prepare()"
            )
        protect_inputs(model.files)
        return model

    require_positive_counts(samples=set_options.get("samples", 1))
    selection = load_core_selection(set_options.get("core"), set_options.get("rtl"))
    progress = set_options.get("progress", ignore_progress)
    progress("Loading the model", 0, None)
    sample_source = set_options.get("data") if input is None else input
    loaded_model = load_model(
        model, ModelOptions(**_filter_options(set_options, LoadOptions)), sample_source
    )
    loaded_model = adapt_to_pins(loaded_model, set_options)
    trace_ir("load_model", NetworkIr(loaded_model.network))
    log_notes(*loaded_model.notes)
    job = Job(
        model=loaded_model,
        recipe=make_recipe(
            loaded_model, selection.config, _filter_options(set_options, FormatOptions)
        ),
        samples=open_samples(loaded_model, input, set_options),
        core_selection=selection,
        progress=progress,
    )
    protect_inputs((*job.files, input, set_options.get("data")))
    return job


def require_positive_counts(**counts: int | None) -> None:
    for keyword, count in counts.items():
        if count is not None and count < 1:
            raise SystolixError(f"{format_option(keyword)} must be 1 or more, not {count}")


def _filter_options(options: Mapping[str, Any], group: type) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in group.__annotations__}
