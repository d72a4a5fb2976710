"""One trained model of each kind of file, from a photograph to the default core's RTL."""

import shutil

import pytest

import systolix
from support.cores import DEFAULT

KINDS = {
    "float ONNX classifier": ("mobilenet_v3_small.onnx", {"preprocess": "imagenet"}),
    "float ONNX detector": (
        "ultraface.onnx",
        {"mean": 127 / 255, "std": 128 / 255, "resize": "stretch"},
    ),
    "QDQ ONNX": ("vww_int8_tf2onnx.onnx", {}),
    "QONNX": ("espcn_qonnx.onnx", {"preprocess": "unit", "resize": "crop"}),
    "float TFLite": ("resnet8_float.tflite", {"preprocess": "raw"}),
    "int8 TFLite": ("vww_int8.tflite", {}),
}
CALIBRATION_PHOTOS = 16
MIN_SQNR_DB = 12
"""Low, since so few photographs calibrate poorly. It only shows that outputs track float."""


@pytest.mark.parametrize(("file", "options"), KINDS.values(), ids=KINDS)
def test_trained_model_matches_golden_and_tracks_float(shared_data, tmp_path, file, options):
    photos, model = shared_data / "photos", shared_data.parent / "models" / file
    for photo in sorted(photos.glob("calibrate/*.jpg"))[:CALIBRATION_PHOTOS]:
        shutil.copy(photo, tmp_path)
    job = systolix.prepare(model, photos / "evaluate" / "000.jpg", data=tmp_path, **options)
    verdict = systolix.verify(job, every_layer=False)
    verdict.check()
    assert (verdict.core, verdict.programs, verdict.constant) == (DEFAULT, 1, None)
    assert systolix.compare(job).sqnr_db >= MIN_SQNR_DB
