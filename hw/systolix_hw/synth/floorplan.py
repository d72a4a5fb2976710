"""Assigns a site to each hard block (multiplier or block RAM), from a global placement.

nextpnr assigns free sites greedily, so on a nearly full chip the last blocks are far from their
logic, and wire length doubles. Here all blocks are assigned together, as a linear assignment.

The global placement follows SimPL (Kim, Lee and Markov, 2010). Each iteration minimizes quadratic
wire length, spreads the cells over the chip, and anchors each cell there with a greater weight.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.linalg import cg
from scipy.spatial.distance import cdist

Points = NDArray[np.float64]
"""One row per point: its x and y coordinates, in tiles."""
Indices = NDArray[np.intp]

_ANCHOR_WEIGHTS = np.geomspace(1e-4, 0.1, 80)
"""The weight of a cell's anchor in each iteration, relative to that of its wires."""
_BLOCK_ANCHOR_FACTOR = 10
"""The factor on a hard block's anchor weight, so that its logic moves to it."""
_SHORT_WIRE_TILES = 3
"""Wires longer than this many tiles get a lower weight."""
_BISECTION_LEVELS = 12
_ATTEMPT_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class Circuit:
    """A netlist as a graph: cells by index, and a wire from each net's driver to each sink."""

    kinds: NDArray[np.str_]
    drivers: Indices
    sinks: Indices
    fanouts: Indices
    """For each wire, the number of sinks of its net."""
    fixed_cells: Indices
    """The indices of the cells that are already placed, such as the pins."""
    fixed_positions: Points

    @property
    def weights(self) -> NDArray[np.float64]:
        """The weight of each wire. It falls with fanout, as a net's wires share routing."""
        return np.power(self.fanouts, -0.7)

    def compute_wire_lengths(self, positions: Points) -> NDArray[np.float64]:
        """Return the Manhattan length of each wire."""
        return np.asarray(np.abs(positions[self.drivers] - positions[self.sinks]).sum(axis=1))

    def build_adjacency(self, wire_weights: NDArray[np.float64]) -> sparse.csr_array:
        """Return the symmetric matrix of the summed `wire_weights` between each pair of cells."""
        size = (len(self.kinds),) * 2
        directed = sparse.csr_array((wire_weights, (self.drivers, self.sinks)), size)
        return directed + directed.T


def assign_sites(circuit: Circuit, sites: Mapping[str, Points], seed: int) -> dict[int, int]:
    """Map the index of each cell whose kind is in `sites` to an index in `sites[kind]`."""
    random = np.random.default_rng(seed)
    attempts = (_run_global_placement(circuit, sites, random) for _ in range(_ATTEMPT_COUNT))
    _, assignment = min(
        attempts, key=lambda attempt: circuit.compute_wire_lengths(attempt[0]) @ circuit.weights
    )
    return assignment


def _run_global_placement(
    circuit: Circuit, sites: Mapping[str, Points], random: np.random.Generator
) -> tuple[Points, dict[int, int]]:
    """Run one global placement. Return the cell positions and the site assignment."""
    # The sites are about symmetric on the chip, so their bounds give its size.
    all_sites = np.concatenate(list(sites.values()))
    chip_size = all_sites.min(axis=0) + all_sites.max(axis=0)
    adjacency = circuit.build_adjacency(circuit.weights)
    degrees = np.maximum(adjacency.sum(axis=1), 1)
    anchor_scales = degrees * np.where(np.isin(circuit.kinds, list(sites)), _BLOCK_ANCHOR_FACTOR, 1)

    positions = solution = random.random((len(circuit.kinds), 2)) * chip_size
    assignment: dict[int, int] = {}
    for anchor_weight in _ANCHOR_WEIGHTS:
        anchor_weights = anchor_weight * anchor_scales
        positions[circuit.fixed_cells], anchor_weights[circuit.fixed_cells] = (
            circuit.fixed_positions,
            degrees[circuit.fixed_cells],
        )
        solution = _solve_quadratic_placement(circuit, solution, positions, anchor_weights)
        positions = _spread_cells(solution, chip_size)
        neighbor_centroids = adjacency @ positions / degrees[:, None]
        for kind, kind_sites in sites.items():
            cells = np.flatnonzero(circuit.kinds == kind)
            _, site_indices = linear_sum_assignment(
                cdist(neighbor_centroids[cells], kind_sites, "sqeuclidean")
            )
            positions[cells] = kind_sites[site_indices]
            assignment |= zip(cells.tolist(), site_indices.tolist(), strict=True)
    return positions, assignment


def _solve_quadratic_placement(
    circuit: Circuit,
    initial_positions: Points,
    anchors: Points,
    anchor_weights: NDArray[np.float64],
) -> Points:
    """Return the positions that minimize the weighted squared lengths of wires and anchors."""
    # Lower the weight of long wires, or a few would dominate all the short ones.
    relative_lengths = np.maximum(circuit.compute_wire_lengths(anchors) / _SHORT_WIRE_TILES, 1)
    adjacency = circuit.build_adjacency(circuit.weights / np.sqrt(relative_lengths))
    diagonal = adjacency.sum(axis=1) + anchor_weights
    matrix, preconditioner = (
        sparse.diags_array(diagonal) - adjacency,
        sparse.diags_array(1 / diagonal),
    )
    axes = [
        cg(
            matrix,
            anchor_weights * anchors[:, axis],
            initial_positions[:, axis],
            M=preconditioner,
            rtol=1e-3,
            maxiter=100,
        )[0]
        for axis in range(2)
    ]
    return np.stack(axes, axis=1)


def _spread_cells(positions: Points, chip_size: Points) -> Points:
    """Spread the cells evenly by recursive bisection in x and y, keeping their order."""
    count, size = len(positions), chip_size.copy()
    region, corner = np.zeros(count, np.intp), np.zeros((count, 2))
    for level in range(_BISECTION_LEVELS):
        axis = level % 2
        order = np.argsort(region * 2 * chip_size[axis] + positions[:, axis])
        region[order] = np.arange(count) * 2 ** (level + 1) // count
        size[axis] /= 2
        corner[:, axis] += region % 2 * size[axis]
    return corner + size / 2
