"""What LiteX generates for each board, with a small core."""

import re
from datetime import UTC, datetime

import pytest

from support.exports import TINY_CORE
from systolix_hw.bundle.core import write_bundle
from systolix_hw.soc.design import SOC_SOURCE_FILE, generate_board_design
from systolix_hw.soc.project import _generate_sources
from systolix_hw.spec.boards import BOARDS


def generate_files(board, directory):
    write_bundle(TINY_CORE, directory)
    (directory / SOC_SOURCE_FILE).write_bytes(_generate_sources(BOARDS[board])[SOC_SOURCE_FILE])
    return generate_board_design(directory).files


@pytest.mark.parametrize("board", ["ecpix5", "ulx3s"])
def test_generated_files_do_not_depend_on_directory_date_or_hash_seed(board, tmp_path, monkeypatch):
    results = []
    # These time zones are 26 hours apart, so their dates always differ.
    for name, time_zone, hash_seed in (("first", "WEST+12", "1"), ("other/a b", "EAST-14", "2")):
        monkeypatch.setenv("TZ", time_zone)
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        results.append(generate_files(board, tmp_path / name))
    first, second = results
    assert first.keys() == second.keys()
    assert [name for name in first if first[name] != second[name]] == []
    text = b"".join(first.values()).decode()
    assert str(tmp_path) not in text
    assert f"{datetime.now(UTC):%Y-%m-}" not in text


def test_ulx3s_wifi_gpio0_pins_are_pulled_up_inputs(tmp_path):
    files = generate_files("ulx3s", tmp_path)
    constraints, verilog = (files[f"gateware/soc.{suffix}"].decode() for suffix in ("lpf", "v"))
    for pin in ("L2", "F1"):
        (port,) = re.findall(rf'LOCATE COMP "(.*)" SITE "{pin}"', constraints)
        assert f'IOBUF PORT "{port}" PULLMODE=UP;' in constraints
        assert re.search(rf"input +wire +\[1:0\] {port.partition('[')[0]}\b", verilog)
    assert not re.search(r"output .*wifi", verilog)
