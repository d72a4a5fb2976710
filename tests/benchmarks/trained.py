"""The pretrained networks that the benchmarks run. Their files are not in the repository."""

from dataclasses import dataclass

IMAGENET_OPTIONS = "--preprocess imagenet"


@dataclass(frozen=True)
class PretrainedNetwork:
    file: str
    options: str = ""
    """The command-line options for its image preprocessing."""
    takes_photos: bool = True
    """If false, it is calibrated and run on random data, which suffices for cycle counts."""

    @property
    def name(self):
        return self.file.partition(".")[0]

    @property
    def is_tflite(self):
        return self.file.endswith(".tflite")


PRETRAINED_NETWORKS = {
    network.name: network
    for network in (
        PretrainedNetwork("kws_int8.tflite", takes_photos=False),
        PretrainedNetwork("vww_int8.tflite"),
        PretrainedNetwork("resnet8_int8.tflite"),
        PretrainedNetwork("ad01_int8.tflite", takes_photos=False),
        PretrainedNetwork("mobilenet_v2_int8.tflite"),
        PretrainedNetwork("mobilenet_v2.onnx", IMAGENET_OPTIONS),
        PretrainedNetwork("mobilenet_v3_small.onnx", IMAGENET_OPTIONS),
        PretrainedNetwork("efficientnet_b0.onnx", IMAGENET_OPTIONS),
        PretrainedNetwork("resnet18.onnx", IMAGENET_OPTIONS),
        PretrainedNetwork(
            "yolox_nano.onnx", "--preprocess raw --channel-order bgr --resize stretch"
        ),
        PretrainedNetwork(
            "ultraface.onnx", f"--mean {127 / 255} --std {128 / 255} --resize stretch"
        ),
        PretrainedNetwork("espcn_qonnx.onnx", "--preprocess unit --resize crop"),
    )
}
