import os

import pytest

from systolix_model.support.errors import SystolixError
from systolix_model.support.files import replace_atomically


def write_atomically(path, text, error=None):
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text)
        if error:
            raise error


def test_interrupted_write_leaves_only_old_file(tmp_path):
    write_atomically(tmp_path / "file", "old")
    with pytest.raises(KeyboardInterrupt):
        write_atomically(tmp_path / "file", "new", KeyboardInterrupt)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_write_error_names_target_path(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(SystolixError, match=r"cannot write .*/taken: Is a directory"):
        write_atomically(tmp_path / "taken", "text")


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_replacement_keeps_mode_and_temporary_file_is_private(tmp_path, mode):
    path = tmp_path / "file"
    write_atomically(path, "old")
    path.chmod(mode)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert temporary_path.stat().st_mode & 0o077 == 0
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


def test_fifo_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SystolixError, match="not an ordinary file"):
        write_atomically(tmp_path / "pipe", "text")
