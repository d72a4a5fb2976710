"""Parses the examples (fenced code blocks) of a Markdown page.

A comment on the line before a fenced block, such as `<!-- example: slow, exit 1 -->`, marks it:

    skip        not run, because it is only an illustration or needs the reader's own file
    slow        run only by `make test-long`
    file NAME   written to that file
    exit N      its commands must end with this status
    shell       bash runs all its `$` lines, and not only those that call `systolix`
"""

import re
import shlex
from dataclasses import dataclass
from itertools import pairwise, takewhile

from markdown_it import MarkdownIt

_MARKS = {"skip", "slow", "file", "exit", "shell"}
_COMMENT = re.compile(r"<!--\s*example:(.*?)-->", re.DOTALL)


@dataclass(frozen=True)
class Example:
    line: int
    language: str
    text: str
    marks: dict[str, str]

    @property
    def commands(self):
        """The command after each `$` prompt of a console block."""
        joined = self.text.replace("\\\n", " ") if self.language == "console" else ""
        return re.findall(r"^\$ (.*)", joined, re.MULTILINE)

    @property
    def systolix_arguments(self):
        """The arguments of each `systolix` command, up to any pipe or redirection."""
        calls = [re.match(r"(?:\S*/)?systolix( .*|$)", command) for command in self.commands]
        argument_lists = [shlex.split(call[1], comments=True) for call in calls if call]
        return [
            list(takewhile(lambda argument: argument[:1] not in tuple("|>&;"), arguments))
            for arguments in argument_lists
        ]


def parse_examples(page):
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [
        Example(token.map[0] + 1, token.info.strip(), token.content, _parse_marks(previous_token))
        for previous_token, token in pairwise([None, *tokens])
        if token.type == "fence"
    ]


def _parse_marks(token):
    comment = token and token.type == "html_block" and _COMMENT.search(token.content)
    marks = (
        dict(mark.strip().partition(" ")[::2] for mark in comment[1].split(",")) if comment else {}
    )
    assert marks.keys() <= _MARKS, f"unknown mark in {token.content}"
    return marks
