from dataclasses import replace
from xml.etree import ElementTree

from support.small_models import make_tiny_layer
from systolix_sim.junit import write_junit
from systolix_sim.verify import verify


def test_junit_reports_verdicts_and_reproduction_commands(tmp_path):
    passed = verify(*make_tiny_layer())
    failed = replace(passed, name="<a & b>\0", seed=5, failure='layer "]]>" is wrong')
    write_junit(
        [passed, failed], tmp_path / "out.xml", lambda verdict: f"again --seed {verdict.seed}"
    )

    (suite,) = ElementTree.parse(tmp_path / "out.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    passed_case, failed_case = suite
    assert passed_case.find("failure") is None
    assert f"cycles={passed.cycles}" in passed_case.find("system-out").text.split()
    # Jenkins' schema, junit-10.xsd, allows only these elements and attributes.
    assert {child.tag for child in (*passed_case, *failed_case)} <= {"failure", "system-out"}
    assert {*passed_case.attrib, *failed_case.attrib} <= {"name", "classname", "time"}
    assert failed_case.get("name") == "<a & b>\ufffd"
    assert failed_case.find("failure").get("message") == failed.failure
    assert failed_case.find("failure").text.endswith("again --seed 5")


def test_junit_omits_absolute_paths(tmp_path, monkeypatch):
    for name in ("project/rtl", "my models"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    failure = f"layer '/head/Conv': {tmp_path}/project/rtl/core.v:7"
    command = f"systolix verify '{tmp_path}/my models/net.onnx' --rtl={tmp_path}/project/rtl"
    failed = replace(verify(*make_tiny_layer()), failure=failure)
    write_junit([failed], tmp_path / "project/out.xml", lambda _: command)
    assert ElementTree.parse("out.xml").find(".//failure").text.splitlines() == [
        "layer '/head/Conv': rtl/core.v:7",
        "Reproduce with: systolix verify 'net.onnx' --rtl=rtl",
    ]
