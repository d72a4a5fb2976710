"""Makes names unique, and abbreviates them for tables and charts while keeping them distinct."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from .text import escape_unprintable

_ELLIPSIS = "…"
_TOKEN = re.compile(r"[^\W\d_]+[\W\d_]*|[\W\d_]+")
"""A word with the numbers and punctuation after it: `blocks.1.0/`, `conv_`, `dw/`."""


def reserve_unique_name(base_name: str, used_names: set[str]) -> str:
    """Return `base_name`, with a suffix such as `#2` if it is in `used_names`, and add it there."""
    name, number = base_name, 1
    while name in used_names:
        number += 1
        name = f"{base_name}#{number}"
    used_names.add(name)
    return name


def abbreviate_names(names: Iterable[str], max_length: int) -> dict[str, str]:
    """Map each name to unique, printable text of at most `max_length` characters.

    A name that is too long first loses the tokens that the next token repeats, as in
    `blocks/blocks.1/`, and then those that most names share. Abbreviations that collide get their
    one-based row numbers.
    """
    texts = {name: escape_unprintable(name) for name in names}
    token_counts = Counter(token for text in texts.values() for token in set(_TOKEN.findall(text)))
    abbreviations = {
        name: _drop_tokens(text, token_counts, max_length) for name, text in texts.items()
    }
    abbreviation_counts = Counter(abbreviations.values())
    for row, (name, text) in enumerate(abbreviations.items(), 1):
        if abbreviation_counts[text] > 1 and text != name:
            abbreviations[name] = f"{_truncate_middle(text, max_length - len(f' #{row}'))} #{row}"
    return abbreviations


def _drop_tokens(text: str, token_counts: Counter[str], max_length: int) -> str:
    tokens = _TOKEN.findall(text)
    repeated = {
        current for current, following in pairwise(tokens) if following.startswith(current[:-1])
    }
    drop_order = sorted(
        dict.fromkeys(tokens), key=lambda token: (token not in repeated, -token_counts[token])
    )
    for dropped in drop_order[:-1]:
        if len(text) <= max_length:
            break
        tokens = [_ELLIPSIS if token == dropped else token for token in tokens]
        text = re.sub(f"{_ELLIPSIS}+", _ELLIPSIS, "".join(tokens))
    return _truncate_middle(text, max_length)


def _truncate_middle(text: str, max_length: int) -> str:
    prefix_length = (max_length - 1) // 2
    return (
        text
        if len(text) <= max_length
        else f"{text[:prefix_length]}{_ELLIPSIS}{text[prefix_length + 1 - max_length :]}"
    )
