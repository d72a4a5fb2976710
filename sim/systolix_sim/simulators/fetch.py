"""A script that installs conda-forge packages: `fetch.py PREFIX SPEC [ONLY ...]`.

It runs as a separate process, so that its caller can kill it and can have its own event loop. The
Makefile runs it under any Python 3, so it must not use project imports or recent syntax.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install_packages(prefix: str, spec: str, *only: str) -> None:
    """Install `spec` into `prefix`, downloading into the working directory.

    `only`, if not empty, names the packages to install out of the solved dependencies.
    """
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=Path("index").absolute()),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    records = [record for record in records if not only or record.name.normalized in only]
    await rattler.install(
        records, prefix, cache_dir=Path("downloads").absolute(), show_progress=False
    )


if __name__ == "__main__":
    asyncio.run(install_packages(*sys.argv[1:]))
    # rattler's threads outlive the install, and occasionally crash the interpreter at shutdown.
    os._exit(0)
