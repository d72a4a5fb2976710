import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from systolix_model.support.directory_lock import lock_directory
from systolix_model.support.errors import SystolixError
from systolix_model.support.file_guard import CHECKSUM_MANIFEST_NAME, guard_files, protect_inputs
from systolix_model.support.output_directory import write_files


def read_groups(directory):
    groups = json.loads((directory / CHECKSUM_MANIFEST_NAME).read_text())["groups"]
    return {group: sorted(files) for group, files in groups.items()}


@pytest.mark.parametrize("force", [False, True])
def test_identical_user_file_is_not_recorded(tmp_path, force):
    (tmp_path / "a.npy").write_bytes(b"mine")
    write_files(tmp_path, {"vectors": {"a.npy": b"mine", "b.npy": b"b"}}, force=force)
    assert read_groups(tmp_path) == {"vectors": ["b.npy"]}
    write_files(tmp_path, {"vectors": {}}, force=force)
    assert [path.name for path in tmp_path.glob("*.npy")] == ["a.npy"]


def test_stale_input_file_is_kept(tmp_path):
    write_files(tmp_path, {"vectors": {"a.npy": b"a"}}, force=False)
    with guard_files():
        protect_inputs([tmp_path / "a.npy"])
        write_files(tmp_path, {"vectors": {}}, force=True)
    assert (tmp_path / "a.npy").read_bytes() == b"a"


def test_model_recorded_by_second_release_is_not_removed_or_replaced(tmp_path):
    (tmp_path / "model.sxq").write_bytes(b"mine")
    groups = {"program": {"model.sxq": hashlib.sha256(b"mine").hexdigest()}}
    (tmp_path / CHECKSUM_MANIFEST_NAME).write_text(json.dumps({"version": 1, "groups": groups}))
    with pytest.raises(SystolixError, match=r"model\.sxq was not written by Systolix"):
        write_files(tmp_path, {"program": {}, "model": {"model.sxq": b"other"}}, force=False)
    write_files(tmp_path, {"program": {"image.bin": b"image"}}, force=True)
    assert (tmp_path / "model.sxq").read_bytes() == b"mine"
    assert read_groups(tmp_path) == {"program": ["image.bin"]}


def test_unknown_group_is_preserved(tmp_path):
    (tmp_path / CHECKSUM_MANIFEST_NAME).write_text(json.dumps({"groups": {"future": {"a.v": "0"}}}))
    write_files(tmp_path, {"core": {"b.v": b"b"}}, force=False)
    assert read_groups(tmp_path) == {"future": ["a.v"], "core": ["b.v"]}


def test_generated_file_moves_between_groups(tmp_path):
    write_files(tmp_path, {"figures": {"bits.png": b"1", "layers.png": b"2"}}, force=False)
    write_files(tmp_path, {"sweep": {"bits.png": b"3"}}, force=False)
    assert read_groups(tmp_path) == {"figures": ["layers.png"], "sweep": ["bits.png"]}


def test_two_linked_outputs_are_refused(tmp_path):
    (tmp_path / "b.v").symlink_to("a.v")
    with pytest.raises(SystolixError, match="are one file"):
        write_files(tmp_path, {"core": {"a.v": b"a", "b.v": b"b"}}, force=True)
    assert not (tmp_path / "a.v").exists()


def test_manifest_is_found_through_missing_directory(tmp_path):
    write_files(tmp_path / "out", {"core": {"a.v": b"a"}}, force=False)
    write_files(tmp_path / "missing/../out", {"program": {"b.c": b"b"}}, force=False)
    assert read_groups(tmp_path / "out") == {"core": ["a.v"], "program": ["b.c"]}


def test_concurrent_writers_keep_all_records(tmp_path):
    groups = ("core", "program", "vectors", "figures")
    barrier = threading.Barrier(len(groups))

    def write_group(group):
        barrier.wait()
        write_files(
            tmp_path / "out", {group: {f"{group}{n}.v": b"" for n in range(9)}}, force=False
        )

    with ThreadPoolExecutor(len(groups)) as executor:
        list(executor.map(write_group, groups))
    counts = {group: len(names) for group, names in read_groups(tmp_path / "out").items()}
    assert counts == dict.fromkeys(groups, 9)


def test_lock_is_reentrant_and_leaves_no_empty_directory(tmp_path):
    with lock_directory(tmp_path / "a/b"), lock_directory(Path(tmp_path, "a/x/../b")):
        assert (tmp_path / "a/b").is_dir()
    assert not any(tmp_path.iterdir())
