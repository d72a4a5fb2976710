import json
import shutil
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from support.exports import compile_with_iverilog, run_process
from support.report_networks import make_mixed_network, make_single_conv_network
from systolix_model.formats import Format
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_model.support.errors import SystolixError
from systolix_model.vectors import ORDERS, RESULT_ROLES
from systolix_model.vectors.check import check_dump
from systolix_model.vectors.write import write_vectors


@dataclass
class VectorSet:
    """The test vectors of a layer with 3x4x5 outputs."""

    directory: Path
    values: list[int]

    @classmethod
    def write(cls, directory, activation, output):
        network, x = make_single_conv_network(activation=activation)
        write_vectors(quantize(network, x, Recipe(output=Format.parse(output))), directory, x)
        return cls(directory, np.load(directory / "output.npy").ravel().tolist())

    def check(self, words, name="dump.txt", **options):
        text = words if isinstance(words, str) else "\n".join(map(str, words)) + "\n"
        (self.directory / name).write_text(text, encoding="utf-8")
        return check_dump(self.directory, self.directory / name, **options)

    def to_hex_words(self, bits=8):
        return [f"{value % 2**bits:0{-(-bits // 4)}x}" for value in self.values]


@pytest.fixture(scope="module")
def signed_vectors(tmp_path_factory):
    return VectorSet.write(tmp_path_factory.mktemp("signed"), "none", "Q3.5")


@pytest.fixture(scope="module")
def unsigned_vectors(tmp_path_factory):
    return VectorSet.write(tmp_path_factory.mktemp("unsigned_vectors"), "relu", "UQ1.7")


DUMP_FORMATS = {
    "hex": ("hex", lambda value: f"{value % 2**8:02x}\n"),
    "capitals, CRLF": ("hex", lambda value: f"{value % 2**8:02X}\r\n"),
    "hex of a 13-bit register, unpadded": ("hex", lambda value: f"{value % 2**13:x} "),
    "hex of a 64-bit register": ("hex", lambda value: f"{value % 2**64:016x}\n"),
    "C's %#x": ("hex", lambda value: f"{value % 2**32:#x}, " if value else "0, "),
    "binary": ("bin", lambda value: f"{value % 2**8:09_b} /* 1\n2 */ // 3\n"),
    "padded decimal": ("dec", lambda value: f"{value:11d}\n"),
    "quoted CSV": ("dec", lambda value: f'"{value}";'),
    "numpy.savetxt": ("dec", lambda value: f"# 1\n{value:.18e}\n"),
    "a spreadsheet's E": ("dec", lambda value: f"{Decimal(value).normalize():E}\n"),
    "Fortran's E": ("dec", lambda value: f"{value / 1000:.3f}E+003\n"),
    "three decimals": ("real", lambda value: f"{value / 32:.3f}\n"),
    "C++'s <<": ("real", lambda value: f"{value / 32:g}\t"),
}


@pytest.mark.parametrize("word_format", DUMP_FORMATS)
def test_dump_formats_pass_and_locate_mismatch(signed_vectors, word_format):
    base, format_word = DUMP_FORMATS[word_format]
    passed = signed_vectors.check("\ufeff" + "".join(map(format_word, signed_vectors.values)))
    assert (passed.passed, passed.base, passed.outputs) == (True, base, 60)

    values = list(signed_vectors.values)
    values[33] = values[50] = -100
    failed = signed_vectors.check("".join(map(format_word, values)))
    assert passed
    assert not failed
    assert (failed.passed, failed.mismatches, failed.first.got) == (False, 2, -100)
    position_text = "value 33 (sample 0, channel 1, row 2, column 3)"
    assert (
        f"First mismatch: {position_text}: expected {signed_vectors.values[33]}, got -100"
        in str(failed)
    )


