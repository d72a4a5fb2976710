from itertools import product

import numpy as np
import pytest

from support.components import draw_with_extremes, drive_inputs, pack_words, simulate_component
from systolix_hw.rtl.weight_buffer import WeightBuffer
from systolix_hw.spec.config import CoreConfig
from systolix_hw.spec.timing import get_weight_latency
from systolix_hw.spec.winograd import KERNEL_SIZE, MAX_WORD_BITS, TRANSFORM_SIZE, WEIGHT_TRANSFORM

ROWS, COLUMNS, LINE = 2, 3, 5
STORED_ROWS = 2 * ROWS * KERNEL_SIZE**2


def make_core(bits, filtering=True):
    return CoreConfig(
        rows=ROWS, columns=COLUMNS, weight_bits=bits, filtering=filtering, bus_bits=32
    )


def make_weights(core):
    half = 1 << core.weight_bits - 1
    weights = draw_with_extremes(np.random.default_rng(0), -half, half - 1, (STORED_ROWS, COLUMNS))
    weights[: KERNEL_SIZE**2, :2] = -half, half - 1
    return weights


def read_tiles(core, weights, tiles):
    """Load `weights` at `LINE`, and return the buffer's outputs for each row of `tiles`."""
    buffer = WeightBuffer(core.weights, core.array, core.bus)
    stored = np.zeros((len(weights), core.weight_row_bytes // core.weight_bytes), int)
    stored[:, :COLUMNS] = weights
    beats = stored.astype(f"<i{core.weight_bytes}").view("<u4").ravel().tolist()
    requests = [
        {"row": 1 << n, "from_buffer": 1, "tile": tile} for tile in tiles for n in range(ROWS)
    ]
    upload, latency = buffer.upload, get_weight_latency(core.weights)

    async def run_testbench(ctx):
        ctx.set(upload.target, LINE)
        valid = [1] * len(beats) + [0] * latency
        await drive_inputs(
            ctx, [(upload.valid, valid), (upload.data, beats), (upload.first, [1, 0])]
        )
        outputs = [buffer.array.row, buffer.array.words]
        return await drive_inputs(ctx, [(buffer.request, requests)], outputs, latency)

    return simulate_component(buffer, run_testbench)


def make_expected_outputs(core, rows):
    return [[1 << n % ROWS, pack_words(row, core.array.weight_bits)] for n, row in enumerate(rows)]


@pytest.mark.parametrize("bits", [2, 8, MAX_WORD_BITS])
def test_weight_buffer_computes_all_winograd_elements(bits):
    core, tiles = make_core(bits), []
    for winograd_row, winograd_column in product(range(TRANSFORM_SIZE), repeat=2):
        element = {"winograd": 1, "winograd_row": winograd_row, "winograd_column": winograd_column}
        start = {"rewind": 1} if winograd_column else {"seek": 1, "mark": 1, "line": LINE}
        tiles += [element | start, element]
    weights = make_weights(core)
    elements = np.kron(WEIGHT_TRANSFORM, WEIGHT_TRANSFORM) @ weights.reshape(
        -1, KERNEL_SIZE**2, COLUMNS
    )
    expected = elements.swapaxes(0, 1).reshape(-1, COLUMNS)
    assert read_tiles(core, weights, tiles) == make_expected_outputs(core, expected)


@pytest.mark.parametrize("filtering", [True, False])
@pytest.mark.parametrize("unsigned", [True, False])
def test_weight_buffer_reads_consecutive_rows_from_unaligned_start(filtering, unsigned):
    core, first = make_core(8, filtering), 14
    lines, line_row = divmod(first, core.weights.line_rows)
    plain = {"unsigned_weights": unsigned}
    tiles = [plain | {"seek": 1, "line": LINE + lines, "line_row": line_row}, *[plain] * 7]
    weights = make_weights(core)
    expected = (weights % 256 if unsigned else weights)[first : first + len(tiles) * ROWS]
    assert read_tiles(core, weights, tiles) == make_expected_outputs(core, expected)
