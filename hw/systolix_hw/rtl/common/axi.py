"""AXI4 and AXI4-Lite signatures, from the manager's side. `ar.addr` is the port `araddr`."""

from amaranth.lib.wiring import In, Out, Signature

from ...spec.isa import ADDRESS_BITS

BURST_INCR = 0b01
CACHE_NORMAL_UNBUFFERED = 0b0010
"""AxCACHE: only the memory may respond to a write, but an interconnect may resize a burst."""
PROT_SECURE_DATA = 0b000
"""AxPROT: an unprivileged, secure access to data."""


def _make_channel(**widths: int) -> Signature:
    payload = {name: Out(width) for name, width in widths.items()}
    return Signature({**payload, "valid": Out(1), "ready": In(1)})


def make_full_signature(data_bits: int) -> Signature:
    address = _make_channel(
        id=1, addr=ADDRESS_BITS, len=8, size=3, burst=2, lock=1, cache=4, prot=3
    )
    return Signature(
        {
            "aw": Out(address),
            "w": Out(_make_channel(data=data_bits, strb=data_bits // 8, last=1)),
            "b": In(_make_channel(id=1, resp=2)),
            "ar": Out(address),
            "r": In(_make_channel(id=1, data=data_bits, resp=2, last=1)),
        }
    )


def make_lite_signature(address_bits: int) -> Signature:
    address = _make_channel(addr=address_bits, prot=3)
    return Signature(
        {
            "aw": Out(address),
            "w": Out(_make_channel(data=32, strb=4)),
            "b": In(_make_channel(resp=2)),
            "ar": Out(address),
            "r": In(_make_channel(data=32, resp=2)),
        }
    )


def select_channels(bus: Signature, *names: str) -> dict:
    """Return the signature members of the channels `names` of `bus`."""
    return {name: bus.members[name] for name in names}
