import numpy as np
import pytest

from systolix_hw.synth.netlist import find_leaf_cells
from systolix_hw.synth.placement_constraints import assign_block_sites

SIDE, STEP = 24, 4
BLOCKS = [(x, y) for x in range(2, SIDE, STEP) for y in range(2, SIDE, STEP)]
CORNERS = [(0, 0), (0, SIDE - 1), (SIDE - 1, 0)]


def make_mesh():
    """Return a mesh of cells that each read two neighbors, shuffled, with three corners fixed."""

    def make_cell(x, y):
        inputs = [(x - 1) * SIDE + y] * (x > 0) + [x * SIDE + y - 1] * (y > 0)
        return {
            "type": "RAM" if (x, y) in BLOCKS else "LUT",
            "attributes": {"BEL": f"X{x}/Y{y}/PIO"} if (x, y) in CORNERS else {},
            "connections": {"A": inputs, "Z": [x * SIDE + y]},
            "port_directions": {"A": "input", "Z": "output"},
        }

    positions = np.random.default_rng(0).permutation(list(np.ndindex(SIDE, SIDE))).tolist()
    return {"cells": {f"X{x}/Y{y}/EBR": make_cell(x, y) for x, y in positions}}


def make_placed_probe(positions):
    sites = (f"X{x}/Y{y}/EBR" for x, y in positions)
    return {"cells": {site: {"type": "RAM", "attributes": {"NEXTPNR_BEL": site}} for site in sites}}


@pytest.mark.parametrize("seed", [1, 2])
def test_site_assignment_recovers_mesh_layout(seed):
    assignment = assign_block_sites(make_mesh(), make_placed_probe(BLOCKS), ["RAM"], seed)
    assert assignment == {name: name for name in make_placed_probe(BLOCKS)["cells"]}


def test_leaf_cells_have_hierarchical_names():
    ram = {"type": "RAM"}
    modules = {
        "RAM": {"attributes": {"blackbox": "1"}, "cells": {}},
        "core": {"attributes": {}, "cells": {"buffer.0": ram}},
        "harness": {"attributes": {"top": "1"}, "cells": {"core": {"type": "core"}}},
    }
    assert find_leaf_cells(modules) == {"core.buffer.0": ram}
