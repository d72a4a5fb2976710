"""Breaks long expressions into lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

LINE_LENGTH = 100
INDENT = "  "

type Text = str | Group


@dataclass(frozen=True)
class Group:
    """`items` separated by spaces, between `prefix` and `suffix`. Lines break between items."""

    items: Sequence[Text]
    prefix: str = ""
    suffix: str = ""
    is_filled: bool = False
    """When broken, whether each line takes as many items as fit, or only one."""

    @cached_property
    def line(self) -> str:
        return self.prefix + " ".join(map(str, self.items)) + self.suffix

    def __str__(self) -> str:
        return self.line


def enclose_text(prefix: str, text: Text, suffix: str = "") -> Text:
    if isinstance(text, str):
        return prefix + text + suffix
    return Group(text.items, prefix + text.prefix, text.suffix + suffix, text.is_filled)


def break_lines(text: Text, indent: str) -> list[str]:
    """Lines of at most `LINE_LENGTH` characters where possible. Continuations are indented."""
    if isinstance(text, str) or len(indent) + len(text.line) <= LINE_LENGTH:
        return [indent + str(text)]
    items = [*text.items[:-1], enclose_text("", text.items[-1], text.suffix)]
    # The first item follows an opening bracket, but starts a new line after an assignment's `=`.
    lines = [indent + text.prefix.rstrip()] if text.prefix.endswith(("= ", "= {")) else []
    if not lines:
        items[0] = enclose_text(text.prefix, items[0])
    for index, item in enumerate(items):
        if text.is_filled and index and len(f"{lines[-1]} {item}") <= LINE_LENGTH:
            lines[-1] += f" {item}"
        else:
            lines += break_lines(item, indent + 2 * INDENT if lines else indent)
    return lines
