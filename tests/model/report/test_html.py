import base64
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from support.report_networks import (
    SPECIAL_CHARACTER_NAMES,
    make_mixed_network,
    make_single_conv_network,
    quantize_and_compare,
)
from systolix_model.analysis import sweep_widths
from systolix_model.formats import Rounding
from systolix_model.graph.model import Model
from systolix_model.load.builders import conv, network
from systolix_model.report.html import write_report
from systolix_model.support.errors import SystolixError

pytestmark = pytest.mark.filterwarnings("error")


class ParsedReport(HTMLParser):
    def __init__(self, directory, comparison, **options):
        super().__init__()
        self.tags, self.attributes, self.words = set(), [], []
        write_report(directory / "report.html", comparison, **options)
        self.source = (directory / "report.html").read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.words += data.split()

    def get_attribute_values(self, attribute):
        return [value for name, value in self.attributes if name == attribute]

    def get_chart_text(self):
        """Parsing the charts also shows that they are well formed."""
        charts = [
            uri for uri in self.get_attribute_values("src") if uri.startswith("data:image/svg")
        ]
        trees = [ElementTree.fromstring(base64.b64decode(uri.split(",")[1])) for uri in charts]
        return [text.strip() for tree in trees for text in tree.itertext()]


@pytest.fixture(scope="module")
def escaping_report(tmp_path_factory):
    net, x = make_mixed_network(SPECIAL_CHARACTER_NAMES)
    model, comparison = Model(network=net), quantize_and_compare(net, x, labels=[0, 1])
    points = sweep_widths(model, x, x, model.recipe, bits=(4, 8), roundings=list(Rounding))
    directory = tmp_path_factory.mktemp("report")
    return comparison, ParsedReport(directory, comparison, sweep=points, notes=["<i>synthetic</i>"])


def test_report_escapes_names_in_page_and_charts(escaping_report):
    _, page = escaping_report
    assert not page.tags & {"script", "i"}
    assert "<i>synthetic</i>" in page.text
    for name in SPECIAL_CHARACTER_NAMES[:3]:
        assert name in page.text
        assert {name, f"{name}: float values"} <= set(page.get_chart_text())
    assert r"??/\n\x00`é" in page.text


def test_report_is_self_contained(escaping_report):
    _, page = escaping_report
    assert all(source.startswith("data:image/") for source in page.get_attribute_values("src"))
    assert {link.removeprefix("#") for link in page.get_attribute_values("href")} == set(
        page.get_attribute_values("id")
    )
    assert "url(" not in page.source


def test_report_shows_measured_values(escaping_report):
    comparison, page = escaping_report
    assert f"SQNR {comparison.sqnr_db:.1f} dB" in page.text
    assert f"Accuracy, float {comparison.classification.float_accuracy:.0%}" in page.text
    for layer in comparison.layers:
        error = layer.error
        assert f"{error.sqnr_db:.1f} {error.max_error:.3g} {error.rms_error:.3g}" in page.text
        clip = f"clip range, {layer.format.min_value:.4g} to {layer.format.max_value:.4g})"
        assert any(text.endswith(clip) for text in page.get_chart_text())
    assert set(Rounding) <= set(page.get_chart_text())
    assert "calibration data" not in page.text


@pytest.mark.parametrize("weight", [0.0, 1.0], ids=["all zero", "exact"])
def test_report_marks_exact_layer(tmp_path, weight):
    net = network((1, 4, 4), conv(np.full((2, 1, 1, 1), weight), layout="pytorch"))
    x, model = np.arange(16.0).reshape(1, 1, 4, 4), Model(network=net)
    points = sweep_widths(model, x, x, model.recipe, bits=(8,))
    page = ParsedReport(tmp_path, quantize_and_compare(net, x), sweep=points)
    assert "SQNR exact" in page.text
    assert "channel, ▲ exact" in page.get_chart_text()
    assert not {"inf", "nan"} & set(page.words)


def test_report_marks_host_node_zero_signal_and_calibration_data(tmp_path):
    comparison = quantize_and_compare(*make_single_conv_network((2, 9)))
    (layer,) = comparison.layers
    on_host = replace(
        layer,
        kind="<LRN>",
        on_core=False,
        format=None,
        own=None,
        weight_formats=(),
        error=replace(layer.error, sqnr_db=-np.inf),
        channel_sqnr_db=np.full(3, -np.inf),
    )
    page = ParsedReport(tmp_path, replace(comparison, layers=(on_host,), on_calibration_data=True))
    for expected_text in (
        "<LRN>, on the host",
        "no signal",
        "Evaluated on calibration data",
        "sweep=",
    ):
        assert expected_text in page.text


def test_report_is_deterministic(tmp_path):
    comparison = quantize_and_compare(*make_single_conv_network())
    assert ParsedReport(tmp_path, comparison).source == ParsedReport(tmp_path, comparison).source


def test_write_error_names_path(tmp_path):
    (tmp_path / "directory").mkdir()
    with pytest.raises(SystolixError, match=r"cannot write .*directory"):
        write_report(tmp_path / "directory", quantize_and_compare(*make_single_conv_network()))
    assert [path.name for path in tmp_path.rglob("*")] == ["directory"]
