"""The first stage of the flow: loads models and their input data from users' files.

`models.load_model` is the entry point for models. It dispatches to `presets`, `single_layer` and
the TOML `description`, which use `builders`, or to the `onnx` and `tflite` importers.
`inputs.dataset.open_dataset` opens the samples for a model.
"""

from .inputs.dataset import Dataset, open_dataset
from .models import load_model
from .options import ModelOptions, Source

__all__ = ["Dataset", "ModelOptions", "Source", "load_model", "open_dataset"]
