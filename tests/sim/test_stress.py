from typing import get_args

import pytest

from systolix_model.support.errors import SystolixError
from systolix_sim.stress import InjectedFault, Stress


def test_random_stress_covers_every_setting():
    stresses = [Stress.from_seed(seed) for seed in range(300)]
    assert stresses[9] == Stress.from_seed(9)
    assert all(min(stress.stalls) > 0 and stress.awkward_base for stress in stresses)
    assert {stress.upset for stress in stresses} == {None, *get_args(InjectedFault)}
    for flag in ("lazy", "start_while_busy", "acknowledge", "move_inputs", "move_outputs"):
        assert {getattr(stress, flag) for stress in stresses} == {False, True}
    assert {1, 300} <= {stress.latency for stress in stresses}
    assert {None, 4} <= {stress.throttle for stress in stresses}
    # `bandwidth` is passed to the compiler, so it would change the deployed program.
    assert {stress.bandwidth for stress in stresses} == {None}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("latency", 0),
        ("bandwidth", 0),
        ("bandwidth", float("nan")),
        ("throttle", 0),
        ("stalls", (0.5,)),
        ("stalls", (1.0,) * 5),
        ("stall_span", 0),
        ("upset", "earthquake"),
        ("seed", -1),
    ],
)
def test_stress_error_names_invalid_field(name, value):
    with pytest.raises(SystolixError, match=name):
        Stress(**{name: value})
