import pytest

from systolix_model.support.ir_trace import verify_ir


@pytest.fixture(autouse=True, scope="module")
def ir_verifier():
    """Every compilation in these tests runs the verifier after each pass."""
    with verify_ir():
        yield
