"""How each command's time and memory grow when its work is multiplied by ten."""

from math import prod

from benchmarks.page import (
    Diagnostic,
    format_duration,
    format_megabytes,
    format_number,
    format_table,
)

IMAGE = (16, 32, 32)
LAYER = "w.npy --pad 1"
COMMANDS = {
    # Each command, where {n} is the sample count, and its baseline count. Some read the output of
    # earlier ones.
    "run LAYER -i x{n}.npy -o y.npy": 200,
    "compare LAYER -i x{n}.npy": 100,
    "sweep LAYER -i x{n}.npy": 20,
    "search LAYER -i x{n}.npy --min-sqnr 25": 20,
    "quantize LAYER --data x{n}.npy -o m.sxq": 200,
    "vectors m.sxq -i x{n}.npy -o v{n}": 20,
    "check v{n} v{n}/output.hex": 20,
    "compile m.sxq -i x{n}.npy --batch {n} -o c{n}": 20,
    "estimate m.sxq --batch {n}": 200,
    "verify m.sxq -i x{n}.npy": 5,
}
ARRAYS = ((4, 8), (16, 20))


def measure_section(context):
    context.write_noise("w.npy", 32, IMAGE[0], 3, 3)
    context.run_command(
        f"verify {LAYER} -i {context.write_noise('x.npy', 1, *IMAGE)}"
    )  # Fills the cache.
    rows = [*measure_sample_rows(context), measure_verilog_row(context)]
    yield Diagnostic(
        format_table("`systolix` | N | CPU time | At 10 N | Peak memory | At 10 N", rows)
    )


def measure_sample_rows(context):
    for line, baseline in COMMANDS.items():
        usages = []
        for count in (baseline, 10 * baseline):
            context.write_noise(f"x{count}.npy", count, *IMAGE)
            usages.append(context.run_command(line.format(n=count).replace("LAYER", LAYER)))
        yield format_row(line.format(n="N"), f"{baseline} samples", *usages)


def measure_verilog_row(context):
    usages = []
    for rows, columns in ARRAYS:
        (context.directory / "N.toml").write_text(f"rows = {rows}\ncolumns = {columns}\n")
        empty = str(context.directory / f"cache{rows}")
        usages.append(
            context.run_command(f"verilog --core N.toml -o rtl{rows}", SYSTOLIX_CACHE=empty)
        )
    return format_row("verilog --core N.toml -o rtl", f"{prod(ARRAYS[0])} cells, cold", *usages)


def format_row(line, amount, baseline, scaled):
    return (
        f"`{line}`",
        amount,
        format_duration(baseline.cpu_seconds),
        f"{format_number(scaled.cpu_seconds / baseline.cpu_seconds)}x",
        format_megabytes(baseline.peak_bytes),
        f"{format_number(scaled.peak_bytes / baseline.peak_bytes)}x",
    )
