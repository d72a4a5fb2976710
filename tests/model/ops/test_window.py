import pytest

from systolix_model.ops.window import Window
from systolix_model.support.errors import SystolixError


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "pad", "size", "pads"),
    [
        (3, 2, 1, "same", 8, (0, 1)),
        (3, 2, 1, "same_lower", 8, (1, 0)),
        (3, 1, 2, "SAME_UPPER", 5, (2, 2)),
        (2, 5, 1, "same", 9, (0, 0)),
        (3, 1, 1, "valid", 9, (0, 0)),
    ],
)
def test_window_resolves_padding_modes(kernel, stride, dilation, pad, size, pads):
    window = Window.from_options((kernel,), stride, dilation, pad, spatial=(size,))
    assert (*window.pad_before, *window.pad_after) == pads


def test_window_reads_pad_starts_then_ends():
    window = Window.from_options((11, 11), 4, pad=(1, 0, 2, 3))
    assert (window.pad_before, window.pad_after) == ((1, 0), (2, 3))
    assert window.get_output_shape((224, 224)) == (55, 55)
    assert Window.from_options((3, 3), pad=(1, 2)).pad_after == (1, 2)


def test_ceil_mode_drops_window_starting_in_end_padding():
    assert Window.from_options((2,), 2, ceil_mode=True).get_output_shape((5,)) == (3,)
    assert Window.from_options((2,), 2, pad=1, ceil_mode=True).get_output_shape((5,)) == (3,)


def test_divisors_follow_count_pad_and_exclude_overhang():
    window = Window.from_options((3,), 2, pad=1, ceil_mode=True)
    assert window.compute_divisors((6,), count_pad=False).tolist() == [2, 3, 3, 1]
    assert window.compute_divisors((6,), count_pad=True).tolist() == [3, 3, 3, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 0}, "stride must be at least 1"),
        ({"pad": (1, 2, 3)}, "pad takes 1 or 2 or 4 numbers"),
        ({"pad": "full"}, "not 'full'"),
        ({"pad": "same"}, "needs an input with 2 spatial axes"),
    ],
)
def test_window_rejects_invalid_geometry(options, message):
    with pytest.raises(SystolixError, match=message):
        Window.from_options((3, 3), **options)
