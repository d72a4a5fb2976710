"""Settings and fixtures that every test shares."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

from systolix_model.support.telemetry import disable_telemetry

disable_telemetry()  # Some helpers import ONNX Runtime before any of Systolix.

# Tests run in parallel processes, so BLAS threads would only contend. Set before numpy loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A larger value overflows the socket timeout in huggingface_hub's HTTP client.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"
# Another Yosys on the PATH would emit Verilog that differs from the routed design's.
os.environ.setdefault("AMARANTH_USE_YOSYS", "builtin")

settings.register_profile("systolix", derandomize=True, deadline=None, database=None)
settings.load_profile("systolix")


@pytest.fixture(scope="session")
def shared_data():
    """Trained models and real images, which are kept outside the repository."""
    directory = os.environ.get("SYSTOLIX_TEST_DATA")
    if not directory:
        pytest.skip("SYSTOLIX_TEST_DATA does not name the directory of external models and images")
    if not Path(directory).is_dir():
        pytest.fail(f"SYSTOLIX_TEST_DATA names {directory}, which is not a directory")
    return Path(directory).resolve()
