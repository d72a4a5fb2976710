"""Fuzzes ONNX import with random graphs of layout changes, scaling, padding and branches."""

import numpy as np
import pytest

from support.graphs import GraphWriter, import_and_check


def add_random_axis_node(g, x, shape, axis, tensors):
    """Add a concatenation, slice, gather, gate, resize or activation along `axis`."""

    def replace_size(size, shape=shape):
        return (*shape[:axis], size, *shape[axis + 1 :])

    rng, kind = g.rng, g.rng.integers(7)
    if kind == 0:
        compatible = [
            item
            for item in tensors
            if len(item[1]) > axis and replace_size(1, item[1]) == replace_size(1)
        ]
        other, other_shape = compatible[rng.integers(len(compatible))]
        return g.Concat(x, other, axis=axis), replace_size(shape[axis] + other_shape[axis])
    if kind == 1:
        start, step = int(rng.integers(shape[axis])), int(rng.choice([1, 2, -1]))
        end = 99 if step > 0 else -99
        return g.Slice(x, [start], [end], [axis], [step]), replace_size(
            len(range(shape[axis])[start::step])
        )
    if kind == 2:
        return g.Gather(x, rng.integers(shape[axis], size=3), axis=axis), replace_size(3)
    if kind == 3 and len(shape) > 2:
        others = [item for item in range(1, len(shape)) if item != axis]
        return g.Mul(x, g.Tanh(g.ReduceMax(x, axes=others))), shape
    if kind == 4:
        return g.PRelu(x, rng.normal(size=replace_size(shape[axis], (1,) * len(shape)))), shape
    if kind == 5:
        return g.Resize(x, "", np.array(replace_size(2.0, (1.0,) * len(shape)))), replace_size(
            2 * shape[axis]
        )
    return g.Mul(x, g.Sigmoid(x)), shape


def add_random_node(g, x, shape, tensors):
    """Add a node that reads `x`, and return its output's name and shape."""
    rng, rank = g.rng, len(shape)
    axis = int(rng.integers(1, rank))
    along_axis = [size if index == axis else 1 for index, size in enumerate(shape)]
    if not rng.integers(3):
        return add_random_axis_node(g, x, shape, axis, tensors)
    kind = rng.integers(-1, 11 if rank > 2 else 7)
    if kind == -1:
        if rank > 2 and shape[axis] == 1:
            return g.Squeeze(x, [axis]), (*shape[:axis], *shape[axis + 1 :])
        return g.Unsqueeze(x, [axis]), (*shape[:axis], 1, *shape[axis:])
    if kind == 0:
        perm = [0, *(1 + rng.permutation(rank - 1)).tolist()]
        return g.Transpose(x, perm=perm), tuple(shape[index] for index in perm)
    if kind == 1:
        shuffled = (1, *rng.permutation(shape[1:]).tolist())
        merged = (*shape[:-2], shape[-2] * shape[-1]) if rank > 2 else (*shape, 1)
        result = shuffled if rng.integers(2) else merged
        return g.Reshape(x, list(result)), result
    if kind == 2:
        constant = rng.normal(size=along_axis if rng.integers(3) else ())
        return getattr(g, rng.choice(["Add", "Sub", "Mul"]))(x, constant), shape
    if kind == 3:
        return getattr(g, rng.choice(["Relu", "Tanh", "Neg", "Abs"]))(x), shape
    if kind in (4, 5):
        compatible = [name for name, other in tensors if other == shape and name != x] or [x]
        return getattr(g, rng.choice(["Add", "Sub"]))(str(rng.choice(compatible)), x), shape
    if kind == 6:
        outputs = int(rng.choice([1, shape[-1], 3]))
        return g.MatMul(x, g.make_weights(shape[-1], outputs)), (*shape[:-1], outputs)
    if kind == 7:
        pads = [0] * 2 * rank
        pads[axis + rank * int(rng.integers(2))] = 1
        return g.Pad(x, pads), (*shape[:axis], shape[axis] + 1, *shape[axis + 1 :])
    if kind == 8:
        return g.ReduceMean(x, axes=[axis]), (*shape[:axis], 1, *shape[axis + 1 :])
    kernel = rng.choice([1, 3], rank - 2)
    window = {"kernel_shape": kernel.tolist(), "pads": (kernel // 2).tolist() * 2}
    if kind == 9 and rank <= 5:
        return getattr(g, rng.choice(["MaxPool", "AveragePool"]))(x, **window), shape
    weights = g.make_weights(shape[1], shape[1], *window["kernel_shape"])
    return g.Conv(x, weights, g.make_weights(shape[1]), **window), shape


def check_random_graph(seed, directory):
    sizes = np.random.default_rng(seed).integers(1, 5, 2 + seed % 3).tolist()
    g = GraphWriter("N", *sizes, seed=seed)
    tensors = [("x", (1, *sizes))]
    for _ in range(10):
        x, shape = tensors[-1] if g.rng.integers(5) else tensors[g.rng.integers(len(tensors))]
        tensors.append(add_random_node(g, x, shape, tensors))
    outputs = dict.fromkeys([tensors[-1][0], tensors[g.rng.integers(1, len(tensors))][0]])
    import_and_check(g, directory, *outputs, tolerance=1e-3)


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 3000), marks=pytest.mark.long)]
)
def test_random_graphs_equal_onnx_runtime(seeds, tmp_path):
    for seed in seeds:
        try:
            check_random_graph(seed, tmp_path)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
