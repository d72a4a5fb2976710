from hypothesis import given, settings
from hypothesis import strategies as st

from systolix_model.support.names import abbreviate_names


def test_abbreviation_keeps_distinguishing_tokens():
    names = [
        f"/blocks/blocks.{stage}/blocks.{stage}.{block}/conv_{kind}/Conv"
        for stage in range(3)
        for block in range(2)
        for kind in ("pw", "dw")
    ]
    abbreviations = abbreviate_names([*names, "fc"], 20)
    assert (abbreviations[names[7]], abbreviations["fc"]) == ("…blocks.1.1/…dw/Conv", "fc")


def test_colliding_abbreviations_are_numbered():
    names = [f"{'a' * 20}{middle}{'z' * 20}" for middle in "mn"]
    assert list(abbreviate_names(names, 12).values()) == ["aaaa…zzzz #1", "aaaa…zzzz #2"]


@settings(derandomize=True)
@given(st.lists(st.text("ab1/_\n", max_size=40), unique=True, max_size=20), st.integers(8, 30))
def test_abbreviations_fit_and_are_unique(names, max_length):
    abbreviations = abbreviate_names(names, max_length).values()
    assert len(set(abbreviations)) == len(names)
    assert all(len(text) <= max_length and text.isprintable() for text in abbreviations)
