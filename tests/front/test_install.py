"""Systolix installed as users install it: outside the checkout, with an empty cache."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.long


def build_wheel(checkout):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", checkout], check=True)
    return next(Path.cwd().glob("systolix-*.whl"))


def get_git_url(checkout):
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("source", [build_wheel, get_git_url])
def test_installed_package_verifies_reports_and_exports(
    working_directory, tmp_path, pytestconfig, source
):
    environment = os.environ | {"SYSTOLIX_CACHE": str(tmp_path / "cache")}
    environment.pop("PYTHONPATH", None)  # It could lead back to the checkout.
    venv.create("env", with_pip=True)
    subprocess.run(["env/bin/pip", "install", "--quiet", source(pytestconfig.rootpath)], check=True)

    def run_systolix(line):
        command = ["env/bin/systolix", *line.split(), "--json", "-"]
        process = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        return json.loads(process.stdout)

    assert run_systolix("compare alexnet-conv1 --html report.html")["sqnr_db"] > 30
    assert (
        run_systolix("compile w.npy --data x.npy --core small -o rtl")["image_bytes"]
        > 6 * 3 * 5 * 5
    )
    assert run_systolix("vectors w.npy --input x.npy -o vectors")["manifest"]["samples"] == 2
    for simulator in ("verilator", "icarus"):
        assert run_systolix(f"verify w.npy --input x.npy --rtl rtl --sim {simulator}")["passed"]
