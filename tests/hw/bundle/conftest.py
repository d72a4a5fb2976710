"""A session-wide bundle, and per-test copies of it with and without compiled programs."""

import shutil

import pytest

from support.exports import SMALL_CORE, make_partitioned_model, make_small_model
from systolix_hw.bundle.compiled import write_compiled
from systolix_hw.bundle.core import read_bundle, write_bundle


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("bundle")


@pytest.fixture(scope="session")
def shared_bundle(shared_directory):
    return write_bundle(SMALL_CORE, shared_directory, top="vision")


@pytest.fixture
def bundle_directory(shared_bundle, shared_directory, tmp_path):
    """The directory of `bundle`, `compiled` and `compiled_multi_program`."""
    return shutil.copytree(shared_directory, tmp_path / "bundle")


@pytest.fixture
def bundle(bundle_directory):
    return read_bundle(bundle_directory)


@pytest.fixture
def compiled(bundle, bundle_directory):
    fixed, samples = make_small_model()
    return write_compiled(fixed, bundle.core, bundle_directory, samples, batch=2, name="model")


@pytest.fixture
def compiled_multi_program(bundle, bundle_directory):
    fixed, samples = make_partitioned_model()
    return write_compiled(fixed, bundle.core, bundle_directory, samples, batch=2, name="model")
