import random

import numpy as np
import pytest

from systolix_hw.compiler import compile_network
from systolix_hw.compiler.partition import count_programs, partition_network
from systolix_hw.estimate import estimate_network
from systolix_hw.spec.config import CoreConfig
from systolix_model.graph.network import Network, NetworkInput
from systolix_model.ops import Dense, HostNode
from systolix_model.quantizer.data_free import quantize_without_data
from systolix_model.recipe import Recipe


def make_core_layer(name, source, residual=None):
    return Dense(name=name, input=source, residual=residual, weights=np.eye(2), bias=np.zeros(2))


def make_host_node(name, *sources):
    return HostNode(name=name, operator="Softmax", inputs=sources, shape=(2,), onnx=b"")


def make_fixed_network(*layers):
    read = {name for layer in layers for name in layer.input_names}
    outputs = tuple(layer.name for layer in layers if layer.name not in read)
    return quantize_without_data(
        Network(name="n", inputs=(NetworkInput(shape=(2,)),), layers=layers, outputs=outputs),
        Recipe(),
    )


def get_step_names(fixed):
    return [
        ([layer.name for layer in step.host], [layer.layer.name for layer in step.core])
        for step in partition_network(fixed)
    ]


@pytest.mark.parametrize("keep", [False, True])
def test_host_node_on_branch_keeps_one_program(keep):
    fixed = make_fixed_network(
        make_core_layer("a", "input"), make_host_node("softmax", "a"), make_core_layer("b", "a")
    )
    assert get_step_names(fixed) == [([], ["a", "b"]), (["softmax"], [])]
    (program,) = compile_network(fixed, CoreConfig(), keep=keep)
    assert list(program.outputs) == ["a", "b"]
    assert estimate_network(fixed, CoreConfig()).programs == 1


def test_host_node_on_input_precedes_first_program():
    fixed = make_fixed_network(
        make_core_layer("a", "input"),
        make_host_node("late", "input"),
        make_core_layer("b", "late", residual="a"),
    )
    assert get_step_names(fixed) == [(["late"], ["a", "b"])]


def test_host_only_network_has_zero_programs():
    assert count_programs(make_fixed_network(make_host_node("softmax", "input"))) == 0


@pytest.mark.parametrize("seed", range(30))
def test_random_partition_ordered_and_minimal(seed):
    rng, layers = random.Random(seed), []
    paths = {"input": {"h"}}  # for every path to a tensor, "h" (host) or "c" (core) per layer
    for name in "abcdefghij":
        sources = rng.choices(list(paths)[-4:], k=2)
        make = rng.choice([make_core_layer, make_host_node])
        layers.append(make(name, *sources))
        paths[name] = {
            path + "hc"[make is make_core_layer] for source in sources for path in paths[source]
        }
    fixed = make_fixed_network(*layers)

    order = [
        "input",
        *(name for on_host, on_core in get_step_names(fixed) for name in on_host + on_core),
    ]
    assert sorted(order) == sorted(paths)
    assert all(
        order.index(name) < order.index(layer.name)
        for layer in layers
        for name in layer.input_names
    )
    assert count_programs(fixed) == max(
        path.count("hc") for group in paths.values() for path in group
    )
