"""The project's performance targets, in simulated cycles and bytes on the default core."""

from dataclasses import dataclass
from math import inf

import numpy as np
import pytest

import systolix
from support.cores import DEFAULT
from support.graphs import export_resnet18

long = pytest.mark.long
ESTIMATE_ERROR = 0.03


@dataclass(frozen=True)
class Target:
    """Limits for one model, on the benchmark memory or on one with `bandwidth`."""

    model: str
    bandwidth: float | None = None
    cycles: float = inf
    bytes: float = inf
    macs_per_multiplier: float = 0
    is_long: bool = False


TARGETS = [
    Target("alexnet-conv1", cycles=234_000),
    Target("alexnet-conv1", 4, cycles=260_000, bytes=600_000),
    Target("alexnet-conv2", macs_per_multiplier=2.6),
    Target("alexnet-conv3", macs_per_multiplier=3.3),
    Target("alexnet-conv4", macs_per_multiplier=3.3),
    Target("alexnet-conv5", macs_per_multiplier=3.3),
    Target("resnet18-conv1", cycles=503_139),
    Target("vww_int8.tflite", cycles=78_000),
    Target("kws_int8.tflite", cycles=26_000),
    Target("resnet8_int8.tflite", cycles=60_000),
    Target("ad01_int8.tflite", cycles=19_500),
    Target("vww_int8.tflite", 4),
    Target("kws_int8.tflite", 4),
    Target("resnet8_int8.tflite", 4),
    Target("ad01_int8.tflite", 4),
    Target("mobilenet_v2_int8.tflite", cycles=2_100_000, is_long=True),
    Target("mobilenet_v2_int8.tflite", 4, cycles=3_300_000, bytes=9_000_000, is_long=True),
    Target("resnet18.onnx", cycles=4_800_000, is_long=True),
    Target("resnet18.onnx", 4, cycles=6_500_000, bytes=23_000_000, is_long=True),
    *(
        Target(f"{name}.onnx", bandwidth, is_long=True)
        for name in ("mobilenet_v3_small", "efficientnet_b0", "yolox_nano", "ultraface")
        for bandwidth in (None, 4)
    ),
]


def prepare_job(model, request, tmp_path):
    """A trained model runs on noise in its input's usual range: cycles depend little on values."""
    if "." not in model:
        return systolix.prepare(model)
    data = request.getfixturevalue("shared_data")
    path = (
        export_resnet18(data, tmp_path)
        if model == "resnet18.onnx"
        else data.parent / "models" / model
    )
    shape = systolix.prepare(path).model.network.sole_input.shape
    x = np.random.default_rng(0).uniform(0, 255 if "yolox" in model else 1, (1, *shape))
    return systolix.prepare(path, x.astype(np.float32))


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(target, id=f"{target.model}-{target.bandwidth}", marks=[long] * target.is_long)
        for target in TARGETS
    ],
)
def test_model_meets_performance_target(target, request, tmp_path):
    job = prepare_job(target.model, request, tmp_path)
    verdict = systolix.verify(job, bandwidth=target.bandwidth)
    verdict.check()
    estimate = systolix.estimate(job, bandwidth=target.bandwidth)
    traffic_bytes = verdict.read_bytes + verdict.written_bytes
    print(
        f"{verdict.cycles:,} cycles ({estimate.cycles / verdict.cycles - 1:+.1%} estimated), "
        f"{traffic_bytes:,} bytes, {verdict.macs_per_multiplier:.2f} MACs a multiplier"
    )
    assert (verdict.core, verdict.programs) == (DEFAULT, 1)
    assert estimate.cycles == pytest.approx(verdict.cycles, rel=ESTIMATE_ERROR)
    assert verdict.cycles <= target.cycles
    assert traffic_bytes <= target.bytes
    assert verdict.macs_per_multiplier >= target.macs_per_multiplier
