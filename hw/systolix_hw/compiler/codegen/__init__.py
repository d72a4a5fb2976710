"""Code generation: turns a plan into commands that are correct if executed one at a time.

- `generator`: iterates over the cascades, tile by tile
- `tile_emitter`: accumulates and stores each output tile
- `reduction`: splits an output tile's sums into `reduction_tiles`, each with one weight load
- `access_pattern`: configures the im2col unit for one reduction tile
- `output_config`: configures the output unit
- `load_emitter`: loads the data that is not already in a `ring_allocator`
"""
