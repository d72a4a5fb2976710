"""Inspects compiled programs: decodes their images, and names the code paths that they take."""

from collections import defaultdict
from itertools import groupby

from systolix_hw.compiler.commands import Im2col, Load, SetWindow, Store
from systolix_hw.compiler.tensor_buffers import TensorBuffer
from systolix_hw.spec import isa
from systolix_hw.spec.isa import Destination, Mode, Operation


def decode_instructions(code):
    """Yield each instruction in `code`, with the values of its fields."""
    by_opcode = {instruction.opcode: instruction for instruction in isa.INSTRUCTIONS}
    for start in range(0, len(code), isa.INSTRUCTION_BYTES):
        word = int.from_bytes(code[start : start + isa.INSTRUCTION_BYTES], "little")
        instruction, values = by_opcode[word % (1 << isa.OPCODE_BITS)], {}
        for field, offset in zip(instruction.fields, instruction.offsets, strict=True):
            stored = (word >> offset) % (1 << field.bits)
            is_negative = field.signed and stored >> field.bits - 1
            values[field.name] = stored + field.bias - (is_negative << field.bits)
        yield instruction, values


def filter_commands(program, command_type):
    return [command for command in program.commands if isinstance(command, command_type)]


def iter_output_tiles(program):
    """Yield the `Im2col` commands of each output tile, each with the current `SetWindow`."""
    output_tile, window = [], None
    for command in program.commands:
        if isinstance(command, SetWindow):
            window = command
        elif isinstance(command, Im2col):
            output_tile.append((window, command))
        elif isinstance(command, Store) and output_tile:
            yield output_tile
            output_tile = []


def get_code_paths(program):
    """For each layer, the names of the compiler and hardware features that it uses."""
    paths = defaultdict(set)
    input_tiles = {}
    for load in filter_commands(program, Load):
        if isinstance(load.address.base, TensorBuffer):
            if load.destination is Destination.WEIGHTS:
                paths[load.layer].add("a gate as weights")
            else:
                input_tiles[load.writes[0].region] = load.address.base, load.reads[0].box
    for output_tile in iter_output_tiles(program):
        paths[output_tile[0][1].layer] |= {
            *_iter_accumulation_paths(output_tile),
            *_iter_input_tile_paths(output_tile, input_tiles),
        }

    stores = filter_commands(program, Store)
    layer_runs = [layer for layer, _ in groupby(store.layer for store in stores)]
    for store in stores:
        if store.address.base is None:
            paths[store.layer].add(
                "strips" if layer_runs.count(store.layer) > 1 else "whole on chip"
            )
        elif any(store.layer == layer for layer, _ in program.scratch):
            paths[store.layer].add("scratch in memory")
    return paths


def _iter_accumulation_paths(output_tile):
    for window, im2col in output_tile:
        mode = window.mode.name.lower()
        yield mode
        if im2col.operation is Operation.SHIFT_ADD:
            yield f"{mode} digits"
        if im2col.operation is Operation.MAX:
            yield "pooled maximum" if window.pooled else "maximum"
        if window.pooled:
            yield "taps as rows"
        if window.unsigned:
            yield f"{mode} unsigned"
        if window.unsigned_weights:
            yield "unsigned gate"
    if {window.mode for window, _ in output_tile} >= {Mode.WINOGRAD, Mode.DEPTHWISE}:
        yield "depthwise in a winograd tile"


def _iter_input_tile_paths(output_tile, input_tiles):
    """A residual is a separate operand, so reading the same buffer for it is not a split."""
    boxes = defaultdict(set)
    for window, im2col in output_tile:
        for buffer, box in (
            input_tiles[read.region] for read in im2col.reads if read.region in input_tiles
        ):
            boxes[buffer, window.mode].add(box)
    for operand_boxes in boxes.values():
        if len({box[-1] for box in operand_boxes}) > 1:
            yield "input tiles split by words"
        if len({box[:-1] for box in operand_boxes}) > 1:
            yield "input tiles split by taps"
