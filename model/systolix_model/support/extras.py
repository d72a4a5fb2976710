"""The error for a missing optional dependency group (a packaging extra)."""

import shlex
from importlib import metadata

from .errors import SystolixError


def make_missing_extra_error(cause: str, extra: str) -> SystolixError:
    """The hint lists the extra's packages, so it works however Systolix was installed."""
    requirements = (line.partition(";") for line in metadata.requires("systolix") or ())
    packages = [package.strip() for package, _, marker in requirements if repr(extra) in marker]
    return SystolixError(
        f"{cause}; add the extra `{extra}` with: pip install {shlex.join(packages)}"
    )