def test_icarus_dumps(signed_vectors):
    (signed_vectors.directory / "tb.v").write_text("""
        module tb;
          reg signed [7:0] values[0:59];
          reg signed [20:0] wide[0:99];
          integer n, h, d;
          task dump(input [7:0] name); begin
            $writememh({name, "_h.mem"}, wide);
            $writememb({name, "_b.mem"}, wide);
            h = $fopen({name, "_h.txt"}); d = $fopen({name, "_d.txt"});
            for (n = 0; n < 60; n = n + 1) begin
              $fwrite(h, "%h\\n", wide[n]); $fwrite(d, "%d\\n", wide[n]);
            end
          end endtask
          initial begin
            $readmemh("output.hex", values);
            for (n = 0; n < 60; n = n + 1) wide[n] = values[n];
            dump("a");
            wide[17][5] = 1'bx; wide[40] = 'bz;
            dump("b");
          end
        endmodule""")
    run_process(
        *compile_with_iverilog("tb.v", directory=signed_vectors.directory),
        directory=signed_vectors.directory,
    )
    for name in ("h.mem", "b.mem", "h.txt", "d.txt"):
        assert check_dump(signed_vectors.directory, signed_vectors.directory / f"a_{name}").passed
        failed = check_dump(signed_vectors.directory, signed_vectors.directory / f"b_{name}")
        assert (failed.mismatches, failed.first.index, failed.first.got) == (2, 17, None)


def test_addresses_position_values_and_leave_gaps(signed_vectors):
    words = signed_vectors.to_hex_words()
    assert signed_vectors.check(["@0000001E", *words[30:], "@0", "xx", "@0", *words[:30]]).passed
    gap = signed_vectors.check([*words[:16], "@12", *words[18:]])
    assert (gap.missing, gap.first.index, gap.first.word) == (2, 16, None)
    assert signed_vectors.check([*words, "@ffffffffff 00"]).surplus == 1


def test_short_or_long_dump_fails(signed_vectors):
    short = signed_vectors.check(signed_vectors.values[:-1])
    assert (short.passed, short.missing) == (False, 1)
    assert "got nothing" in str(short)
    long = signed_vectors.check([*signed_vectors.values, 0])
    assert (long.passed, long.mismatches, long.surplus) == (False, 0, 1)


def test_isolated_0x_is_unknown_digit(signed_vectors):
    words, index = signed_vectors.to_hex_words(16), np.argmax(signed_vectors.values)
    words[index] = f"0x{words[index][2:]}"
    assert signed_vectors.check(words).first.word == words[index]


def test_word_width_applies_to_whole_dump(signed_vectors):
    words, index = signed_vectors.to_hex_words(32), np.argmin(signed_vectors.values)
    words[index] = "000000" + words[index][-2:]
    failed = signed_vectors.check(words)
    assert (failed.mismatches, failed.first.got) == (1, signed_vectors.values[index] + 256)


@pytest.mark.parametrize(
    "word_format", ["03x", "04x", "#010x", "09b", "016b", "05d", "5d", "11d", ".1f", ".3E", "+d"]
)
def test_wide_word_without_sign_extension_fails(signed_vectors, word_format):
    words = [format(value % 256, word_format) for value in signed_vectors.values]
    failed = signed_vectors.check(words, base="dec" if word_format[-1] in "dfE" else None)
    assert failed.mismatches == sum(value < 0 for value in signed_vectors.values)
    assert "lack their sign extension above bit 7" in failed.hints[0]
    assert signed_vectors.check(words, word_bits=np.int64(8))


@pytest.mark.parametrize("word_format", ["{}\n", "{:3d}\n", " {:3d}", "{:3d}, ", "      {}\n"])
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_unsigned_decimals_are_twos_complement_only_with_word_bits(
    signed_vectors, word_format, bits
):
    dump = "".join(word_format.format(value % 2**bits) for value in signed_vectors.values)
    failed = signed_vectors.check(dump, base="dec")
    assert failed.mismatches == sum(value < 0 for value in signed_vectors.values)
    assert f"word_bits={bits}" in failed.hints[0]
    assert signed_vectors.check(dump, word_bits=bits)
    assert not signed_vectors.check(dump, base="dec", word_bits=bits + 1)


