"""The last stage of the compiler: encodes a schedule as the memory image that the core reads."""

from collections.abc import Mapping
from io import BytesIO

from ..spec import isa
from ..spec.isa import AddressSpace
from .commands import Address
from .program import HostBuffer, Program
from .schedule import Schedule
from .tensor_buffers import TensorBuffer
from .watchdog import compute_cycle_limit


def encode_schedule(schedule: Schedule) -> Program:
    memory, types = schedule.memory, schedule.types

    def make_host_buffers(buffers: Mapping[str, TensorBuffer]) -> dict[str, HostBuffer]:
        return {
            name: HostBuffer(
                offset=memory.resolve_address(Address(buffer)),
                shape=(buffer.grid[0], *types.shapes[name]),
                pitch=buffer.pitch,
                word_bytes=buffer.value_bytes,
                format=types.formats[name],
            )
            for name, buffer in buffers.items()
        }

    return Program(
        core=schedule.core,
        image=_build_image(schedule),
        inputs=make_host_buffers(schedule.inputs),
        outputs=make_host_buffers(schedule.outputs),
        layers=schedule.layers,
        commands=schedule.commands,
        memory=memory,
        cycle_limit=compute_cycle_limit(schedule.commands, schedule.core),
    )


def get_header_fields(schedule: Schedule | Program) -> dict[str, int]:
    """The field values of the header instruction."""
    memory = schedule.memory
    return {
        "fingerprint": schedule.core.fingerprint,
        "instructions": memory.command_count,
        "inputs": memory.get_space_offset(AddressSpace.INPUTS),
        "outputs": memory.get_space_offset(AddressSpace.OUTPUTS),
    }


def _build_image(schedule: Schedule) -> bytes:
    memory = schedule.memory
    starts = {space: memory.get_space_offset(space) for space in AddressSpace}
    # Written incrementally, since a list of the parts would be several times the image's size.
    image = BytesIO()
    image.write(_to_instruction_bytes(isa.HEADER(**get_header_fields(schedule))))
    for command in schedule.commands:
        field_values = command.get_field_values()
        if address := field_values.get("address"):
            space = memory.get_address_space(address)
            field_values["address"] = (
                space << isa.OFFSET_BITS | memory.resolve_address(address) - starts[space]
            )
        image.write(_to_instruction_bytes(command.instruction(**field_values)))
    image.write(bytes(memory.data_offset - image.tell()))
    image.writelines(segment.make_bytes() for segment in memory.segment_offsets)
    assert image.tell() == memory.data_offset + memory.data_bytes
    image.write(bytes(memory.image_bytes - image.tell()))
    return image.getvalue()


def _to_instruction_bytes(word: int) -> bytes:
    return word.to_bytes(isa.INSTRUCTION_BYTES, "little")
