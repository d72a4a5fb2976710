"""The form of the generated Verilog. `test_equivalence` checks its behavior."""

import inspect
import re
import shutil
import sys
from pathlib import Path

import pytest
from amaranth import ClockDomain, Instance, Module, Print, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from pyslang.ast import Compilation
from pyslang.syntax import SyntaxTree

import systolix_hw
import systolix_model
from support.cores import DEFAULT
from support.exports import compile_with_iverilog, run_process, run_verilator
from systolix_hw.rtl.common.copies import add_register_copy
from systolix_hw.rtl.rounder import Rounder
from systolix_hw.synth.tools import YOSYS
from systolix_hw.verilog.emit import convert
from systolix_hw.verilog.generated import get_verilog
from systolix_hw.verilog.source import DEFAULT_TOP
from systolix_hw.verilog.values import UnsupportedConstructError

PAIR = data.StructLayout({"low": 3, "high": signed(5)})
COMMAND = data.UnionLayout({"pair": PAIR, "word": 8})


class Example(wiring.Component):
    """Adds the logic of `add_logic(m, self)`."""

    a: In(8)
    b: In(signed(4))
    y: Out(8)

    def __init__(self, add_logic):
        super().__init__()
        self._add_logic = add_logic

    def elaborate(self, platform):
        m = Module()
        self._add_logic(m, self)
        return m


def convert_to_lines(add_logic):
    return [line.strip() for line in convert(Example(add_logic), "example").text.splitlines()]


@pytest.fixture(scope="module")
def verilog():
    return get_verilog(DEFAULT)


@pytest.fixture
def source(verilog, tmp_path):
    path = tmp_path / f"{DEFAULT_TOP}.v"
    path.write_text(verilog.text)
    return path


def test_default_core_is_short_and_named(verilog):
    assert verilog.text.count("\n") <= 20_000
    assert "\\" not in verilog.text
    assert not re.search(r"/\w+/\w+/", verilog.text)
    net_count = len(re.findall(r"^  (?:input |output )? ?(?:wire|reg) ", verilog.text, re.M))
    assert net_count == sum(len(module.net_names) for module in verilog.modules)
    assert 0 < sum(module.anonymous_net_count for module in verilog.modules) <= 0.1 * net_count


def test_lint_without_waivers_reports_only_unused_bits_and_file_name(verilog, source):
    output = run_verilator(
        "--lint-only", "-Wall", source, directory=source.parent, check=False
    ).stdout
    assert set(re.findall(r"%Warning-(\w+)", output)) == {"UNUSEDSIGNAL", "DECLFILENAME"}
    reported = set(re.findall(r"%Warning-UNUSEDSIGNAL.*?'(\w+)'", output))
    assert reported == {net for module in verilog.modules for net in module.unused_nets}


def test_icarus_yosys_and_slang_accept_default_core(source):
    compile_with_iverilog("-g2005", source, directory=source.parent)
    YOSYS.run(["-p", f"read_verilog {source.name}; hierarchy -check -auto-top"], source.parent)
    compilation = Compilation()
    compilation.addSyntaxTree(SyntaxTree.fromText(source.read_text()))
    assert [str(item.code) for item in compilation.getAllDiagnostics() if item.isError()] == []


def test_modules_are_prefixed_distinct_and_documented(verilog):
    top, *others = verilog.modules
    assert top.name == DEFAULT_TOP
    assert all(module.name.startswith(f"{DEFAULT_TOP}__") for module in others)
    assert len({module.text.replace(module.name, "") for module in others}) == len(others)
    assert all(module.text.startswith("// ") for module in verilog.modules)
    (rounder,) = (module for module in others if module.name.endswith("__rounder"))
    assert len(rounder.instances) == DEFAULT.lanes
    assert rounder.text.startswith(f"// {inspect.getdoc(Rounder).splitlines()[0]}")


def test_top_ports_are_grouped_and_have_axi_names(verilog):
    header = verilog.modules[0].text.partition(f"module {DEFAULT_TOP} (")[2].partition(");")[0]
    groups = [re.findall(r"put .* (\w+),?$", group, re.M) for group in header.split("  // ")[1:]]
    assert [(group[0], group[-1]) for group in groups] == [
        ("clk", "rst"),
        ("m_axi_awid", "m_axi_rready"),
        ("s_axi_awaddr", "s_axi_rready"),
        ("irq", "irq"),
    ]
    assert [name for group in groups for name in group] == [port.name for port in verilog.ports]


def test_vivado_attributes_mark_clock_and_reset(verilog):
    top = verilog.modules[0].text
    assert re.search(r'"POLARITY ACTIVE_HIGH" \*\)\n  input +wire +rst,', top)
    assert re.search(r'ASSOCIATED_RESET rst" \*\)\n  input +wire +clk,', top)
    assert verilog.text.count("X_INTERFACE_INFO") == top.count("X_INTERFACE_INFO") == 3


def test_core_memories_are_uninitialized_and_portable(verilog):
    memories = set(re.findall(r"^  reg \S+ (\w+) \[0:\d+\];", verilog.text, re.M))
    assert len(memories) > 5
    assert memories.isdisjoint(re.findall(r"^ +(\w+)\[\d+\] = ", verilog.text, re.M))
    assert set(re.findall(r'ram_style = "(\w+)"', verilog.text)) == {"block"}


