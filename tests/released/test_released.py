"""Files written by earlier releases must load and give identical results. Never edit them."""

import shutil
import tomllib
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import systolix
from systolix_hw.sizing.cores import load_core
from systolix_hw.spec.devices import DEVICES
from systolix_model import reference, saved
from systolix_model.vectors.manifest import read_manifest

FIRST_RELEASE = Path(__file__).parent / "0.1.0"
RELEASES = sorted(Path(__file__).parent.glob("*.*.*/"))
MODELS = sorted(Path(__file__).parent.glob("*/*.sxq"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def load_sample(release, name):
    return np.load(release / f"{name}.input.npy"), np.load(release / f"{name}.output.npy")


def test_all_released_models_are_present():
    assert Counter(path.parent.name for path in MODELS) == {"0.1.0": 5, "0.2.0": 12}


@pytest.mark.parametrize("model", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_released_model_is_bit_exact_before_and_after_resaving(model, tmp_path):
    x, expected = load_sample(model.parent, model.stem)
    systolix.save(saved.load(model), tmp_path / "again.sxq")
    for path in (model, tmp_path / "again.sxq"):
        np.testing.assert_array_equal(systolix.run(path, x), expected, strict=True)


def test_first_release_models_keep_metadata():
    hosted, net, wrap5 = (
        saved.load(FIRST_RELEASE / f"{name}.sxq") for name in ("hosted", "net", "wrap5")
    )
    assert [node.operator for node in hosted.network.host_nodes] == [
        "LeakyRelu",
        "Concat",
        "Softmax",
    ]
    assert hosted.notes[0].startswith("On the host, in float: b (LeakyRelu)")
    assert net.recipe.layers["depthwise"].rounding == "floor"
    assert (wrap5.recipe.bits, wrap5.recipe.overflow, wrap5.recipe.plain) == (5, "wrap", True)
    assert wrap5.preprocessing.mean == (0.485, 0.456, 0.406)
    assert (wrap5.preprocessing.resize, wrap5.preprocessing.least_kept) == ("crop", 0)
    comparison = systolix.compare(
        hosted, load_sample(FIRST_RELEASE, "hosted")[0]
    )  # Against the stored ONNX graph.
    assert comparison.on_calibration_data
    assert comparison.sqnr_db > 25


def test_second_release_models_keep_metadata():
    release = FIRST_RELEASE.with_name("0.2.0")
    for path in release.glob("*.sxq"):
        model = saved.load(path)
        assert model.calibrated_on or path.stem == "qcdq-four-bits"
        comparison = systolix.compare(model, load_sample(release, path.stem)[0])
        assert comparison.sqnr_db > 15 or path.stem == "wrap5"
    assert saved.load(release / "net.sxq").recipe.layers["depthwise"].rounding == "floor"
    assert saved.load(release / "wrap5.sxq").preprocessing.mean == (0.485, 0.456, 0.406)


def test_description_matches_saved_model(release):
    """Exactly equal in float. A new calibration may quantize differently, but with no lower
    SQNR.
    """
    (x, _), description_path, saved = (
        load_sample(release, "net"),
        release / "net.toml",
        release / "net.sxq",
    )
    networks = (systolix.prepare(path).model.network for path in (description_path, saved))
    np.testing.assert_equal(*(reference.run(network, x) for network in networks))
    saved_sqnr_db = systolix.compare(saved, x).sqnr_db
    assert systolix.compare(description_path, x, data=x).sqnr_db >= saved_sqnr_db - 1


def test_released_vectors_check_dumps(release):
    directory = release / "vectors"
    assert systolix.check(directory, directory / "output.hex").passed
    assert systolix.check(directory, directory / "sums.npy", against="sums").passed
    assert not systolix.check(directory, np.load(directory / "output.npy") ^ 1).passed


def test_regenerated_vectors_match_released_vectors(release, tmp_path):
    directory = release / "vectors"
    (layer,) = read_manifest(directory).layers
    x = np.ldexp(np.load(directory / "input.npy"), -layer.tensors["input"].frac)
    assert systolix.vectors(release / "wrap5.sxq", tmp_path, x).layers == (layer,)
    for tensor in layer.tensors.values():
        for name in (tensor.hex, tensor.npy):
            assert (tmp_path / name).read_bytes() == (directory / name).read_bytes(), name


def test_released_core_runs_saved_model_bit_exactly(release):
    x, expected = load_sample(release, "net")
    job = systolix.prepare(release / "net.sxq", x[:1], core=release / "core.toml")
    assert asdict(job.core).items() >= tomllib.loads((release / "core.toml").read_text()).items()
    verdict = systolix.verify(job, sim="icarus")
    verdict.check()
    np.testing.assert_array_equal(verdict.values["dense1"], expected[:1])


def test_vectors_regenerate_in_place_without_force(release, tmp_path):
    directory = shutil.copytree(release / "vectors", tmp_path / "vectors")
    x, _ = load_sample(release, "wrap5")
    systolix.vectors(release / "wrap5.sxq", directory, x[:2])
    assert len(np.load(directory / "output.npy")) == 2


# Cores that 0.1.0 selected for a device, with its block RAM estimates.
SIZE_PARAMETERS = ("rows", "columns", "lanes", "bus_bits", "input_words", "accumulator_depth")
SELECTED_CORES = [
    ("ecp5-85f", (16, 16, 4, 128, 65536, 512), 122),
    ("ecp5-45f", (4, 32, 4, 64, 16384, 256), 101),
    ("ecp5-45f", (4, 34, 2, 32, 32768, 256), 100),
    ("ecp5-25f", (4, 13, 1, 64, 16384, 256), 51),
    ("ecp5-25f", (6, 8, 4, 64, 16384, 256), 54),
    ("xc7a35t", (10, 16, 4, 128, 32768, 256), 89),
    ("xc7a35t", (20, 8, 4, 128, 65536, 512), 99),
]


@pytest.mark.parametrize(("device", "sizes", "bram"), SELECTED_CORES)
def test_core_file_keeps_parameters_and_block_ram_usage(tmp_path, device, sizes, bram):
    parameters = tomllib.loads((FIRST_RELEASE / "core.toml").read_text())
    parameters |= zip(SIZE_PARAMETERS, sizes, strict=True)
    (tmp_path / "core.toml").write_text(
        "".join(f"{key} = {value!r}\n" for key, value in parameters.items())
    )
    core = load_core(tmp_path / "core.toml")
    assert vars(core).items() >= (parameters | {"filtering": False, "scratch_words": 0}).items()
    assert systolix.estimate_resources(core).bram <= min(DEVICES[device].bram, 1.07 * bram)


def test_instruction_set_1_bundle_is_rejected_with_hint(tmp_path):
    shutil.copy(FIRST_RELEASE / "core.json", tmp_path)
    x, _ = load_sample(FIRST_RELEASE, "net")
    hint = r"instruction set 1, .* export it again with `systolix verilog`"
    with pytest.raises(systolix.SystolixError, match=hint):
        systolix.verify(FIRST_RELEASE / "net.sxq", x, rtl=tmp_path)
    with pytest.raises(systolix.SystolixError, match=hint):
        systolix.compile(FIRST_RELEASE / "net.sxq", tmp_path, x, core=FIRST_RELEASE / "core.toml")
    assert systolix.verilog(tmp_path, FIRST_RELEASE / "core.toml", force=True).core.rows == 4
