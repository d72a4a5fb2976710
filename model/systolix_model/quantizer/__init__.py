"""The quantizer: chooses power-of-two formats for a float network and rounds its weights to them.

`calibration` runs the float network once: on the data without corrupt `outliers`, and on blank and
attenuated copies (`weak_inputs`). For each recipe, `network_builder` then selects the
`tensor_formats` from the measured `ranges`, with one format for each group that `sharing` finds. It
quantizes each layer's `weights` (with GPTQ error `compensation`) and builds its `output_stages`
(with `activation_tables`).

Given representative data, a second build also applies `equalization`: per-channel inverse scales
and zero points for hidden tensors. `scale_folding` folds the scales into the weights, and
`refitting` corrects each layer for upstream error. `quantizer` keeps the build with less error.

`fake_quantization` reapplies the rounding of quantization-aware training in every float run.
`cross_validation` quantizes one fold, and `data_free` builds a network for cycle estimates.

When the result runs, `saturation` checks its input, and `hidden_saturation` the other tensors.
"""

from .quantizer import Quantizer, quantize

__all__ = ["Quantizer", "quantize"]
