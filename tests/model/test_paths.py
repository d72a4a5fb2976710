from pathlib import Path

import pytest

from systolix_model.support.paths import get_file_identity, normalize_path, redact_paths


@pytest.fixture(autouse=True)
def home_directory(tmp_path, monkeypatch):
    (tmp_path / "work/a/b").mkdir(parents=True)
    (tmp_path / "private data").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path))


def test_file_identity_is_independent_of_path_spelling():
    Path("a/x").touch()
    Path("x").touch()
    Path("link").symlink_to("a/b")
    Path("hard").hardlink_to("a/x")
    names = ("a/x", "missing/../a/x", "link/../x", "hard", "~/work/a/x")
    assert {get_file_identity(name) for name in names} == {get_file_identity("a/x")}
    assert get_file_identity("x") != get_file_identity("a/x")
    assert get_file_identity("link/../new") == get_file_identity("a/new")


def test_normalize_path_keeps_relative_paths_relative(tmp_path):
    assert normalize_path("missing/../out") == Path("out")
    assert normalize_path("~/out") == tmp_path / "out"
    assert normalize_path("~no-such-user.npy") == Path("~no-such-user.npy")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("in {root}/private data/x.npy: bad", "in x.npy: bad"),
        ("-i{root}/work/a/x.npy --rtl={root}/work/a", "-ia/x.npy --rtl=a"),
        ("'{root}/private data/'", "''"),
        ("/head/0/Conv, fxp-s8/4, a/b/c, 1 / 2, https://example.org/a", None),
    ],
)
def test_redact_paths(tmp_path, text, expected):
    assert redact_paths(text.format(root=tmp_path)) == (expected or text)
