import json
import tomllib
from dataclasses import asdict, fields, replace

import numpy as np
import pytest

from support.cores import TINY
from systolix.api.cores import save_core
from systolix_hw.sizing.cores import PRESETS, load_core, make_core_config
from systolix_hw.spec.config import CoreConfig
from systolix_model.support.errors import SystolixError


def test_multiplier_count_of_paired_and_plain_cells():
    assert CoreConfig().multipliers == 136
    assert CoreConfig(cell="plain").multipliers == 256


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"rows": 7}, "even number of rows"),
        ({"rows": 66}, "rows must be 2 to 64"),
        ({"rows": 16.0}, "rows must be 2 to 64"),
        ({"rows": 2, "lanes": 4}, "must not exceed rows"),
        ({"columns": 6, "lanes": 4}, "must divide columns"),
        ({"bus_bits": 32, "lanes": 4}, "at most 2 lanes"),
        ({"bus_bits": 256}, "bus_bits must be one of"),
        ({"accumulator_bits": 15}, "accumulator_bits must be 16 to 56"),
        ({"input_words": 1000}, "input_words must be one of"),
        ({"scratch_words": -1}, "scratch_words must be 0 to"),
        ({"weight_tiles": 3}, "weight_tiles must be 4 to"),
        ({"filtering": "yes"}, "filtering is true or false"),
        ({"cell": "double"}, "'paired' or 'plain'"),
    ],
)
def test_core_config_rejects_invalid_parameter(parameters, message):
    with pytest.raises(SystolixError, match=message):
        CoreConfig(**parameters)


def test_fingerprint_depends_on_every_parameter():
    core = CoreConfig(lanes=4)
    changed_values = {
        field.name: "plain" if field.name == "cell" else getattr(core, field.name) // 2
        for field in fields(core)
    }
    fingerprints = {
        replace(core, **{name: value}).fingerprint for name, value in changed_values.items()
    }
    assert len(fingerprints - {core.fingerprint}) == len(changed_values)


def test_presets_load_by_name():
    assert load_core("small") is PRESETS["small"]


def test_core_file_defaults_omitted_parameters(tmp_path):
    path = tmp_path / "core.toml"
    path.write_bytes(b"\xef\xbb\xbfbus_bits = 32\r\nweight_bits = 16\r\n")
    assert load_core(path) == CoreConfig(bus_bits=32, weight_bits=16, lanes=2, accumulator_bits=48)


@pytest.mark.parametrize("core", [*PRESETS.values(), TINY, replace(TINY, cell="plain")])
def test_core_file_round_trip(tmp_path, core):
    save_core(core, tmp_path / "core.toml")
    assert load_core(tmp_path / "core.toml") == core
    assert tomllib.loads((tmp_path / "core.toml").read_text())["version"] == 1


def load_core_with_values(directory, values):
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in values.items())
    (directory / "core.toml").write_text("".join(lines))
    return load_core(directory / "core.toml")


@pytest.mark.parametrize(("name", "value"), asdict(CoreConfig()).items())
def test_core_file_with_explicit_default_equals_default(tmp_path, name, value):
    assert load_core_with_values(tmp_path, {name: value}) == CoreConfig()


def test_migration_requires_exact_first_release_keys(tmp_path):
    default = CoreConfig()
    later_keys = ("filtering", "scratch_words", "weight_tiles")
    values = {name: value for name, value in asdict(default).items() if name not in later_keys}
    migrated = replace(default, filtering=False, scratch_words=0, weight_tiles=32)
    assert load_core_with_values(tmp_path, values) == migrated
    for name in values:
        subset = {key: value for key, value in values.items() if key != name}
        assert load_core_with_values(tmp_path, subset) == default
    for extra in ({"version": 1}, *({name: getattr(default, name)} for name in later_keys)):
        assert load_core_with_values(tmp_path, values | extra) == default


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("colums = 8", "unknown key 'colums'"),
        ('rows = "8"', "core.toml: core: rows must be .* without quotes"),
        ("rows 8", "TOML"),
        ("version = 2", "version 2, .* upgrade Systolix"),
        ("version = true", "version True"),
        ('version = "0.2.0"', "version '0.2.0'"),
    ],
)
def test_invalid_core_file_error_names_cause(tmp_path, text, message):
    (tmp_path / "core.toml").write_text(text)
    with pytest.raises(SystolixError, match=message):
        load_core(tmp_path / "core.toml")


def test_unknown_core_error_lists_presets():
    with pytest.raises(SystolixError, match="default, small, 32x32"):
        load_core("tiny")


def test_core_config_accepts_numpy_integers():
    core = make_core_config(rows=np.uint8(8), columns=np.int64(6), input_words=np.int32(4096))
    plain = make_core_config(rows=8, columns=6, input_words=4096)
    assert (repr(core), core.fingerprint) == (repr(plain), plain.fingerprint)


@pytest.mark.parametrize("columns", [True, np.True_, 4.0, np.float64(4), "4"])
def test_core_config_rejects_non_integers(columns):
    with pytest.raises(SystolixError, match="columns must be 1 to 64"):
        CoreConfig(columns=columns, lanes=1)
