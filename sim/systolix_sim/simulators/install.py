"""Installs pinned conda-forge packages in the user's cache, without root or conda."""

import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from systolix_model.support.cache import compute_cache_key, ensure_cache_entry, find_intact_entry
from systolix_model.support.errors import SystolixError, format_option
from systolix_model.support.workspace import Command, Workspace

NO_INSTALL_VARIABLE = "SYSTOLIX_NO_INSTALL"

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CondaPackage:
    title: str
    requirement: str
    """The tool and version that would suffice on PATH, for messages."""
    spec: str
    only: tuple[str, ...] = ()
    """If not empty, the subset of the solved packages that is needed at run time."""


def ensure_installed(package: CondaPackage, *, allow_install: bool) -> Path:
    """Return the prefix of `package`, installing it if it is missing and that is allowed."""
    key = compute_cache_key(package.spec, package.only)
    if allow_install and os.environ.get(NO_INSTALL_VARIABLE, "") in ("", "0"):
        return ensure_cache_entry("tools", key, lambda prefix: _install_package(package, prefix))
    if prefix := find_intact_entry("tools", key):
        return prefix
    raise SystolixError(
        f"{package.requirement} is not on PATH, and installing it is forbidden "
        f"({format_option('install', False)} or {NO_INSTALL_VARIABLE})"
    )


def _install_package(package: CondaPackage, prefix: Path) -> None:
    _log.warning(
        "%s is not on PATH: installing %s from conda-forge into %s (%s forbids this)",
        *(package.requirement, package.title, prefix, format_option("install", False)),
    )
    script = Path(__file__).with_name("fetch.py")
    with Workspace() as workspace:
        command: Command = [sys.executable, "-P", script, prefix, package.spec, *package.only]
        if (fetch := workspace.start_process(command, {}, "fetch.log")).wait():
            raise SystolixError(
                f"cannot install {package.title} from conda-forge "
                f"({workspace.get_error_message(fetch, 'fetch.log')}); "
                f"put {package.requirement} on PATH"
            )
    _quote_prefix_in_gcc_specs(prefix)


def _quote_prefix_in_gcc_specs(prefix: Path) -> None:
    """conda-forge's GCC specs contain the prefix unquoted, so linking fails if it has spaces."""
    prefix_bytes = os.fsencode(prefix)
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.write_bytes(
            specs.read_bytes().replace(prefix_bytes, prefix_bytes.replace(b" ", rb"\ "))
        )
