"""Runs each page's examples in order, in an empty directory. See `support.examples` for marks."""

import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

from support.examples import parse_examples
from systolix.cli import invoke
from systolix.cli import systolix as commands

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
SLOW_PAGES = [
    page
    for page in PAGES
    if any("slow" in example.marks for example in parse_examples(ROOT / page))
]


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def run_page(page, *, skipped_marks):
    namespace = {"__name__": "__example__"}
    for example in parse_examples(ROOT / page):
        location, status = f"{page}:{example.line}", int(example.marks.get("exit", 0))
        if example.marks.keys() & skipped_marks:
            for arguments in example.systolix_arguments:
                check_options_exist(arguments, location)
        elif "file" in example.marks:
            file = Path(example.marks["file"])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(example.text)
        elif example.language == "python":
            exec(compile("\n" * example.line + example.text, ROOT / page, "exec"), namespace)
        elif "shell" in example.marks:
            for command in example.commands:
                assert subprocess.run(["bash", "-c", command]).returncode == status, (
                    location,
                    command,
                )
        else:
            for arguments in example.systolix_arguments:
                assert invoke(arguments) == status, (location, arguments)


def check_options_exist(arguments, location):
    command = commands
    if arguments and not arguments[0].startswith("-"):
        assert arguments[0] in commands.commands, location
        command, arguments = commands.commands[arguments[0]], arguments[1:]
    context = click.Context(command, **commands.context_settings)
    command.make_parser(context).parse_args(arguments)


@pytest.mark.parametrize("page", PAGES)
def test_page_examples_run(page):
    run_page(page, skipped_marks={"skip", "slow"})


@pytest.mark.long
@pytest.mark.parametrize("page", SLOW_PAGES)
def test_slow_page_examples_run(page):
    run_page(page, skipped_marks={"skip"})


@pytest.mark.parametrize(
    "block",
    [
        "```python\nassert False\n```",
        "```console\n$ systolix run missing.onnx\n```",
        "<!-- example: exit 1 -->\n```console\n$ systolix --help\n```",
        "<!-- example: skip -->\n```console\n$ systolix run mine.onnx \\\n  --no-such-option\n```",
        "<!-- example: shell -->\n```console\n$ false\n```",
        "<!-- example: skipp -->\n```python\n```",
    ],
)
def test_failing_example_is_detected(tmp_path, block):
    (tmp_path / "page.md").write_text(block)
    with pytest.raises((AssertionError, click.NoSuchOption)):
        run_page(tmp_path / "page.md", skipped_marks={"skip"})
