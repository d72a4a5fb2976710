"""Disables the telemetry of ONNX Runtime and the Hugging Face client."""

import os

TELEMETRY_VARIABLES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY")


def disable_telemetry() -> None:
    """Call before importing the libraries, which read the variables then. Existing values stay."""
    for variable in TELEMETRY_VARIABLES:
        os.environ.setdefault(variable, "1")