def test_axi_transactions_are_not_bufferable(verilog):
    caches = re.findall(r"assign (a[rw])_cache = 4'd(\d+);", verilog.text)
    assert set(caches) == {("ar", "2"), ("aw", "2")}


def test_register_copies_survive_synthesis(tmp_path):
    def add_logic(m, top):
        copies = [add_register_copy(m, top.a[:4], name) for name in ("left", "right")]
        m.d.comb += top.y[:4].eq(copies[0]), top.y[4:].eq(copies[1])

    verilog = convert(Example(add_logic), "example")
    assert [module.instances for module in verilog.modules] == [[""], ["left_copy", "right_copy"]]
    (tmp_path / "example.v").write_text(verilog.text)
    script = (
        "read_verilog example.v; proc; flatten; opt; setattr -mod -unset keep_hierarchy; flatten; "
        "select -assert-count 2 example/t:$dff"
    )
    YOSYS.run(["-p", script], tmp_path)


def test_struct_and_union_fields_have_names():
    def add_logic(m, top):
        pair = Signal(PAIR)
        command = Signal(COMMAND)
        m.d.sync += pair.eq(top.a), command.pair.low.eq(pair.low)
        m.d.comb += top.y.eq(command.pair.high)

    assert {
        "reg signed [4:0] pair_high;",
        "pair_high <= a[7:3];",
        "command[2:0] <= pair_low;  // pair.low",
        "wire signed [4:0] command_pair_high = command[7:3];",
        "assign y = {{3{command_pair_high[4]}}, command_pair_high};",
    } <= set(convert_to_lines(add_logic))


def test_signed_sum_and_product_have_dsp_inference_form():
    def add_logic(m, top):
        total = Signal(signed(5))
        m.d.sync += total.eq(top.b + top.a[:3].as_signed()), top.y.eq(total * top.b)

    assert {"total <= b + $signed({a[2], a[2:0]});", "y <= total * b;"} <= set(
        convert_to_lines(add_logic)
    )


def test_fsm_states_have_names():
    def add_logic(m, top):
        with m.FSM(name="phase"):
            with m.State("idle"), m.If(top.a[0]):
                m.next = "busy"
            with m.State("busy"):
                m.d.comb += top.y.eq(top.a)
                m.next = "idle"

    assert {
        "case (phase_state)",
        "PHASE_STATE_BUSY: phase_state <= PHASE_STATE_IDLE;",
        "assign y = (phase_state == PHASE_STATE_BUSY) ? a : 8'd0;",
    } <= set(convert_to_lines(add_logic))


def test_reserved_illegal_and_duplicate_names_are_replaced():
    def add_logic(m, top):
        m.d.sync += [Signal(name=name).eq(top.a) for name in ("final", "a", "9 lives", "a")]

    assert {"reg final_;", "reg a_2;", "reg _9_lives;", "reg a_3;"} <= set(
        convert_to_lines(add_logic)
    )


def test_docstring_and_attribute_remain_text(tmp_path):
    class Hostile(Example):
        __doc__ = "verilator lint_off\rendmodule */ \u00e9"

    def add_logic(m, top):
        m.d.sync += Signal(attrs={"note": 'a"b\\\n'}).eq(top.a)

    text = convert(Hostile(add_logic), "example").text
    assert r'(* note = "a\042b\134\012" *)' in text
    (tmp_path / "example.v").write_text(text, encoding="ascii")
    run_verilator("--lint-only", "example.v", directory=tmp_path)


def test_select_beyond_signed_value_reads_sign():
    def add_logic(m, top):
        m.d.comb += top.y[0].eq(top.b.bit_select(top.a[:3], 1))

    assert "wire [7:0] y_vector = {{4{b[3]}}, b};" in convert_to_lines(add_logic)


def add_falling_edge(m, top):
    m.domains.sync = ClockDomain(clk_edge="neg")
    m.d.sync += top.y.eq(top.a)


def add_mixed_drivers(m, top):
    m.d.comb += top.y[0].eq(top.a)
    m.d.sync += top.y[1].eq(top.a)


@pytest.mark.parametrize(
    ("add_logic", "message"),
    [
        (lambda m, top: m.d.comb.__iadd__(top.y.eq(top.a // 3)), "the operator //"),
        (lambda m, top: m.d.sync.__iadd__(Print(top.a)), r"the statement \(print"),
        (lambda m, top: m.submodules.__iadd__(Instance("PLL")), "Instance"),
        (add_falling_edge, "a falling edge"),
        (add_mixed_drivers, r"a vector driven from several modules or domains \(y\)"),
    ],
)
def test_unsupported_construct_is_rejected(add_logic, message):
    with pytest.raises(UnsupportedConstructError, match=f"does not support {message}"):
        convert_to_lines(add_logic)


def test_new_or_edited_module_changes_cache_key(tmp_path):
    for package in (systolix_hw, systolix_model):
        shutil.copytree(Path(package.__file__).parent, tmp_path / package.__name__)
    code = """if True:
        from pathlib import Path
        from systolix_hw.verilog.generated import compute_generator_digest

        modules = [*Path().rglob("*.py"), Path("systolix_hw/new.py"), Path("systolix_model/new.py")]
        keys = {compute_generator_digest()}
        for module in modules:
            with module.open("a") as file:
                file.write("# edited")
            keys.add(compute_generator_digest())
        assert len(keys) == len(modules) + 1 > 50
    """
    run_process(sys.executable, "-c", code, directory=tmp_path)
