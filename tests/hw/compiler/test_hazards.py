"""Engines are synchronized only by waits, so removing any one kind of wait must corrupt a run."""

from dataclasses import replace

import pytest

from support.cores import TINY
from support.networks import make_normal_array
from systolix_hw.compiler import schedule_network
from systolix_hw.compiler.commands import (
    Access,
    Address,
    Command,
    Load,
    Storage,
    StorageRegion,
    Wait,
)
from systolix_hw.compiler.encoding import encode_schedule
from systolix_hw.compiler.hazards import LOADS, analyze_dependencies
from systolix_hw.spec.isa import Destination, Engine
from systolix_model.load.builders import conv, network
from systolix_model.quantizer import quantize
from systolix_sim.bench import Bench
from systolix_sim.design import Design
from systolix_sim.stress import Stress
from systolix_sim.verify import verify_on

SLOW_WRITES = Stress(stalls=(0, 0, 0, 0.97, 0))
"""Makes the output unit lag behind the other engines."""


def make_conv(kernels, channels, side, **options):
    weights = make_normal_array(kernels, channels, side, side) / (side * channels**0.5)
    return conv(weights, pad=side // 2, layout="pytorch", **options)


def make_model(shape, *steps, **options):
    x = make_normal_array(1, *shape)
    return quantize(network(shape, *steps, **options), x), x


@pytest.fixture(scope="module")
def models():
    """On-chip tensors; two activations that alternate in the table; buffers that overflow."""
    activation_layers = (
        make_conv(4, 4, 1, activation=function, name=function, input="input")
        for function in ("tanh", "sigmoid")
    )
    return [
        make_model((4, 4, 4), make_conv(8, 4, 1), make_conv(8, 8, 3)),
        make_model((4, 48, 48), *activation_layers, outputs=["tanh", "sigmoid"]),
        make_model((24, 10, 10), make_conv(24, 24, 3), make_conv(4, 24, 3)),
        make_model(
            (4, 1, 1),
            make_conv(4, 4, 1, name="a"),
            make_conv(4, 4, 1, name="b"),
            outputs=["a", "b"],
        ),
    ]


@pytest.fixture(scope="module")
def bench():
    with Bench(Design.generated(TINY)) as running_bench:
        yield running_bench


def make_faulty_compiler(engine, counter):
    """Make a compiler that omits `engine`'s waits on `counter`, except the final wait."""

    def remove_wait(command):
        is_chosen = isinstance(command, Wait) and command.engine is engine
        return replace(command, **{counter: 0}) if is_chosen else command

    def compile_without_waits(*arguments, **options):
        for schedule in schedule_network(*arguments, **options):
            *body, last_wait, end = schedule.commands
            yield encode_schedule(
                replace(schedule, commands=[*map(remove_wait, body), last_wait, end])
            )

    return lambda *arguments, **options: list(compile_without_waits(*arguments, **options))


@pytest.mark.parametrize(
    ("engine", "counter"),
    [
        (Engine.LOADER, "im2col_tiles"),
        (Engine.LOADER, "stores"),
        (Engine.LOADER, "acknowledged_stores"),
        (Engine.IM2COL, "loads"),
        (Engine.IM2COL, "stores"),
        (Engine.OUTPUT, "loads"),
        (Engine.OUTPUT, "im2col_tiles"),
    ],
    ids=lambda value: getattr(value, "name", value).lower(),
)
def test_omitted_wait_causes_mismatch(bench, models, monkeypatch, engine, counter):
    def run(model):
        return verify_on(bench, *model, keep=False, stress=SLOW_WRITES)

    with monkeypatch.context() as patch:
        patch.setattr(
            "systolix_sim.scoreboard.compile_network", make_faulty_compiler(engine, counter)
        )
        failing_model = next((case for case in models if run(case).mismatches), None)
    assert failing_model is not None
    run(failing_model).check()


def test_read_depends_only_on_overlapping_writes():
    low, high = StorageRegion(Storage.CONSTANTS, 0, 4), StorageRegion(Storage.CONSTANTS, 4, 8)

    def make_load(region):
        fields = {"destination": Destination.CONSTANTS, "target": region.start}
        return Load(**fields, size=16, address=Address(None), writes=(Access(region),))

    def make_reader(region):
        return Command(reads=(Access(region),))

    commands = [make_load(low), make_load(high), make_reader(low), make_reader(high)]
    assert [counts[LOADS] for _, counts in analyze_dependencies(commands)] == [0, 0, 1, 2]
