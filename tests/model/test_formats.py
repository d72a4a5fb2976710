import numpy as np
import pytest
from fxpmath import Fxp

from systolix_model.formats import Format, Overflow, Rounding
from systolix_model.support.errors import SystolixError


@pytest.mark.parametrize(
    "text",
    ["fxp-s8/4", "fxp-u16/-3", "FXP-S2/9", "Q4.4", "UQ3.5", "QU3.5", "S1.15", "U8", "Q12.-4"],
)
def test_parse_matches_fxpmath(text):
    parsed, expected = Format.parse(text), Fxp(0, dtype=text)
    assert str(parsed) == expected.dtype
    assert (parsed.min_value, parsed.max_value) == (expected.lower, expected.upper)
    assert parsed.scale == expected.precision


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Q4,4", "not a format"),
        ("fxp-s8/4-complex", "not a format"),
        ("", "not a format"),
        ("Q9.8", "2 to 16 bits, not 17"),
        ("fxp-s1/0", "2 to 16 bits, not 1"),
        ("fxp-s8/5000", "fraction bits, not 5000"),
    ],
)
def test_parse_rejects_invalid_notation(text, message):
    with pytest.raises(SystolixError, match=message):
        Format.parse(text)


def test_modes_parse_by_name():
    assert Rounding.parse("fix") is Rounding.TRUNC
    assert Overflow.parse("Wrap") is Overflow.WRAP
    with pytest.raises(SystolixError, match=r"rounding is one of trunc, .*'nearest'"):
        Rounding.parse("nearest")


@pytest.mark.parametrize("text", ["fxp-s8/4", "fxp-u8/4", "fxp-u16/9", "fxp-s16/-2", "fxp-s2/3"])
def test_encode_matches_fxpmath(text):
    value_format = Format.parse(text)
    values = np.linspace(-1.5, 1.5, 3 * 2**9 + 1) * 2**value_format.bits * value_format.scale
    values = np.append(values, np.arange(-8, 8) * value_format.scale / 2)
    expected = Fxp(values, dtype=text, rounding="around", overflow="saturate")
    quantized_values = value_format.encode(values)
    assert quantized_values.tolist() == expected.val.tolist()
    assert value_format.decode(quantized_values).tolist() == expected.get_val().tolist()
    assert value_format.to_fxp(quantized_values).get_val().tolist() == expected.get_val().tolist()


def test_format_is_exact_beyond_float32_range():
    value_format = Format.parse("fxp-s8/200")
    assert value_format.decode([-128, 3]).tolist() == [-(2.0**-193), 3 * 2.0**-200]
    assert value_format.encode(np.float32([0, 1e-30, -1])).tolist() == [0, 127, -128]
