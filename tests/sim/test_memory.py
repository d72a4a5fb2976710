import numpy as np
import pytest

from support.cores import SMALLEST_BUFFERS
from support.small_models import make_tiny_network
from systolix_hw.compiler import compile_network
from systolix_model import golden
from systolix_sim.memory import GUARD_BYTES, PAGE_BYTES, SimulatedMemory


@pytest.fixture(scope="module")
def program():
    return compile_network(make_tiny_network()[0], SMALLEST_BUFFERS)[0]


@pytest.fixture(params=[False, True], ids=["default", "relocated"])
def memory(program, tmp_path, request):
    is_relocated = request.param
    memory = SimulatedMemory(program, tmp_path / "memory.bin", relocatable=is_relocated)
    memory.relocate_buffers(
        np.random.default_rng(0), move_inputs=is_relocated, move_outputs=is_relocated
    )
    assert (memory.outputs.extent.start >= program.memory_bytes) == is_relocated
    assert (memory.inputs.extent.start > memory.outputs.extent.stop) == is_relocated
    return memory


def test_stray_writes_detected_outside_outputs_and_scratch(program, memory, tmp_path):
    memory.prepare_run(golden.run(*make_tiny_network()), np.random.default_rng(0))
    file = np.memmap(tmp_path / "memory.bin")
    undetected = set()
    for offset in range(-GUARD_BYTES, memory.size + GUARD_BYTES):
        file[GUARD_BYTES + offset] ^= 1
        if memory.find_stray_write() != offset:
            undetected.add(offset)
        file[GUARD_BYTES + offset] ^= 1
    assert program.scratch
    assert len(memory.outputs.extent) == program.outputs["scores"].size
    assert undetected == {
        *memory.outputs.extent,
        *(index for _, span in program.scratch for index in span),
    }


def test_boundary_bases_make_buffers_cross_pages(program, memory):
    random = np.random.default_rng(0)
    bases = np.array([memory.draw_boundary_base(random) for _ in range(300)])
    assert not (bases % program.core.bus_bytes).any()
    assert GUARD_BYTES <= bases.min() < 1 << 31 < bases.max() < (1 << 32) - memory.size
    for span in (memory.inputs.extent, *(span for _, span in program.scratch)):
        assert ((bases + span[0]) // PAGE_BYTES != (bases + span[-1]) // PAGE_BYTES).any()
