"""The back end's Verilog equals Amaranth's own output, by the proof of `formal.equivalence`."""

import operator
import re
from dataclasses import replace
from random import Random

import pytest
from amaranth import Array, Cat, Const, Module, Mux, Shape, Signal, signed
from amaranth.lib import data, enum, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from formal.equivalence import TOP, prove_blocks, translate_component
from support.cores import TINY
from support.exports import run_verilator
from systolix_hw.rtl.core import Core
from systolix_hw.verilog.generated import get_verilog
from systolix_model.support.errors import SystolixError

BINARY_OPERATORS = (
    *(operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor),
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
)
UNARY_METHODS = ("__neg__", "__invert__", "__abs__", "any", "all", "xor", "bool", "as_unsigned")


class Color(enum.Enum, shape=2):
    RED, GREEN, BLUE = range(3)


PAIR = data.StructLayout({"low": 2, "high": signed(3)})
LAYOUTS = (
    data.StructLayout({"color": Color, "empty": 0, "pairs": data.ArrayLayout(PAIR, 2)}),
    data.UnionLayout({"pair": PAIR, "word": 7}),
)


class RandomLogic(wiring.Component):
    """Random expressions and statements of every kind that the back end supports."""

    def __init__(self, seed, output_count):
        self._random = Random(seed)
        inputs = {f"i{n}": In(Shape(1 + n // 2, signed=n % 2 == 1)) for n in range(10)}
        shapes = [self._choose_shape() for _ in range(output_count)]
        super().__init__(inputs | {f"o{n}": Out(shape) for n, shape in enumerate(shapes)})
        self._leaves = [getattr(self, name) for name in inputs]
        self._outputs = [getattr(self, f"o{n}") for n in range(output_count)]

    def _choose_shape(self):
        return Shape(self._random.randint(1, 9), signed=self._random.random() < 0.5)

    def _make_index(self, width):
        return self._make_value(1).as_unsigned()[: self._random.randint(0, width)]

    def _make_value(self, depth):
        random = self._random
        if depth == 0:
            constant = Const(random.choice([0, -1, random.getrandbits(9)]), self._choose_shape())
            return random.choice([constant, *random.sample(self._leaves, 4)])
        left, right = (self._make_value(random.randrange(depth)) for _ in range(2))
        start, stop = sorted(random.randint(0, len(left)) for _ in range(2))
        makers = [
            *[lambda: random.choice(BINARY_OPERATORS)(left, right)] * 6,
            lambda: getattr(left, random.choice(UNARY_METHODS))(),
            lambda: left.as_signed() if len(left) else left,
            lambda: left[start:stop],
            lambda: Cat(left, right),
            lambda: left.replicate(random.randint(1, 3)),
            lambda: Mux(self._make_value(depth - 1), left, right),
            lambda: left << self._make_index(2),
            lambda: left >> self._make_index(3),
            lambda: left >> random.randint(0, 5),
            # Beyond the end of a signed value, Amaranth's RTLIL disagrees with its simulator.
            lambda: left.as_unsigned().bit_select(self._make_index(4), random.randint(1, 3)),
            lambda: left.as_unsigned().word_select(self._make_index(4), random.randint(1, 3)),
            lambda: Array([left, right, self._make_value(0)])[self._make_index(2)] | 0,
            lambda: left.matches("".join(random.choices("01-", k=len(left)))),
        ]
        return random.choice(makers)()

    def _add_statement(self, m, domain, signal, depth):
        random = self._random
        kind = random.choice(["assign", "if", "switch"]) if depth else "assign"
        if kind == "assign":
            start, stop = sorted(random.randint(0, len(signal)) for _ in range(2))
            low, high = signal[:start], signal[start:]
            index = random.choice(self._leaves[:6:2])
            targets = [signal, signal[start:stop], Cat(high, low), signal.word_select(index, 2)]
            target = random.choice([signal, *targets, Array([low, high])[index]])
            value = self._make_value(3)
            is_held = domain == "sync" and random.random() < 0.3
            m.d[domain] += target.eq(Mux(self._make_value(1), value, target) if is_held else value)
        elif kind == "if":
            for branch in [m.If, m.Elif, lambda _: m.Else()][: random.randint(1, 3)]:
                with branch(self._make_value(1)):
                    self._add_statements(m, domain, signal, depth - 1)
        else:
            with m.Switch(self._leaves[4]):
                for patterns in random.choices([(0,), (1,), (5,), (2, 7), ("1--",), ()], k=3):
                    with m.Case(*patterns):
                        self._add_statements(m, domain, signal, depth - 1)
                with m.Default():
                    self._add_statements(m, domain, signal, depth - 1)

    def _add_statements(self, m, domain, signal, depth):
        for _ in range(self._random.randint(0, 2)):
            self._add_statement(m, domain, signal, depth)

    def elaborate(self, platform):
        random, top = self._random, Module()
        for number, output in enumerate(self._outputs):
            # Each block has no signature, and reads signals of the top and of earlier blocks.
            top.submodules[f"block{number}"] = m = Module()
            domain = random.choice(["comb", "sync"])
            if random.random() < 0.3:
                signal = Signal(random.choice(LAYOUTS), name="final").as_value()
            else:
                init, reset_less = random.randint(0, 1), random.random() < 0.5
                signal = Signal(random.randint(1, 9), name="x", init=init, reset_less=reset_less)
            # A register that is never assigned would be a constant in only one of the designs.
            m.d[domain] += signal.eq(self._make_value(3))
            self._add_statements(m, domain, signal, 2)
            if domain == "sync":
                self._leaves += [signal[:2], signal[-3:].as_signed()]
            m.d.comb += output.eq(signal ^ self._make_value(3))
        return top


class Memories(wiring.Component):
    """A ROM, a RAM with contents and byte enables, and a RAM that relies on initial zeros."""

    address: In(3)
    word: In(16)
    enable: In(2)
    words: Out(16).array(3)

    def elaborate(self, platform):
        m = Module()
        m.submodules.rom = rom = Memory(shape=signed(16), depth=8, init=[-1, 2, -300])
        m.submodules.ram = ram = Memory(shape=16, depth=8, init=range(8))
        m.submodules.zeros = zeros = Memory(shape=16, depth=8, init=[], attrs={"zero_init": 1})
        for write in (ram.write_port(granularity=8), zeros.write_port()):
            m.d.comb += write.addr.eq(self.address[:2] * self.enable), write.data.eq(~self.word)
            m.d.comb += write.en.eq(self.enable)
        reads = rom.read_port(), ram.read_port(), zeros.read_port(domain="comb")
        for read, word in zip(reads, self.words, strict=True):
            m.d.comb += read.addr.eq(self.address), word.eq(read.data)
        return m


@pytest.fixture(scope="module")
def core():
    return translate_component(Core(TINY))


def inject_fault(translation, module, pattern, replacement):
    """Replace the first match of `pattern` in the module whose name ends with `module`."""
    start = translation.verilog.index(f"{module} (\n")
    end = translation.verilog.index("endmodule", start)
    body, count = re.subn(pattern, replacement, translation.verilog[start:end], count=1)
    assert count == 1, f"{module} has no match for {pattern}"
    verilog = translation.verilog[:start] + body + translation.verilog[end:]
    return replace(translation, verilog=verilog)


def list_failures(results):
    return {block for block, is_proved in results.items() if not is_proved}


def test_each_block_of_core_equals_reference(core, tmp_path):
    results = prove_blocks(core, tmp_path)
    assert list_failures(results) == set()
    clocked_modules = [module for module in get_verilog(TINY).modules if "always" in module.text]
    assert results.keys() >= {path for module in clocked_modules for path in module.instances}


def test_proof_detects_translation_faults_in_core(core, tmp_path):
    faults = {
        "output_unit.lane0.rounder": ("rounder", r"< \$signed", "< $unsigned"),
        "accumulators": ("accumulators", r"\{\{(\d+)\{\w+\[\d+\]\}\}, ", r"{\1'd0, "),
        "control_registers": ("control_registers", r"(?s)(initial.*?) = 1'b1;", r"\1 = 1'b0;"),
        "axi_write_port": ("axi_write_port", r"if \(rst\) begin\n.*\n", "if (rst) begin\n"),
        "im2col_buffer": ("im2col_buffer", r"if \((\w+)\[1\]\)", r"if (\1[0])"),
        "loader": ("loader", "posedge", "negedge"),
    }
    for module, *edit in faults.values():
        core = inject_fault(core, f"{TOP}__{module}", *edit)
    results = prove_blocks(core, tmp_path, blocks=[*faults, "axi_read_port"])
    assert list_failures(results) == faults.keys()


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 9))]
)
def test_random_logic_equals_reference_and_passes_lint(seed, tmp_path):
    translation = translate_component(RandomLogic(seed, output_count=100))
    assert list_failures(prove_blocks(translation, tmp_path)) == set()
    lint = run_verilator("--lint-only", "-Wall", "actual.v", directory=tmp_path, check=False).stdout
    assert not re.findall(r"%(?:Warning-WIDTH|Error(?!: Exiting)).*", lint)


def test_memory_contents_equal_reference(tmp_path):
    translation = translate_component(Memories())
    assert "zeros[7] = 16'h0;" in translation.verilog
    assert prove_blocks(translation, tmp_path) == {"": True}
    faulty = inject_fault(translation, TOP, r"rom\[2\] = 16'hfed4", "rom[2] = 16'h12c")
    assert prove_blocks(faulty, tmp_path) == {"": False}
    faulty = inject_fault(translation, TOP, r"zeros\[7\] = 16'h0", "zeros[7] = 16'h3")
    assert prove_blocks(faulty, tmp_path) == {"": False}


class AndGate(wiring.Component):
    a: In(2)
    y: Out(1)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.y.eq(self.a[0] & self.a[1])
        return m


def test_proof_rejects_combinational_loop(tmp_path):
    """A loop can make the miter's constraints contradictory, which would prove anything."""
    translation = translate_component(AndGate())
    assert prove_blocks(translation, tmp_path) == {"": True}
    faulty = inject_fault(translation, TOP, r"a\[0\] & a\[1\]", "y ^ a[0] ^ a[0] ^ 1'b1")
    with pytest.raises(SystolixError, match="check -assert"):
        prove_blocks(faulty, tmp_path)