def test_unsigned_verilog_registers_need_word_bits(signed_vectors):
    (signed_vectors.directory / "widths.v").write_text("""
        module widths;
          reg [7:0] values[0:59];
          reg [15:0] extended, short;
          integer n, long, a, b, c, d;
          initial begin
            $readmemh("output.hex", values);
            a = $fopen("a.txt"); b = $fopen("b.txt"); c = $fopen("c.txt"); d = $fopen("d.txt");
            for (n = 0; n < 60; n = n + 1) begin
              extended = $signed(values[n]); short = values[n]; long = values[n];
              $fdisplay(a, values[n]); $fdisplay(b, extended);
              $fdisplay(c, short); $fwrite(d, "%d ", long);
            end
          end
        endmodule""")
    run_process(
        *compile_with_iverilog("widths.v", directory=signed_vectors.directory),
        directory=signed_vectors.directory,
    )
    for name, bits, expected in [
        ("a", 8, True),
        ("b", 16, True),
        ("c", 16, False),
        ("d", 32, False),
    ]:
        dump = signed_vectors.directory / f"{name}.txt"
        assert not check_dump(signed_vectors.directory, dump, base="dec")
        assert (
            check_dump(signed_vectors.directory, dump, base="dec", word_bits=bits).passed
            == expected
        )


@pytest.mark.parametrize("dtype", ["u2", "i2", "i8", "f4"])
def test_wide_array_without_sign_extension_fails(signed_vectors, dtype):
    words = (np.array(signed_vectors.values) % 256).astype(dtype)
    assert not check_dump(signed_vectors.directory, words)
    assert check_dump(signed_vectors.directory, words, word_bits=8)


@pytest.fixture(scope="module")
def long_sums(tmp_path_factory):
    """Vectors whose sums have about nine digits, with those sums as integers and as floats."""
    directory, (network, x) = (
        tmp_path_factory.mktemp("long"),
        make_single_conv_network(activation="none"),
    )
    (layer,) = write_vectors(quantize(network, x, Recipe(bits=16)), directory, x).layers
    values, sums = np.load(directory / "sums.npy"), layer.tensors["sums"]
    float_values = values * 0.5 ** np.reshape(sums.fracs or sums.frac, (-1, 1, 1))
    return VectorSet(directory, []), {
        "values": values.ravel() * 1.0,
        "float_values": float_values.ravel(),
    }


@pytest.mark.parametrize(
    ("kind", "word_format"),
    [("float_values", "g"), ("float_values", "f"), ("float_values", ".3e"), ("values", "g")],
)
def test_correct_sums_with_too_few_digits_raise(long_sums, kind, word_format):
    vectors, values = long_sums[0], long_sums[1][kind].copy()
    assert vectors.check([f"{value:.17g}" for value in values], against="sums")
    with pytest.raises(SystolixError, match="too few digits"):
        vectors.check([format(value, word_format) for value in values], against="sums")
    with pytest.raises(SystolixError, match="too few digits"):
        check_dump(vectors.directory, values.astype(np.float32), against="sums")
    values[5] *= 1.1
    failed = vectors.check([format(value, word_format) for value in values], against="sums")
    assert (failed.mismatches, failed.first.index) == (1, 5)


def test_stuck_output_is_not_read_as_low_precision(signed_vectors):
    assert signed_vectors.check(["0.0"] * 60).mismatches == np.count_nonzero(signed_vectors.values)


def test_constant_expected_output_is_reported(signed_vectors, tmp_path):
    constant_vectors = VectorSet.write(tmp_path, "relu", "fxp-u4/-8")
    assert "the same constant, 0" in str(constant_vectors.check(constant_vectors.values))
    assert signed_vectors.check(signed_vectors.values).constant is None


