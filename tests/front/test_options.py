"""Every option is applied, rejected, or reported as having no effect."""

import pytest

import systolix
from support.qonnx_graphs import QonnxWriter


@pytest.fixture
def trained_model(working_directory):
    """A QONNX model. The second layer's output scale is not a power of two, so needs a
    multiplier.
    """
    graph = QonnxWriter(1, 3, 8, 8)
    x = graph.add_quant("x", 0.25, 6)
    for name, scale in (("first", 0.25), ("second", 0.3)):
        x = graph.add_quant(
            graph.Conv(x, graph.add_quant(graph.make_weights(3, 3, 3, 3), 1 / 16, 4), name=name),
            scale,
            4,
        )
    graph.Conv(x, graph.make_weights(2, 3, 1, 1))
    return graph.save(working_directory)


def test_activation_none_is_rejected_unless_model_is_weights_file(classifier):
    systolix.save(systolix.quantize("w.npy", "x.npy"), "m.sxq")
    net = systolix.network((3, 8, 8), systolix.conv("w.npy"))
    for model in ("alexnet-conv1", "m.sxq", "net.onnx", net):
        with pytest.raises(systolix.SystolixError, match="activation= applies to a weights file"):
            systolix.prepare(model, activation=None)


def test_saved_model_rejects_disabling_raw_pixels(working_directory):
    model = systolix.quantize("w.npy", "cat.jpg", preprocess="unit", raw_pixels=True)
    with pytest.raises(systolix.SystolixError, match="raw_pixels=False contradicts"):
        systolix.prepare(model, raw_pixels=False)


def test_preprocessing_logs_note_for_preset_without_image(caplog):
    systolix.prepare("alexnet-conv1", preprocess="unit")
    assert "applies only to images" not in caplog.text
    systolix.prepare("alexnet-conv3", preprocess="unit")
    assert "applies only to images" in caplog.text


def test_pin_overrides_trained_formats(trained_model):
    def quantize_with_pins(**pin):
        pins = {target.replace("__", "."): value for target, value in pin.items()}
        return systolix.prepare(trained_model, "data.npy", pin=pins).fixed

    assert "second" in quantize_with_pins().channel_params
    widths = quantize_with_pins(first__weight_bits=3, second__output_bits=8)
    assert {weight_format.bits for weight_format in widths.core_layers[0].weight_formats} == {3}
    assert widths.formats["second"].bits == 8
    pinned = quantize_with_pins(second__output="Q4.4", second__output_bits=5)
    assert pinned.formats["second"] == systolix.Format.parse("Q4.4")
    assert "second" not in pinned.channel_params


@pytest.mark.parametrize(
    ("options", "is_noted"),
    [
        ("--weight-bits 5", True),
        ("--bits 12", True),
        ("--output-format fxp-s8/4", True),
        ("--rounding floor", True),
        ("--weight-bits 5 --pin first.weight_bits=5", False),
    ],
)
def test_option_overridden_by_every_layer_logs_note(cli, trained_model, options, is_noted):
    outcome = cli(f"run model.onnx --layers first -i x.npy {options}")
    assert (f"{options} changes no layer" in outcome.err) == is_noted


def test_deployment_reports_sample_kind(cli):
    assert "w on 40 calibration samples: SQNR" in cli("quantize w.npy --data data.npy -o m.sxq").out
    assert cli.run_json("compile m.sxq -o a")["on_calibration_data"]
    assert cli.run_json("compile m.sxq -o a -i data.npy")["on_calibration_data"]
    printed = cli("compile m.sxq -o a -i x.npy").out
    assert "w on 2 samples: SQNR" in printed
    assert "fitted" not in printed
