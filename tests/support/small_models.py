"""Quantized models that simulate in a few hundred cycles, and the presets with their inputs."""

from systolix_hw.compiler import compile_network
from systolix_model.load.builders import conv, dense, max_pool, network
from systolix_model.load.inputs.dataset import open_dataset
from systolix_model.load.models import load_model
from systolix_model.quantizer import quantize
from systolix_model.recipe import Recipe
from systolix_sim.random_layers import make_random_case
from systolix_sim.stress import Stress

from .networks import make_normal_array


def make_tiny_layer(sample_count=1):
    """Its 3 channels of 3x3 outputs fill neither the lanes nor a whole number of wide beats."""
    layer = conv(
        make_normal_array(3, 2, 2, 2),
        make_normal_array(3),
        layout="pytorch",
        activation="none",
        name="conv",
    )
    x = make_normal_array(sample_count, 2, 4, 4)
    return quantize(network((2, 4, 4), layer, name="tiny"), x), x


def make_tiny_network(sample_count=1):
    model = network(
        (2, 5, 5),
        conv(make_normal_array(5, 2, 2, 2), make_normal_array(5), layout="pytorch", name="conv"),
        max_pool(2, name="pool"),
        dense(make_normal_array(3, 20), layout="pytorch", name="scores"),
    )
    x = make_normal_array(sample_count, 2, 5, 5)
    return quantize(model, x), x


def quantize_preset(name, bits=8):
    model = load_model(name)
    x = open_dataset(model, None).to_array()
    return quantize(model.network, x, Recipe(bits=bits)), x


def find_fastest_seeds(core, count, *, candidate_count=60):
    """Return the `count` random-case seeds with the lowest estimated cycle counts."""

    def estimate_cycles(seed):
        case = make_random_case(core, seed)
        programs = compile_network(case.fixed, core, batch=len(case.x))
        return sum(program.cycle_limit for program in programs) * Stress.from_seed(seed).slowdown

    return sorted(range(candidate_count), key=estimate_cycles)[:count]
