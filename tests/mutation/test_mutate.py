import pytest

from mutation.mutate import Campaign, Outcome, run_campaign

SAME, SLOWER, KILLED = Outcome(None, [100]), Outcome(None, [101]), Outcome("a check", [7])


def make_campaign(survivors, equivalent=(), missed=()):
    outcomes = {f"killed {n}": KILLED for n in range(19)} | survivors
    return Campaign(SAME, outcomes, dict.fromkeys(equivalent, "why"), dict.fromkeys(missed, "why"))


def test_score_excludes_only_equivalent_mutants():
    explained = make_campaign({"a": SAME, "b": SLOWER}, equivalent=["a"], missed=["b"])
    assert (
        explained.format_summary() == "21 mutants, 1 equivalent; 19 of the other 20 killed (95.0%)"
    )
    assert list(explained.find_problems()) == []


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        (make_campaign({"a": SAME}), "unexplained: a"),
        (make_campaign({"a": SLOWER}, ["a"]), "listed as equivalent, but changes the timing: a"),
        (make_campaign({"a": KILLED}, missed=["a"]), "listed, but killed: a"),
        (make_campaign({}, ["a"]), "listed, but not sampled: a"),
        (make_campaign({"a": SAME, "b": SAME}, missed=["a", "b"]), "the score is below 95%"),
    ],
)
def test_campaign_reports_survivor_list_mismatch(result, problem):
    assert list(result.find_problems()) == [problem]


@pytest.mark.long
def test_mutants_are_killed_or_listed():
    result = run_campaign()
    assert result.killable >= 100
    assert list(result.find_problems()) == []
