"""Word length exploration: a sweep over uniform widths, and a greedy mixed-precision search."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from ..formats import MAX_BITS, MIN_BITS, Rounding
from ..graph.batches import Batches
from ..graph.model import Model
from ..graph.network import Network
from ..quantizer import Quantizer
from ..quantizer.tensor_formats import TensorFormats
from ..recipe import Recipe
from ..support.errors import SystolixError
from ..support.progress import Progress, ignore_progress
from .output_kinds import has_classes
from .results import SampleKind, Search, SweepPoint, Target
from .scoring import Scorer

_SAMPLE_DEVIATION_DB = 8.0
"""The standard deviation of one sample's SQNR, for an output of a few values."""


def sweep_widths(
    model: Model,
    calibration: Batches | None,
    data: Batches,
    recipe: Recipe,
    *,
    bits: Iterable[int] = range(4, MAX_BITS + 1),
    roundings: Iterable[Rounding] | None = None,
    adjust: bool = False,
    labels: ArrayLike | None = None,
    progress: Progress | None = None,
) -> tuple[SweepPoint, ...]:
    """Score each width in `bits` with each rounding mode. All other settings of `recipe` apply."""
    progress = progress or ignore_progress
    pairs = itertools.product(bits, roundings or [recipe.rounding])
    recipes = [replace(recipe, bits=width, rounding=rounding) for width, rounding in pairs]
    quantizer = _make_quantizer(model, calibration, recipe, adjust, progress)
    scorer = Scorer(model, data, labels)
    points = []
    for swept_recipe in recipes:
        score = scorer.compute_score(quantizer.quantize_network(swept_recipe))
        points.append(
            SweepPoint(bits=swept_recipe.bits, rounding=swept_recipe.rounding, score=score)
        )
        progress("sweeping", len(points), len(recipes))
    return tuple(points)


def search_widths(
    model: Model,
    calibration: Batches | None,
    data: Batches,
    recipe: Recipe,
    target: Target,
    *,
    adjust: bool = False,
    labels: ArrayLike | None = None,
    source_indices: Sequence[int] | None = None,
    validation: Batches | None = None,
    validation_labels: ArrayLike | None = None,
    progress: Progress | None = None,
) -> Search:
    """Find the narrowest uniform width that meets `target` on `data`, then reduce single widths.

    The weights of each layer and each tensor are visited in turn, the largest first, and each loses
    one bit per round while the target is met. Pinned formats do not change. The search is greedy,
    so the result is not an optimum.

    It overfits `data`. So its last steps are undone until `validation` meets the target too, by a
    margin for the sampling error, and the score on `validation` is the result. If `calibration` is
    a subset of the user's data, `source_indices` gives the original indices, for warnings.
    """
    _validate_target(target, model.network)
    progress = progress or ignore_progress
    quantizer = _make_quantizer(model, calibration, recipe, adjust, progress, source_indices)
    validator = None if validation is None else Scorer(model, validation, validation_labels)
    trials = _TrialRunner(quantizer, Scorer(model, data, labels), validator, target, progress)
    best = trials.run_trial(recipe)
    while not (is_confirmed := trials.is_confirmed(best)) and best.recipe.bits < MAX_BITS:
        best = trials.run_trial(replace(recipe, bits=best.recipe.bits + 1))
    if is_confirmed:
        while MIN_BITS < (bits := best.recipe.bits) <= recipe.bits:
            narrower = trials.run_if_met(replace(recipe, bits=bits - 1))
            if not (narrower and trials.is_confirmed(narrower)):
                break
            best = narrower
        trials.refit = False  # Refitting would dominate the time of the many trials that follow.
        best = _bisect_steps(trials, best, _reduce_widths(trials, model.network, best.recipe))
    return replace(trials.score_on_validation(best), trials=trials.count)


def _make_quantizer(
    model: Model,
    calibration: Batches | None,
    recipe: Recipe,
    adjust: bool,
    progress: Progress,
    source_indices: Sequence[int] | None = None,
) -> Quantizer:
    return Quantizer(
        model.network,
        calibration,
        recipe,
        adjust=adjust and not recipe.plain,
        black_level=model.black_level,
        source_indices=source_indices,
        progress=progress,
    )


def _reduce_widths(trials: _TrialRunner, network: Network, recipe: Recipe) -> list[Recipe]:
    """Return the recipe after each step that kept the target on the searched samples."""
    steps, variables = [recipe], _list_width_variables(network, recipe)
    while variables:
        reduced_variables = []
        for variable in variables:
            if variable.bits > MIN_BITS and trials.run_if_met(
                step := variable.reduce_width(steps[-1])
            ):
                steps.append(step)
                reduced_variables.append(replace(variable, bits=variable.bits - 1))
        variables = reduced_variables
    return steps[1:]