def test_narrow_words_require_word_bits(signed_vectors):
    sums = np.load(signed_vectors.directory / "sums.npy").ravel().tolist()
    bits = max(map(abs, sums)).bit_length() + 1
    words = [f"{total % 2**bits:x}" for total in sums]
    assert not signed_vectors.check(words, against="sums").passed
    assert signed_vectors.check(words, against="sums", word_bits=bits).passed


def test_ambiguous_base_is_resolved_by_values_or_suffix(unsigned_vectors):
    assert unsigned_vectors.check(unsigned_vectors.values).base == "dec"
    wrong_values = [value + 10 for value in unsigned_vectors.values]
    with pytest.raises(SystolixError, match=r"could be hex or dec; select one with base="):
        unsigned_vectors.check(wrong_values)
    assert unsigned_vectors.check(wrong_values, base="dec").first.got == wrong_values[0]
    assert unsigned_vectors.check(wrong_values, name="dump.hex").first.got == int(
        str(wrong_values[0]), 16
    )


def test_few_matches_do_not_resolve_base(unsigned_vectors):
    first_values = unsigned_vectors.values[
        : 1 + next(n for n, value in enumerate(unsigned_vectors.values) if value > 9)
    ]
    with pytest.raises(SystolixError, match="base="):
        unsigned_vectors.check(first_values)


def test_float_dump_with_channel_scales_and_zero_points(signed_vectors, tmp_path):
    directory = shutil.copytree(signed_vectors.directory, tmp_path / "copy")
    manifest, gains, zeros = (
        json.loads((directory / "vectors.json").read_text()),
        [3, 0.7, 1],
        [9, 0, -5],
    )
    manifest["layers"][0]["tensors"]["output"] |= {"gains": gains, "zeros": zeros}
    (directory / "vectors.json").write_text(json.dumps(manifest))
    values = np.moveaxis(np.load(directory / "output.npy"), 1, -1)
    float_values = (values - zeros) / 32 / gains
    assert VectorSet(directory, []).check(
        [f"{value:g}" for value in float_values.flat], order="channels-last"
    )
    assert not check_dump(directory, values / 32, order="channels-last", base="real")


def test_decimal_commas_are_rejected(signed_vectors):
    with pytest.raises(SystolixError, match="write decimal points"):
        signed_vectors.check([f"{value / 32}".replace(".", ",") for value in signed_vectors.values])


def test_unrepresentable_float_is_mismatch(signed_vectors):
    values = [value / 32 for value in signed_vectors.values]
    values[7] += 0.001
    assert (signed_vectors.check(values).mismatches, signed_vectors.check(values).first.got) == (
        1,
        None,
    )


def test_nan_is_one_mismatch_and_keeps_base(signed_vectors):
    values = [*signed_vectors.values[:9], np.nan, *signed_vectors.values[10:]]
    for failed in (
        signed_vectors.check(values),
        check_dump(signed_vectors.directory, np.array(values)),
    ):
        assert (failed.base, failed.mismatches, failed.first.index) == ("dec", 1, 9)


def test_array_dumps_of_integers_and_floats(signed_vectors, tmp_path):
    values = np.load(signed_vectors.directory / "output.npy")
    for array in (values, values[0], values.ravel(), values.view("u1"), values / 32, values / 1):
        np.save(tmp_path / "dump.npy", np.asfortranarray(array))
        assert check_dump(signed_vectors.directory, tmp_path / "dump.npy").passed
    assert (
        check_dump(signed_vectors.directory, np.where(values < 0, np.nan, values / 32)).first.word
        == "nan"
    )
    with pytest.raises(SystolixError, match=r"is 1x4x5x3, not flat or 1x3x4x5.*order="):
        check_dump(signed_vectors.directory, np.moveaxis(values, 1, -1))
    assert check_dump(
        signed_vectors.directory, np.moveaxis(values, 1, -1), order="channels-last"
    ).passed


