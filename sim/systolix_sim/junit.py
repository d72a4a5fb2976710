"""Writes verification results as JUnit XML, for CI systems to display."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from systolix_model.support.files import replace_atomically
from systolix_model.support.paths import redact_paths

from .verdict import Verdict

_METRIC_NAMES = ("seed", "outputs", "constant", "mismatches", "cycles", "macs", "multipliers")


def write_junit(
    verdicts: Sequence[Verdict], path: Path, command: Callable[[Verdict], str] | None = None
) -> None:
    """Write one test case per verdict. `command` returns the line that reproduces a failure."""
    root = ElementTree.Element("testsuites")
    suite = _add_element(
        root,
        "testsuite",
        name="systolix",
        tests=len(verdicts),
        failures=sum(not verdict.passed for verdict in verdicts),
        errors=0,
        time=f"{sum(verdict.seconds for verdict in verdicts):.3f}",
    )
    for verdict in verdicts:
        class_name = f"systolix.{verdict.simulator}"
        case = _add_element(
            suite,
            "testcase",
            classname=class_name,
            name=verdict.name,
            time=f"{verdict.seconds:.3f}",
        )
        if not verdict.passed:
            reproduction = f"\nReproduce with: {command(verdict)}" if command else ""
            _add_element(case, "failure", message=verdict.failure).text = _sanitize_text(
                f"{verdict.failure}{reproduction}"
            )
        # Jenkins' schema allows no properties in a test case.
        metrics = ((name, getattr(verdict, name)) for name in _METRIC_NAMES)
        _add_element(case, "system-out").text = "\n".join(
            f"{name}={value}" for name, value in metrics if value is not None
        )
    ElementTree.indent(root)
    with replace_atomically(path) as temporary_path:
        ElementTree.ElementTree(root).write(temporary_path, encoding="utf-8", xml_declaration=True)


def _add_element(
    parent: ElementTree.Element, tag: str, **attributes: object
) -> ElementTree.Element:
    return ElementTree.SubElement(
        parent, tag, {name: _sanitize_text(value) for name, value in attributes.items()}
    )


def _sanitize_text(value: object) -> str:
    """Shorten absolute paths, and replace the characters that XML forbids even when escaped."""
    text = redact_paths(str(value))
    return re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
