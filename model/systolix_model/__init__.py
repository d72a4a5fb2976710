"""Neural networks in float and in fixed point. This package imports no HDL.

Representation: `ops` has one module per operator, `formats` the fixed-point number formats, and
`graph` the networks built from them.

Execution: `reference` runs a network in float, and `golden` in bit-exact fixed point. `bounds`
gives the accumulator width that a layer needs.

Flow: `load` and `passes` import a model, and `quantizer` quantizes it according to a `recipe`. The
result is stored by `saved`, measured by `analysis`, `report` and `validation`, or exported as test
vectors by `vectors`.
"""

from .support.telemetry import disable_telemetry

# Must run before any submodule imports ONNX Runtime or another library with telemetry.
disable_telemetry()