def test_hints_name_common_causes(signed_vectors):
    values, sums = (np.load(signed_vectors.directory / f"{role}.npy") for role in RESULT_ROLES)
    hints = signed_vectors.check(np.moveaxis(values, 1, -1).flat).hints
    assert hints == ("All values match with order='channels-last'.",)
    assert signed_vectors.check(sums.flat).hints == ("All values match with against='sums'.",)
    floored = sums >> np.load(signed_vectors.directory / "shift.npy")[:, None, None]
    assert "rounding is around" in signed_vectors.check(floored.clip(-128, 127).flat).hints[0]
    assert signed_vectors.check((values // 2).flat).hints == ()


@pytest.mark.parametrize("order", ORDERS)
def test_check_selects_layer_by_name(tmp_path, order):
    network, x = make_mixed_network()
    for layer in write_vectors(quantize(network, x), tmp_path, x, order=order).layers:
        for role in RESULT_ROLES:
            dump = tmp_path / layer.tensors[role].hex
            assert check_dump(tmp_path, dump, layer=layer.name, against=role).passed
        sums = layer.tensors["sums"]
        by_position = layer.kind == "average pool"
        fracs = np.array(sums.fracs or sums.frac)
        values = np.load(tmp_path / sums.npy)
        values = np.moveaxis(values, sums.axes.index("channel"), 1 if by_position else -1)
        float_values = values.reshape(-1, fracs.size) * 0.5**fracs
        options = {"layer": layer.name, "against": "sums", "order": ORDERS[not by_position]}
        assert check_dump(tmp_path, float_values.ravel(), base="real", **options).passed
    for name, message in ((None, "several layers; give layer= one of 'conv'"), ("x", "no layer")):
        with pytest.raises(SystolixError, match=message):
            check_dump(tmp_path, dump, layer=name)


@pytest.mark.parametrize(
    ("name", "content", "base", "message"),
    [
        ("dump.txt", b"// nothing\n", None, "holds no values"),
        ("dump.txt", b"/* a\nb */ 12\nOutput: 13\n", None, "line 3: 'output:' is not a number"),
        ("dump.txt", b"1f\n-3\n", None, "line 2: '-3' is not a number like those before it"),
        ("dump.hex", b"12\n1f\n", "dec", "line 2: '1f' is not a dec value"),
        ("dump.txt", "12".encode("utf-16"), None, "neither UTF-8 text nor named .npy"),
        ("dump.npy", b"12 13", None, "not a complete .npy file"),
        ("dump.npy", b"", None, "not a complete .npy file"),
        ("dump.txt", b"12", "octal", "base= is one of"),
    ],
)
def test_unreadable_dump_is_rejected(signed_vectors, tmp_path, name, content, base, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SystolixError, match=message):
        check_dump(signed_vectors.directory, tmp_path / name, base=base)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("vectors.json", b'"version": 1', b'"version": 2', "has version 2"),
        ("vectors.json", b"}", b"", "is damaged"),
        ("vectors.json", b'"output.npy"', b'"../output.npy"', "is damaged, at layers.0"),
        ("output.npy", b"(1, 3,", b"(1, 2,", "missing or damaged; write the vectors again"),
    ],
)
def test_damaged_or_newer_vectors_are_rejected(signed_vectors, tmp_path, name, old, new, message):
    directory = shutil.copytree(signed_vectors.directory, tmp_path / "copy")
    (directory / name).write_bytes((directory / name).read_bytes().replace(old, new))
    with pytest.raises(SystolixError, match=message):
        check_dump(directory, directory / "output.hex")


def test_missing_files_are_named(signed_vectors, tmp_path):
    with pytest.raises(SystolixError, match="give the directory that `systolix vectors` wrote"):
        check_dump(tmp_path, signed_vectors.directory / "output.hex")
    with pytest.raises(SystolixError, match=r"cannot read .*absent\.hex"):
        check_dump(signed_vectors.directory, tmp_path / "absent.hex")
