"""Builds the quantized network for one recipe: first the tensors' formats, then each layer.

Each layer quantizes itself by calling back for its weights and its output stage (activation and
requantization). A tensor may have per-channel parameters: inverse scales and zero points. *Trim
factors* are requantize multipliers from 0.5 to 1 that let each kernel fill its weight format.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..formats import Format, Overflow, Rounding
from ..graph.fixed import FixedNetwork
from ..graph.network import Network
from ..ops import (
    ChannelMultipliers,
    ChannelQuantParams,
    Clip,
    CoreLayer,
    DataMovementOp,
    FixedCoreLayer,
    FixedLayer,
    FixedLinear,
    HostNode,
    Layer,
    Leaky,
    Linear,
    OutputStage,
    TensorTypes,
)
from ..ops.activation import is_scale_equivariant
from ..recipe import NARROW_ACCUMULATOR_BITS, NARROW_WORD_BITS, WIDE_ACCUMULATOR_BITS, Recipe
from ..support.errors import SystolixError, prefix_layer_errors
from .activation_tables import SUM_RANGE_MARGIN
from .calibration import Calibration
from .compensation import InputMoments
from .equalization import Equalizer
from .output_stage_builder import (
    OutputStageBuilder,
    apply_trim_factors,
    compute_trim_factors,
    scale_clip,
)
from .refitting import Refitter
from .scale_folding import ScaleFolding
from .tensor_formats import TensorFormats
from .weights import QuantizedWeights, WeightSpec

_DEFAULT_MODES = (Rounding.AROUND, Overflow.SATURATE)
_SINGULAR_OPERATORS = frozenset({"Log", "Div", "Reciprocal", "Sqrt", "Pow", "LpNormalization"})


class FixedNetworkBuilder:
    """Applies one recipe to one network. It is each layer's `QuantizationContext`.

    `round_weights` and `compensate_weights` are the functions in `weights`, or cached copies.
    """

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        calibration: Calibration,
        round_weights: Callable[[Linear, WeightSpec], QuantizedWeights],
        compensate_weights: Callable[
            [Linear, WeightSpec, QuantizedWeights, InputMoments], QuantizedWeights
        ],
        equalizer: Equalizer | None = None,
        refitter: Refitter | None = None,
    ) -> None:
        self._network, self._recipe, self._calibration = network, recipe, calibration
        self._round_weights, self._compensate_weights = round_weights, compensate_weights
        self._equalizer, self._refitter = equalizer, refitter
        self._tensor_formats = TensorFormats(
            network, recipe, calibration.distributions, is_sample=calibration.is_sample
        )
        self.precision = self._tensor_formats.precision
        self.accumulator_bits = recipe.accumulator_bits or self._get_default_accumulator_bits()
        self._formats: dict[str, Format] = {}
        self._channel_params: dict[str, ChannelQuantParams] = {}
        """A tensor's entry is the target until its layer is built, and then the achieved value."""
        self._zero_preserving = _find_zero_preserving_layers(network)

    @property
    def types(self) -> TensorTypes:
        return TensorTypes(self._network.shapes, self._formats, self._channel_params)

    def build_network(self) -> FixedNetwork:
        self._resolve_formats()
        self._propose_channel_params()
        if self._refitter:
            self._refitter.quantize_input(self.types)
        layers = tuple(map(self._quantize_layer, self._network.layers))
        return FixedNetwork(
            network=self._network,
            layers=layers,
            formats=self._formats,
            channel_params=self._channel_params,
        )

    def _propose_channel_params(self) -> None:
        if self._equalizer:
            self._channel_params = self._equalizer.select_channel_params(
                self._recipe, self._tensor_formats, self._formats
            )
        if self._recipe.input_inverse_scales:
            inverse_scales, zero_points = (
                np.array(self._recipe.input_inverse_scales),
                np.array(self._recipe.input_zero_points),
            )
            self._channel_params[self._network.sole_input.name] = ChannelQuantParams(
                inverse_scales=inverse_scales, zero_points=zero_points
            )
        for name, layer_recipe in self._recipe.layers.items():
            if layer_recipe.inverse_scale is not None:
                self._channel_params[name] = ChannelQuantParams.from_inverse_scale(
                    self.types.get_channel_count(name), layer_recipe.inverse_scale
                )

    def _get_default_accumulator_bits(self) -> int:
        operands = (name for layer in self._network.core_layers for name in layer.input_names)
        widths = [self._tensor_formats.get_width(name) for name in operands]
        widths += [
            self._recipe.get_weight_bits(layer.name) for layer in self._network.linear_layers
        ]
        is_narrow = max(widths, default=0) <= NARROW_WORD_BITS
        return NARROW_ACCUMULATOR_BITS if is_narrow else WIDE_ACCUMULATOR_BITS

    def _resolve_formats(self) -> None:
        """Lower each residual's fraction bits to at most those of the sums that it is added to.

        This iterates, since the residual may be another layer's input and so lower that layer's
        too.
        """
        residuals = {
            candidate: candidate.residual
            for candidate in self._network.linear_layers
            if candidate.residual
        }
        max_fracs = self._get_leaky_frac_limits()
        for rounds_left in reversed(range(2 * len(residuals) + 1)):
            self._formats = self._tensor_formats.select_formats(max_fracs)
            is_resolved = True
            for layer, residual in residuals.items():
                if self._formats[residual].frac <= (sum_frac := self._get_min_sum_frac(layer)):
                    continue
                if self._tensor_formats.is_pinned(residual) or not rounds_left:
                    raise SystolixError(
                        f"layer {layer.name!r}: its residual {residual!r} has more fraction bits "
                        "than its sums: give the residual fewer, or the weights more"
                    )
                owner, is_resolved = self._tensor_formats.get_owner(residual), False
                max_fracs[owner] = min(sum_frac, max_fracs.get(owner, sum_frac))
            if is_resolved:
                return

    def _get_leaky_frac_limits(self) -> dict[str, int]:
        """Return, by format owner, the maximum fraction bits after a leaky activation.

        A negative sum is stored at the output's scale before the slope applies, and must fit there.
        """
        max_fracs: dict[str, int] = {}
        for layer in self._network.core_layers:
            low = float(np.min(self._calibration.sum_ranges.get(layer.name, 0)))
            is_free = not self._tensor_formats.is_pinned(layer.name)
            if isinstance(layer.activation, Leaky) and low < 0 and is_free:
                max_frac = (
                    self.precision.intermediate_bits - 1 - math.frexp(SUM_RANGE_MARGIN * low)[1]
                )
                owner = self._tensor_formats.get_owner(layer.name)
                max_fracs[owner] = min(max_frac, max_fracs.get(owner, max_frac))
        return max_fracs

    def _get_min_sum_frac(self, layer: Linear) -> int:
        with prefix_layer_errors(layer.name):
            fracs = self._round_weights(layer, self._make_weight_spec(layer)).fracs
        return self._formats[layer.input].frac + int(fracs.min())

    def _make_weight_spec(self, layer: Linear, folding: ScaleFolding | None = None) -> WeightSpec:
        pin, types = self._recipe.get_pinned_weight_format(layer.name), self.types
        return WeightSpec(
            operand=types.get_operand_range(layer.input),
            residual=None if layer.residual is None else types.get_operand_range(layer.residual),
            output=self._formats[layer.name],
            folding=folding,
            word_format=pin
            or Format(signed=True, bits=self._recipe.get_weight_bits(layer.name), frac=0),
            pinned=pin is not None,
            plain=self._recipe.plain,
            accumulator_bits=self.accumulator_bits,
        )

    def _quantize_layer(self, layer: Layer) -> FixedLayer:
        with prefix_layer_errors(layer.name):
            if isinstance(layer, DataMovementOp) and (
                output_params := layer.propagate_channel_params(self.types)
            ):
                self._channel_params[layer.name] = output_params
            fixed = layer.to_fixed(self)
            # Weights are already scaled to fit. A layer without weights cannot be.
            if isinstance(fixed, FixedCoreLayer) and not fixed.kernel_formats:
                self._check_accumulator_width(fixed)
        if self._refitter:
            self._refitter.run_next_layer(fixed, self.types)
        return fixed

    def _check_accumulator_width(self, fixed: FixedCoreLayer) -> None:
        if (bits := fixed.get_sum_range(self.types).bits) > self.accumulator_bits:
            raise SystolixError(f"its sums need accumulator_bits of at least {bits}")

    def quantize_linear(self, layer: Linear) -> FixedLinear:
        name, types = layer.name, self.types
        is_pinned = self._recipe.get_pinned_weight_format(name) or any(
            map(self._tensor_formats.is_pinned, (layer.input, name))
        )
        may_adjust = not (is_pinned or self._recipe.plain or name in self._zero_preserving)
        target = (
            self._refitter.correct_layer(layer, types) if self._refitter and may_adjust else layer
        )
        folding, trim_factors = self._make_scale_folding(target, may_trim=may_adjust)
        spec = self._make_weight_spec(layer, folding)
        quantized = self._round_weights(target, spec)
        if may_adjust and (moments := self._calibration.moments.get(name)):
            quantized = self._compensate_weights(target, spec, quantized, moments)
        stage = self._build_folded_stage(
            self._make_stage_builder(layer, quantized.compute_max_magnitude(spec))
        )
        fracs = quantized.fracs.tolist()
        formats = {frac: replace(spec.word_format, frac=frac) for frac in set(fracs)}
        return FixedLinear(
            layer=layer,
            weights=quantized.quantized_values,
            weight_formats=tuple(formats[frac] for frac in fracs),
            bias=quantized.bias,
            residual_weights=quantized.quantize_residual_weights(spec),
            stage=apply_trim_factors(
                stage, trim_factors, types.get_zero_points(name), self.precision
            )
            if trim_factors
            else stage,
        )

    def _make_scale_folding(
        self, layer: Linear, *, may_trim: bool
    ) -> tuple[ScaleFolding | None, ChannelMultipliers | None]:
        """Return the scales to fold into the weights, and the trim factors for the output stage."""
        name, types, activation = layer.name, self.types, layer.activation
        if self._channel_params.keys().isdisjoint({name, *layer.input_names}):
            return None, None
        # An activation table needs unscaled sums, so the inverse scales apply after it.
        inverse_scales = (
            types.get_inverse_scales(name)
            if isinstance(activation, Clip | Leaky)
            else np.ones(types.get_channel_count(name))
        )
        folding = ScaleFolding.from_layer(layer, types, inverse_scales)
        needs_no_clamp = is_scale_equivariant(activation) or (
            isinstance(activation, Clip) and name in self._channel_params
        )
        # A requantize multiplier has fixed rounding and saturates, which would override other
        # modes.
        if not (
            may_trim
            and needs_no_clamp
            and self._recipe.get_rounding_and_overflow(name) == _DEFAULT_MODES
        ):
            return folding, None
        trim_factors = compute_trim_factors(
            folding.fold_into(layer).weights,
            self._make_weight_spec(layer).word_format,
            self.precision,
        )
        return ScaleFolding.from_layer(
            layer, types, inverse_scales / trim_factors.factors
        ), trim_factors

    def make_output_stage(self, layer: CoreLayer, max_magnitude: float) -> OutputStage:
        name, types, stage_builder = (
            layer.name,
            self.types,
            self._make_stage_builder(layer, max_magnitude),
        )
        has_scaled_input = not self._channel_params.keys().isdisjoint(layer.input_names)
        if has_scaled_input and not layer.propagates_scales:
            raise SystolixError("it cannot undo the gain of its input")
        if has_scaled_input and self._tensor_formats.is_format_preserving(layer):
            self._channel_params[name] = self._channel_params[layer.input]
        elif isinstance(layer.activation, Clip) and (
            has_scaled_input or name in self._channel_params
        ):
            input_inverse_scales = math.prod(
                map(types.get_inverse_scales, layer.input_names if has_scaled_input else ()),
                start=layer.get_deferred_scale(types),
            )
            target_params = ChannelQuantParams(
                inverse_scales=types.get_inverse_scales(name),
                zero_points=types.get_zero_points(name),
            )
            stage, self._channel_params[name] = stage_builder.build_rescaling(
                input_inverse_scales, target_params
            )
            return stage
        return self._build_folded_stage(stage_builder)

    def _build_folded_stage(self, stage_builder: OutputStageBuilder) -> OutputStage:
        """For sums that already have the output's inverse scales or, before a table, have none."""
        name, activation = stage_builder.layer.name, stage_builder.layer.activation
        if name not in self._channel_params or isinstance(activation, Leaky):
            return stage_builder.build_unscaled(activation)
        if isinstance(activation, Clip):
            return stage_builder.build_unscaled(
                scale_clip(activation, self._recipe.get_layer_recipe(name).inverse_scale)
            )
        stage, self._channel_params[name] = stage_builder.build_scaled_table(
            activation, self._channel_params[name]
        )
        return stage

    def _make_stage_builder(self, layer: CoreLayer, max_magnitude: float) -> OutputStageBuilder:
        rounding, overflow = self._recipe.get_rounding_and_overflow(layer.name)
        return OutputStageBuilder(
            layer=layer,
            base_stage=OutputStage(
                format=self._formats[layer.name], rounding=rounding, overflow=overflow
            ),
            channel_count=self.types.get_channel_count(layer.name),
            precision=self.precision,
            max_magnitude=max_magnitude,
            observed_range=self._calibration.sum_ranges.get(layer.name),
        )


def _find_zero_preserving_layers(network: Network) -> set[str]:
    """Return the layers without a bias that lead to a logarithm, root or division on the host.

    They map a zero input to exactly zero. A corrected bias would not, and would exceed the epsilon.
    """
    ancestors: set[str] = set()
    for layer in reversed(network.layers):
        operators = layer.operator.split("+") if isinstance(layer, HostNode) else []
        if layer.name in ancestors or not _SINGULAR_OPERATORS.isdisjoint(operators):
            ancestors.update(layer.input_names)
    return ancestors & {layer.name for layer in network.linear_layers if not layer.bias.any()}
