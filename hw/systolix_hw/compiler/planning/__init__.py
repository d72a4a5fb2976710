"""Planning: the choices that affect a program's speed, and never its results.

- `cascades`: which tensors stay on the chip, whole or in strips
- `tiling_search`: the `tiling` of each op that `cost` ranks best
- `workload`: each operand's work for the engines, predicted from `op_shapes`
- `input_tiles`: how much input is loaded from memory at once
- `polyphase`: how taps are grouped for depthwise and Winograd passes
- `buffer_budget`: how the on-chip buffers are divided
"""
