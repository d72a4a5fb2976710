"""Helpers that test one RTL component in Amaranth's own simulator."""

from amaranth.sim import Simulator


def simulate_component(component, testbench):
    """Run `testbench(ctx)` on a clocked `component`, and return its result."""
    results = []

    async def collect_result(ctx):
        results.append(await testbench(ctx))

    simulator = Simulator(component)
    simulator.add_clock(1e-8)
    simulator.add_testbench(collect_result)
    simulator.run()
    return results[0]


async def drive_inputs(ctx, inputs, outputs=(), latency=0):
    """Drive each `(port, values)` with one value a cycle. Returns `outputs`, `latency` later."""
    samples = []
    for cycle in range(len(inputs[0][1]) + latency):
        for port, values in inputs:
            if cycle < len(values):
                ctx.set(port, values[cycle])
        samples.append([ctx.get(port) for port in outputs])
        await ctx.tick()
    return samples[latency:]


def simulate_pipeline(component, inputs, outputs, latency):
    """Run `drive_inputs` on `component`, from reset."""

    async def run_testbench(ctx):
        return await drive_inputs(ctx, inputs, outputs, latency)

    return simulate_component(component, run_testbench)


def pack_words(words, bits):
    """Concatenate `words` of `bits` each into one integer, the first lowest."""
    return sum((int(word) % (1 << bits)) << bits * index for index, word in enumerate(words))


def draw_with_extremes(rng, minimum, maximum, shape):
    """Draw random integers, about half of them equal to `minimum` or `maximum`."""
    values, is_extreme = rng.integers(minimum, maximum + 1, shape), rng.random(shape) < 0.5
    values[is_extreme] = rng.choice([minimum, maximum], is_extreme.sum())
    return values