def _bisect_steps(trials: _TrialRunner, start: Search, steps: list[Recipe]) -> Search:
    """Return the last step if it is confirmed, or else bisect for one that is, or `start`."""
    best, low, high, index = start, -1, len(steps), len(steps) - 1
    while low < index:
        if trials.is_confirmed(trial := trials.run_trial(steps[index])):
            best, low = trial, index
        else:
            high = index
        index = (low + high) // 2
    return best


def _add_margin(target: Target, sample_count: int) -> Target:
    """Raise `target` by the sampling error of a score on `sample_count` samples."""
    sqnr_db, agreement = target.sqnr_db, target.agreement
    if sqnr_db is not None:
        sqnr_db += _SAMPLE_DEVIATION_DB / math.sqrt(sample_count)
    if agreement is not None:
        agreement = min(agreement + math.sqrt(agreement * (1 - agreement) / sample_count), 1)
    return Target(sqnr_db=sqnr_db, agreement=agreement)


def _validate_target(target: Target, network: Network) -> None:
    if target.sqnr_db is None and target.agreement is None:
        raise SystolixError("a search needs a target: an SQNR, an agreement, or both")
    if target.agreement is None:
        return
    if not 0 <= target.agreement <= 1:
        raise SystolixError(f"an agreement is a fraction from 0 to 1, not {target.agreement}")
    if not has_classes(network):
        raise SystolixError(f"{network.name} gives no vector of classes to agree on")


class _TrialRunner:
    """Quantizes and scores one recipe per trial, and counts the trials."""

    def __init__(
        self,
        quantizer: Quantizer,
        scorer: Scorer,
        validator: Scorer | None,
        target: Target,
        progress: Progress,
    ) -> None:
        self._quantizer, self._scorer, self._validator = quantizer, scorer, validator
        self._target, self._progress = target, progress
        self.count, self.refit = 0, True

    def run_trial(self, recipe: Recipe) -> Search:
        fixed = self._quantizer.quantize_network(recipe, refit=self.refit)
        score = self._scorer.compute_score(fixed)
        self.count += 1
        self._progress("searching", self.count, None)
        met = self._target.is_met_by(score)
        return Search(
            target=self._target, met=met, recipe=recipe, fixed=fixed, score=score, trials=self.count
        )

    def run_if_met(self, recipe: Recipe) -> Search | None:
        try:
            return self.run_trial(recipe) or None
        except SystolixError:  # Too narrow to quantize, as beside a pinned residual.
            return None

    def score_on_validation(self, trial: Search) -> Search:
        """Return a trial that met the target with its score on the validation samples."""
        if not (trial and self._validator):
            return trial
        score = self._validator.compute_score(trial.fixed)
        return replace(
            trial, score=score, met=self._target.is_met_by(score), sample_kind=SampleKind.HELD_OUT
        )

    def is_confirmed(self, trial: Search) -> bool:
        """Return whether `trial` meets the target, and on the validation samples by a margin."""
        if not (trial and self._validator):
            return trial.met
        score = self.score_on_validation(trial).score
        return _add_margin(self._target, score.samples).is_met_by(score)


@dataclass(frozen=True, kw_only=True)
class _WidthVariable:
    """The width of one layer's weights or output or, with no layer, of the network's input."""

    layer: str | None
    is_weights: bool = False
    bits: int
    value_count: int

    def reduce_width(self, recipe: Recipe) -> Recipe:
        bits = self.bits - 1
        if self.layer is None:
            return replace(recipe, input_bits=bits)
        layer_recipe = recipe.get_layer_recipe(self.layer)
        layer_recipe = (
            replace(layer_recipe, weight_bits=bits)
            if self.is_weights
            else replace(layer_recipe, output_bits=bits)
        )
        return replace(recipe, layers={**recipe.layers, self.layer: layer_recipe})


def _list_width_variables(network: Network, recipe: Recipe) -> list[_WidthVariable]:
    tensors = TensorFormats(network, recipe)
    variables = []
    for name, shape in network.shapes.items():
        if tensors.is_searchable(name):
            producer = None if name in network.input_names else name
            variables.append(
                _WidthVariable(
                    layer=producer, bits=tensors.get_width(name), value_count=math.prod(shape)
                )
            )
    for layer in network.linear_layers:
        if recipe.get_pinned_weight_format(layer.name) is None:
            bits, value_count = recipe.get_weight_bits(layer.name), layer.weights.size
            variables.append(
                _WidthVariable(
                    layer=layer.name, is_weights=True, bits=bits, value_count=value_count
                )
            )
    return sorted(variables, key=lambda variable: -variable.value_count)
