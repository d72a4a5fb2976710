"""Equalization: an inverse scale and a zero point for each channel of a hidden tensor.

Each channel then uses the whole range of the format. `scalability` finds the tensors that may have
them. Calibration records each channel's `extremes`, `importance` weights its error, and
`channel_ranges` chooses its range from both, within the `bounds` of the activation function.
`equalizer` applies this to a network.
"""

from .equalizer import Equalizer
from .extremes import ChannelExtremes

__all__ = ["ChannelExtremes", "Equalizer"]
