"""The test plan names only tests that exist."""

import re
from pathlib import Path

TESTS = Path(__file__).parents[1]
PLAN = TESTS.parent / "docs" / "test-plan.md"


def find_missing_names(plan):
    """Yield the files and tests in `plan` that do not exist. A test is in the last file named."""
    source = ""
    for name in re.findall(r"`([\w/]+\.(?:py|toml)|test_\w+)`", plan):
        if name.startswith("test_") and "." not in name:
            if f"def {name}(" not in source:
                yield name
        elif (TESTS / name).is_file():
            source = (TESTS / name).read_text()
        else:
            yield name


def test_plan_names_only_existing_tests():
    assert list(find_missing_names(PLAN.read_text())) == []


def test_plan_check_detects_stale_names():
    existing = "`mutation/test_plan.py`: `test_plan_check_detects_stale_names`"
    plan = f"{existing}, `test_gone`; `sim/test_no.py`"
    assert list(find_missing_names(plan)) == ["test_gone", "sim/test_no.py"]
