import numpy as np
import pytest
from fxpmath import Fxp
from hypothesis import given
from hypothesis import strategies as st

from support import plain_integers
from systolix_model.formats import Format, Overflow, Rounding
from systolix_model.formats.rounding import round_floats, round_shift


@pytest.mark.parametrize("overflow", Overflow)
@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("text", ["fxp-s4/0", "fxp-u3/0"])
def test_rounding_and_overflow_match_fxpmath(text, rounding, overflow):
    value_format, sums = Format.parse(text), np.arange(-200, 200)
    expected = Fxp(sums / 8, dtype=text, rounding=rounding.value, overflow=overflow.value)
    for rounded in (round_shift(sums, 3, rounding), round_floats(np.float32(sums / 8), rounding)):
        assert value_format.apply_overflow(rounded, overflow).tolist() == expected.val.tolist()


@given(st.integers(-(2**61), 2**61), st.integers(0, 61), st.integers(-80, 80))
def test_round_shift_matches_python_integers(integer, trailing_zero_count, shift):
    integer = integer >> trailing_zero_count << trailing_zero_count
    value_format = Format.parse("fxp-s16/0")
    for rounding in Rounding:
        for shift_bits in (shift, trailing_zero_count + 1):
            exact = plain_integers.round_shifted(integer, shift_bits, rounding)
            actual = round_shift(np.array([integer]), shift_bits, rounding)
            assert actual[0] == exact or abs(exact) >= 2**62
            for overflow in Overflow:
                expected = plain_integers.apply_overflow(exact, value_format, overflow)
                assert value_format.apply_overflow(actual, overflow)[0] == expected


@pytest.mark.parametrize("rounding", [mode for mode in Rounding if "nearest" in mode])
def test_round_floats_handles_near_ties(rounding):
    under_half, odd = np.nextafter(np.float32(0.5), np.float32(0)), 2**23 + 1
    values = np.float32([under_half, -under_half, odd, -odd])
    assert round_floats(values, rounding).tolist() == [0, 0, odd, -odd]
