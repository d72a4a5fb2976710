"""The FPGAs that `systolix synth` and `systolix estimate` support, and their capacities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from systolix_model.support.errors import SystolixError, format_option

SPEED_GRADES = (6, 7, 8)

Family = Literal["ecp5", "xc7", "gowin", "nexus"]

_RESOURCE_NAMES = {"dsp": "DSPs", "bram": "block RAMs", "lut": "LUTs", "ff": "flip-flops"}


@dataclass(frozen=True, kw_only=True)
class Device:
    """An FPGA's capacity. DSPs are at least 18x18, block RAMs 18 kbit; `None` is no limit."""

    name: str
    family: Family
    dsp: int | None = None
    bram: int | None = None
    lut: int | None = None
    ff: int | None = None
    bus_bits: int = 128
    """The width of the widest memory port."""
    has_cpu: bool = False
    """Whether a CPU and a DRAM controller are built in."""
    nextpnr: tuple[str, ...] = ()
    """The nextpnr options that select this part. Empty if it cannot be routed."""

    def find_exceeded_limits(self, required: Mapping[str, int]) -> list[str]:
        """Describe each resource in `required` that exceeds the capacity, as "9 DSPs (of 8)"."""
        return [
            f"{count:,} {_RESOURCE_NAMES[resource]} (of {limit:,})"
            for resource, count in required.items()
            if (limit := getattr(self, resource)) is not None and count > limit
        ]

    def check_fit(self, required: Mapping[str, int]) -> None:
        if exceeded := self.find_exceeded_limits(required):
            raise SystolixError(
                f"the core does not fit {self.name}: it needs {' and '.join(exceeded)}; "
                f"a model's estimate for {format_option('device', self.name)} "
                "lists the cores that do"
            )


def _make_ecp5_device(size: int, *, dsp: int, bram: int, lut: int) -> Device:
    options = (f"--{size}k", "--package", "CABGA381")
    return Device(
        name=f"ecp5-{size}f", family="ecp5", dsp=dsp, bram=bram, lut=lut, ff=lut, nextpnr=options
    )


DEVICES = {
    device.name: device
    for device in (
        _make_ecp5_device(85, dsp=156, bram=208, lut=83_640),
        _make_ecp5_device(45, dsp=72, bram=108, lut=43_848),
        _make_ecp5_device(25, dsp=28, bram=56, lut=24_288),
        Device(name="xc7", family="xc7"),
        Device(name="xc7a35t", family="xc7", dsp=90, bram=100, lut=20_800, ff=41_600),
        Device(name="xc7a100t", family="xc7", dsp=240, bram=270, lut=63_400, ff=126_800),
        Device(
            name="xc7z020",
            family="xc7",
            dsp=220,
            bram=280,
            lut=53_200,
            ff=106_400,
            bus_bits=64,
            has_cpu=True,
        ),
        Device(name="gowin", family="gowin"),
        Device(name="gw2a-18", family="gowin", dsp=48, bram=46, lut=20_736, ff=15_552),
        Device(name="nexus", family="nexus"),
        Device(name="lifcl-40", family="nexus", dsp=56, bram=84, lut=32_256, ff=32_256),
    )
}


def find_device(name: str) -> Device:
    if name.lower() not in DEVICES:
        raise SystolixError(f"unknown device {name!r}; choose from {', '.join(DEVICES)}")
    return DEVICES[name.lower()]
