"""The compiler's back end: from a quantized network to programs for one core.

`network` runs these stages in order. `partition` divides the layers between the host and as few
programs as possible, and `limits` refuses what the core cannot hold. Then, for each program:

- `lowering` restates each layer as sums of integer convolutions (`lowered_ir`).
- `planning` chooses which tensors stay on the chip, and the output tile sizes.
- `placement` allocates memory for the other tensors, which completes the `plan`.
- `codegen` emits each output tile's `commands`, as if each finished before the next began.
- `command_passes` remove redundant configuration, hoist loads, and insert waits for `hazards`.
- `encoding` turns the resulting `schedule` into the image of a `program`.

Each of these passes reports its IR to `ir_trace`, which can print and verify it:

    pass                        IR
    lowering                    `LoweredProgram`
    planning (with placement)   `ProgramPlan`
    codegen                     `CommandStream`
    remove_redundant_config     `CommandStream`
    hoist_loads                 `CommandStream`
    insert_waits                `CommandStream`, synchronized
    encoding                    `EncodedProgram`, whose text is the listing

The `cycle_model`, the `watchdog` and the `listing` read commands, and never the image. `profiling`
times a plan with the cycle model, and `selection` keeps the faster of two plans.

Terms, beside the tiles and passes of docs/architecture.md:

- tensor buffer: an NHWC array that is written and allocated as one; a tensor has one or more
- lowered layer: the accumulate ops that write one tensor buffer, one op for each region
- accumulate op: operands that add into the same sums, and the stage that requantizes those
- operand: one convolution of one tensor buffer; its stencil is its window on each axis
- cascade: lowered layers that run strip by strip, so that their buffers stay on the chip
- reduction tile: the part of an output tile's sums that one weight load serves
- tap group: the taps of a kernel, a stride apart, that one pass applies together
"""

from .network import compile_network, plan_network, schedule_network
from .watchdog import compute_max_idle_cycles

__all__ = ["compile_network", "compute_max_idle_cycles", "plan_network", "schedule_network"]
