"""Times each command and its API function on one sample, for layers of many shapes."""

import shutil
import time
from contextlib import chdir

import systolix
from benchmarks.page import Diagnostic, format_number, format_table
from benchmarks.trained import PRETRAINED_NETWORKS

LAYERS = {
    # The weights, one sample, and the options.
    "Tiny": ((4, 1, 3, 3), (1, 8, 8), {}),
    "conv1": ((96, 3, 11, 11), (3, 227, 227), {"stride": 4}),
    "conv1, 16 bits": ((96, 3, 11, 11), (3, 227, 227), {"stride": 4, "bits": 16}),
    "Depthwise 3x3, 144x56x56": ((144, 1, 3, 3), (144, 56, 56), {"pad": 1, "groups": 144}),
    "1x1, 256x56x56 to 64": ((64, 256, 1, 1), (256, 56, 56), {}),
    "1-D, 9 taps, 32x16000 to 32": ((32, 32, 9), (32, 16000), {"pad": 4}),
    "3x3, 3x1080x1920 to 4": ((4, 3, 3, 3), (3, 1080, 1920), {"pad": 1}),
}


def measure_section(context):
    rows = {}
    for title, (weights, sample, options) in LAYERS.items():
        model, x = context.write_noise("w.npy", *weights), context.write_noise("x.npy", 1, *sample)
        skipped = ("sweep", "search") if "bits" in options else ()  # They choose their own widths.
        rows[title] = time_invocations(
            context, make_invocations(model, x, options | {"layout": "pytorch"}), skipped
        )
    yield Diagnostic(format_timings(rows))

    model = context.ensure_original(PRETRAINED_NETWORKS["resnet18"])
    photo = str(
        min((context.directory / context.photos / "evaluate").iterdir()).relative_to(
            context.directory
        )
    )
    network = make_invocations(model, photo, {"preprocess": "imagenet"}, "logits")
    rows["ResNet-18"] = time_invocations(
        context, network, ("search",)
    )  # It would make hundreds of trials.
    yield Diagnostic(format_timings(rows))


def make_invocations(model, x, options, layer=None):
    """Each command line, and the call that does the same. Some read what others wrote."""
    model_arguments = " ".join([model, *(f"--{name} {value}" for name, value in options.items())])
    dump, layer_option = (
        (f"v/{layer}/output.hex", f"--layer {layer}") if layer else ("v/output.hex", "")
    )
    return {
        f"run {model_arguments} -i {x} -o y.npy": lambda: systolix.run(model, x, **options),
        f"compare {model_arguments} -i {x}": lambda: systolix.compare(model, x, **options),
        f"sweep {model_arguments} -i {x}": lambda: systolix.sweep(model, x, **options),
        f"search {model_arguments} -i {x} --min-sqnr 25": (
            lambda: systolix.search(model, x, min_sqnr=25, **options)
        ),
        f"quantize {model_arguments} --data {x} -o m.sxq": (
            lambda: systolix.quantize(model, data=x, **options)
        ),
        f"vectors m.sxq -i {x} -o v": lambda: systolix.vectors("m.sxq", "v", x),
        f"check v {dump} {layer_option}": lambda: systolix.check("v", dump, layer=layer),
        f"compile m.sxq -i {x} -o c": lambda: systolix.compile("m.sxq", "c", x),
        "estimate m.sxq": lambda: systolix.estimate("m.sxq"),
        f"verify m.sxq -i {x}": lambda: systolix.verify("m.sxq", x).check(),
    }


def time_invocations(context, calls, skipped):
    for written in ("v", "c"):
        shutil.rmtree(context.directory / written, ignore_errors=True)
    cells = {}
    for line, call in calls.items():
        if line.startswith(skipped):
            continue
        process = context.run_command(line)
        with chdir(context.directory):
            start = time.perf_counter()
            call()
            warm = time.perf_counter() - start
        cells[line.split()[0]] = f"{format_number(process.seconds)} / {format_number(warm)}"
    return cells


def format_timings(rows):
    commands = next(iter(rows.values()))
    heading = " | ".join(["Model", *(f"`{command}`" for command in commands)])
    return format_table(
        heading,
        [(title, *(row.get(command, "") for command in commands)) for title, row in rows.items()],
    )
