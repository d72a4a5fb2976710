"""SCALE-Sim on AlexNet's conv1. It writes no traces, which its own command always does."""

from pathlib import Path

from scalesim.scale_sim import scalesim

INPUTS = Path(__file__).with_name("scalesim_inputs")

scalesim(
    save_disk_space=True,
    verbose=False,
    config=str(INPUTS / "array.cfg"),
    topology=str(INPUTS / "conv1.csv"),
    layout=str(INPUTS / "layout.csv"),
).run_scale()
