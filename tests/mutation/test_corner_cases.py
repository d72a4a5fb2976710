import pytest

from mutation.corner_cases import CORNER_CHECKS
from mutation.edited_programs import EDITED_PROGRAM_CHECKS
from mutation.stimulus import CORE
from systolix_sim.bench import Bench
from systolix_sim.design import Design


@pytest.fixture(scope="module")
def bench():
    with Bench(Design.generated(CORE)) as running:
        yield running


@pytest.mark.parametrize("check", [*CORNER_CHECKS, *EDITED_PROGRAM_CHECKS])
def test_core_passes_corner_check(bench, check):
    check(bench)
