"""Systolix's Python API: from a trained CNN to verified FPGA hardware.

The public names are listed in `__init__.pyi`, and each is imported on first use. Each public
function is wrapped to validate its arguments against its annotations and to protect its input files
from being overwritten.
"""

from types import FunctionType

import lazy_loader

import systolix_model  # noqa: F401 - Disables telemetry, before the user's own imports too.

_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    attribute = _import(name)
    if isinstance(attribute, FunctionType):
        from systolix_model.support.arguments import validate_arguments

        from .api.input_tracking import track_inputs
        from .api.ir_dump import handle_dump_ir

        attribute = track_inputs(validate_arguments(handle_dump_ir(attribute)))
        # pickle looks functions up by name, and must find the wrapper.
        attribute.__module__, attribute.__name__, attribute.__qualname__ = __name__, name, name
    globals()[name] = attribute
    return attribute
