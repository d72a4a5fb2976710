"""Each peer runs in an environment of its own, from a script in this directory."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.processes import measure_command
from systolix_sim.simulators.install import CondaPackage, ensure_installed

ENVIRONMENTS = Path(__file__).parents[3] / "build" / "peers"
REQUIREMENTS = {
    "apytypes": ("apytypes==0.5.1", "numpy"),
    "fxpmath": ("fxpmath==0.4.10",),
    "hls4ml": ("hls4ml==1.3.1",),
    "onnxruntime": ("onnxruntime==1.32.0", "onnx"),
    "scalesim": ("scalesim==3.0.0", "numpy==1.26.4"),  # It fails with numpy 2.
    "vela": ("ethos-u-vela==5.2.0",),
}


def get_peer_version(peer):
    return REQUIREMENTS[peer][0].partition("==")[2]


def find_base_python(peer):
    """Return the interpreter for the peer's environment. numpy 1.26 has no build after 3.12."""
    if peer != "scalesim":
        return sys.executable
    package = CondaPackage(title="Python 3.12", requirement="python3.12", spec="python 3.12.*")
    return ensure_installed(package, allow_install=True) / "bin" / "python"


def ensure_peer_python(peer):
    """The peer's interpreter. Its environment is made on first use."""
    directory, requirements = ENVIRONMENTS / peer, "\n".join(REQUIREMENTS[peer])
    python, marker = directory / "bin" / "python", directory / "installed.txt"
    if not (marker.exists() and marker.read_text() == requirements):
        print(f"Installing {peer} in {directory}", file=sys.stderr)
        shutil.rmtree(directory, ignore_errors=True)
        subprocess.run(
            [find_base_python(peer), "-m", "venv", "--without-pip", directory], check=True
        )
        pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--quiet", *REQUIREMENTS[peer]], check=True)
        marker.write_text(requirements)
    return python


def run_script(peer, script, directory):
    return measure_command(
        [ensure_peer_python(peer), Path(__file__).with_name(f"{script}.py")], directory
    )


def run_peer_task(peer, script, directory, **task):
    """Pass the arrays `task` to a peer's script, and return its result arrays. See `exchange`."""
    np.savez(directory / "task.npz", **task)
    run_script(peer, script, directory)
    with np.load(directory / "result.npz") as result:
        return dict(result)
