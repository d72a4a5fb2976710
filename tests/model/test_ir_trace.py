from dataclasses import dataclass

import pytest

from systolix_model.support.ir_trace import (
    IrError,
    check_invariant,
    dump_ir,
    is_ir_traced,
    suspend_ir_trace,
    trace_ir,
    verify_ir,
)


@dataclass
class FakeIr:
    value: int

    def to_text(self):
        return f"value {self.value}"

    def verify_invariants(self):
        check_invariant(self.value > 0, f"value {self.value} is not positive")


def test_trace_without_observer_ignores_ir():
    assert not is_ir_traced()
    trace_ir("pass", None)


def test_dump_ir_numbers_files_and_skips_suspended_passes(tmp_path):
    with dump_ir(tmp_path / "ir"):
        trace_ir("first", FakeIr(1))
        with suspend_ir_trace():
            trace_ir("candidate", FakeIr(2))
        trace_ir("second", FakeIr(3))
    trace_ir("outside", FakeIr(4))
    texts = {path.name: path.read_text() for path in (tmp_path / "ir").iterdir()}
    assert texts == {"000-first.txt": "value 1\n", "001-second.txt": "value 3\n"}


def test_verify_ir_names_pass_after_outer_dump(tmp_path):
    with pytest.raises(IrError, match="after fold: value 0 is not"), dump_ir(tmp_path), verify_ir():
        trace_ir("fold", FakeIr(0))
    assert (tmp_path / "000-fold.txt").exists()
