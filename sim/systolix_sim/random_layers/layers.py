"""Draws a random layer's quantized parameters, scaled to the values of its actual input.

Parameters drawn independently of the input give outputs that are nearly all zero or saturated,
which hides most bugs. `scaled` means that the output tensor gets per-channel zero points.
"""

from dataclasses import dataclass, replace
from random import Random

from systolix_hw.spec.config import CoreConfig
from systolix_model.formats import MAX_BITS, Format
from systolix_model.ops import (
    ChannelQuantParams,
    CoreLayer,
    FixedCoreLayer,
    FixedLinear,
    Gate,
    Layer,
    Linear,
    MaxPool,
    OutputStage,
    TensorTypes,
)
from systolix_model.ops.precision import Precision, select_precision
from systolix_model.recipe import NARROW_WORD_BITS
from systolix_model.support.errors import SystolixError

from .partial_network import PartialNetwork
from .stages import PLACEHOLDER_STAGE, OutputStageGenerator
from .values import ValueGenerator
from .weights import WeightGenerator

_MAX_GATE_DRAWS = 10


@dataclass(frozen=True, kw_only=True)
class _RandomQuantizer:
    """Replaces the quantizer in `CoreLayer.to_fixed`. The output stage is drawn later."""

    types: TensorTypes
    accumulator_bits: int
    precision: Precision
    weights: WeightGenerator

    def make_output_stage(self, layer: CoreLayer, max_magnitude: float) -> OutputStage:
        return PLACEHOLDER_STAGE

    def quantize_linear(self, layer: Linear) -> FixedLinear:
        return self.weights.draw_linear(layer, self.types)


class LayerGenerator:
    def __init__(self, random: Random, values: ValueGenerator, core: CoreConfig) -> None:
        self._random, self._values, self._core = random, values, core
        self._precision = select_precision(core.activation_bits)
        self._stages = OutputStageGenerator(random, values, self._precision)

    def add_layer(
        self, network: PartialNetwork, layer: CoreLayer, *, is_last: bool
    ) -> PartialNetwork:
        random = self._random
        is_wide = random.random() < (0.3 if is_last else 0.12 * self._reads_wide_tensors)
        output = self._values.draw_format(MAX_BITS if is_wide else self._core.activation_bits)
        fixed, scaling = self._draw_parameters(
            network, layer, output, scaled=not is_last and random.random() < 0.5
        )
        return network.append_layer(fixed, fixed.stage.format, scaling)

    def add_gate_values(self, network: PartialNetwork, layer: CoreLayer) -> PartialNetwork:
        """Add the layer that computes a gate's multipliers, which the core loads as weights.

        With the "extreme" profile, redraw until they include the most negative value.
        """
        for _ in range(_MAX_GATE_DRAWS if self._values.profile == "extreme" else 1):
            candidate = self._draw_gate_values(network, layer)
            if (
                candidate.tensors[layer.name].min()
                == candidate.types.formats[layer.name].quant_min
                < 0
            ):
                break
        return candidate

    def _draw_gate_values(self, network: PartialNetwork, layer: CoreLayer) -> PartialNetwork:
        bits = min(self._core.activation_bits, self._core.weight_bits)
        output = replace(self._values.draw_format(bits, signed_probability=0.7), bits=bits)
        fixed, _ = self._draw_parameters(network, layer, output, scaled=False)
        output = fixed.stage.format
        # Use a finer scale, so that some values saturate.
        if self._values.profile == "extreme" or self._random.random() < 0.5:
            output = replace(output, frac=output.frac + 2)
        stage = replace(fixed.stage, format=output)
        return network.append_layer(replace(fixed, stage=stage), output, None)

    def add_with_format(
        self,
        network: PartialNetwork,
        layer: CoreLayer,
        output_format: Format,
        *,
        host_readable: bool,
    ) -> PartialNetwork:
        """Add a linear layer with exactly `output_format`, by adjusting its weights' scale."""
        scaled = not host_readable and self._random.random() < 0.5
        fixed, scaling = self._draw_parameters(network, layer, output_format, scaled=scaled)
        assert isinstance(fixed, FixedLinear)
        stage = fixed.stage
        frac_delta = 0 if stage.intermediate_format else output_format.frac - stage.format.frac
        formats = tuple(
            replace(weight_format, frac=weight_format.frac + frac_delta)
            for weight_format in fixed.weight_formats
        )
        fixed = replace(fixed, weight_formats=formats, stage=replace(stage, format=output_format))
        return network.append_layer(fixed, output_format, scaling)

    def require_readable(self, network: PartialNetwork, layer: Layer) -> None:
        input_bits = max(network.types.formats[name].bits for name in layer.input_names)
        is_bytewise = self._reads_wide_tensors and not isinstance(layer, MaxPool | Gate)
        if input_bits > self._core.activation_bits and not is_bytewise:
            raise SystolixError(
                f"the input has {input_bits} bits, more than the core's activation_bits"
            )

    @property
    def max_input_bits(self) -> int:
        return MAX_BITS if self._reads_wide_tensors else self._core.activation_bits

    @property
    def _reads_wide_tensors(self) -> bool:
        """Whether the core has 8-bit words, and so can read wider tensors one byte at a time."""
        return self._core.activation_bits == NARROW_WORD_BITS

    def _draw_parameters(
        self, network: PartialNetwork, layer: CoreLayer, output: Format, *, scaled: bool
    ) -> tuple[FixedCoreLayer, ChannelQuantParams | None]:
        """Draw weights and an output stage. Uses only the width and signedness of `output`."""
        self.require_readable(network, layer)
        style, activation = self._stages.draw_activation(
            network.infer_types(layer).get_channel_count(layer.name)
        )
        layer, core = replace(layer, activation=activation), self._core
        weights = WeightGenerator(self._random, self._values, core, network.tensors, output, scaled)
        planner = _RandomQuantizer(
            types=network.infer_types(layer),
            accumulator_bits=core.accumulator_bits,
            precision=self._precision,
            weights=weights,
        )
        unstaged = layer.to_fixed(planner)
        if unstaged.get_sum_range(planner.types).bits > core.accumulator_bits:
            raise SystolixError("the layer's sums exceed accumulator_bits")
        sums, fracs = (
            unstaged.compute_sums(planner.types, network.tensors),
            unstaged.get_sum_fracs(planner.types),
        )
        stage, scaling = self._stages.draw_stage(
            style, activation, output, sums, fracs, scaled=scaled
        )
        return replace(unstaged, stage=stage), scaling
