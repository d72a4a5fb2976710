from xml.etree import ElementTree

import matplotlib
import pytest

from support.report_networks import make_single_conv_network, quantize_and_compare
from systolix_model.analysis import sweep_widths
from systolix_model.graph.model import Model
from systolix_model.load.builders import conv, network
from systolix_model.report import charts
from systolix_model.report.figures import write_figures
from systolix_model.support.errors import SystolixError

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def points():
    net, x = make_single_conv_network()
    model = Model(network=net)
    return sweep_widths(model, x, x, model.recipe, bits=(8, 4, 6))


def test_write_figures_writes_all_png_files(tmp_path, points):
    paths = write_figures(
        tmp_path, quantize_and_compare(*make_single_conv_network((2, 3, 4, 5))), sweep=points
    )
    names = ["bits", "layers", "conv1_channels", "conv1_histogram", "conv1_maps"]
    assert paths == tuple(tmp_path / f"{name}.png" for name in names)
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in paths)


def test_layer_name_is_not_parsed_as_path_or_tex(tmp_path):
    net, x = make_single_conv_network()
    step = conv(net.layers[0].weights, layout="pytorch", name="../$x^$")
    with matplotlib.rc_context({"text.usetex": True}):
        paths = write_figures(
            tmp_path, quantize_and_compare(network(x.shape[1:], step), x), format="svg"
        )
    assert {path.parent for path in paths} == {tmp_path}
    assert all("../$x^$" in "".join(ElementTree.parse(path).getroot().itertext()) for path in paths)


def test_write_figures_preserves_user_file(tmp_path, points):
    (tmp_path / "bits.svg").write_text("mine")
    with pytest.raises(SystolixError, match="force=True"):
        write_figures(tmp_path, None, sweep=points, format="svg")
    assert (tmp_path / "bits.svg").read_text() == "mine"


def test_charts_plot_measured_values(points):
    plotted = charts.plot_error_by_width(points).axes[0].lines[0].get_xydata().tolist()
    assert plotted == sorted([point.bits, point.score.sqnr_db] for point in points)

    (layer,) = quantize_and_compare(*make_single_conv_network()).layers
    by_layer = {
        line.get_label(): line.get_xdata()[0]
        for line in charts.plot_error_by_layer([layer]).axes[0].lines
    }
    assert by_layer["in the network"] == layer.error.sqnr_db
    assert by_layer["own: weights"] == layer.own.weights.sqnr_db
    by_channel = charts.plot_error_by_channel(layer, "conv").axes[0].lines[0].get_ydata()
    assert by_channel.tolist() == layer.channel_sqnr_db.tolist()

    axes = charts.plot_histogram(layer, "conv").axes[0]
    low, high = (line.get_xdata()[0] for line in axes.lines)
    assert (low, high) == (layer.format.min_value, layer.format.max_value)
    assert axes.get_xlim()[0] < low < high < axes.get_xlim()[1]
