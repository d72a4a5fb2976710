import numpy as np
import pytest

from support.components import draw_with_extremes, pack_words, simulate_pipeline
from support.winograd import get_read_order
from systolix_hw.rtl.winograd_input_transform import ELEMENT_OF_READ, WinogradInputTransform
from systolix_hw.spec.timing import INPUT_TRANSFORM_LATENCY
from systolix_hw.spec.winograd import INPUT_TRANSFORM, MAX_WORD_BITS, TRANSFORM_SIZE

WORDS = 3


@pytest.mark.parametrize("bits", [3, 9, MAX_WORD_BITS + 1])
def test_input_transform_matches_matrix_and_bypasses_direct_words(bits):
    rng, half, matrix = np.random.default_rng(0), 1 << bits - 1, np.array(INPUT_TRANSFORM)
    words, controls, expected = [], [], []
    for winograd_row in rng.integers(TRANSFORM_SIZE, size=24):
        window = draw_with_extremes(rng, -half, half - 1, (WORDS, TRANSFORM_SIZE, TRANSFORM_SIZE))
        elements = (matrix @ window @ matrix.T)[:, winograd_row]
        reads, subtracts = get_read_order(winograd_row)
        for read_index, ((row, column), element) in enumerate(
            zip(reads, ELEMENT_OF_READ, strict=True)
        ):
            words.append(window[:, row, column])
            controls.append({"winograd": 1, "read_index": read_index, "subtracts": subtracts})
            expected.append(None if element is None else elements[:, element].tolist())
        for plain in draw_with_extremes(rng, -half, half - 1, (rng.integers(3), WORDS)):
            words.append(plain)
            controls.append({"winograd": 0, "subtracts": subtracts})
            expected.append(plain.tolist())

    transform = WinogradInputTransform(WORDS, bits)
    inputs = [
        (transform.words.as_value(), [pack_words(word_row, bits) for word_row in words]),
        (transform.control, controls),
    ]
    outputs = simulate_pipeline(
        transform, inputs, list(transform.transformed), INPUT_TRANSFORM_LATENCY
    )
    assert [
        expected_row and actual_row
        for expected_row, actual_row in zip(expected, outputs, strict=True)
    ] == expected
