import pytest

from mutation.coverage import MIN_LINE_COVERAGE, count_covered, measure_coverage


@pytest.mark.long
def test_line_coverage_meets_minimum():
    reached, lines = count_covered(measure_coverage(), "line")
    assert reached >= MIN_LINE_COVERAGE * lines > 0
