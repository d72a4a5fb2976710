import errno
import os
from pathlib import Path

import pytest

from systolix_model.support import cache
from systolix_model.support.cache import ensure_cache_entry


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Grows by one whenever `ensure_tool` has to build."""
    monkeypatch.setenv("SYSTOLIX_CACHE", str(tmp_path))
    return []


def ensure_tool(builds):
    def build_entry(directory):
        builds.append(directory)
        (directory / "bin").mkdir()
        (directory / "bin" / "tool").write_text("whole")
        (directory / "bin" / "tool").chmod(0o755)

    return ensure_cache_entry("tools", "key", build_entry) / "bin" / "tool"


def get_manifest_path(tool):
    return tool.parents[1] / ".complete"


DAMAGE = {
    "truncated": lambda tool: os.truncate(tool, 2),
    "changed": lambda tool: tool.write_text("whale"),
    "deleted": Path.unlink,
    "not executable": lambda tool: tool.chmod(0o644),
    "no manifest": lambda tool: get_manifest_path(tool).unlink(),
    "empty manifest": lambda tool: get_manifest_path(tool).write_text(""),
    "malformed manifest": lambda tool: get_manifest_path(tool).write_text("[3]"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_entry_rebuilt_only_when_damaged(builds, damage):
    tool = ensure_tool(builds)
    assert (ensure_tool(builds), len(builds)) == (tool, 1)
    damage(tool)
    assert (ensure_tool(builds).read_text(), len(builds)) == ("whole", 2)


def test_read_only_cache_serves_existing_entry(builds, monkeypatch):
    """File permissions do not apply to root, so the calls that would write are patched to fail."""

    def raise_read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    tool = ensure_tool(builds)
    for owner, name in ((os, "utime"), (os, "mkdir"), (cache, "FileLock")):
        monkeypatch.setattr(owner, name, raise_read_only)
    assert ensure_tool(builds) == tool


def test_cache_evicts_only_expired_entries(builds):
    used, unused = ensure_tool(builds), ensure_cache_entry("tools", "unused", lambda _: None)
    for manifest in (get_manifest_path(used), unused / ".complete"):
        os.utime(manifest, (0, 0))
    ensure_tool(builds)
    ensure_cache_entry("tools", "new", lambda _: None)
    assert (used.exists(), unused.exists()) == (True, False)
