"""A temporary directory in which benchmarks run commands, with shared inputs and results."""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import systolix
from benchmarks.peers.environments import run_script
from benchmarks.processes import Usage, measure_command
from benchmarks.trained import PRETRAINED_NETWORKS
from support.graphs import export_resnet18

SYSTOLIX = Path(sys.executable).with_name("systolix")
NOISE_SAMPLES = 32


class MissingDataError(Exception):
    pass


@dataclass(frozen=True)
class CommandResult:
    usage: Usage
    result: dict


@dataclass(frozen=True)
class ScaleSimResult:
    usage: Usage
    cycles: int


class BenchmarkContext:
    """Uses only the trained networks in `network_names`, cached in `quantized_directory`."""

    def __init__(self, directory, quantized_directory, network_names):
        self.directory, self._network_names = directory, network_names
        self._quantized_directory = quantized_directory.resolve()
        self._results = {}

    def run_command(self, command_line, **variables):
        """Time `systolix LINE` as a process."""
        print(f"systolix {command_line}", file=sys.stderr)
        return measure_command([SYSTOLIX, *command_line.split()], self.directory, **variables)

    def time_best_of(self, command_line, attempt_count=3):
        """Return the usage of the fastest attempt. The first also fills the cache."""
        return min(
            (self.run_command(command_line) for _ in range(attempt_count)),
            key=lambda usage: usage.seconds,
        )

    def run_once(self, command_line):
        """Run a command with `--json`, and memoize its result for other sections."""
        if command_line not in self._results:
            usage = self.run_command(f"{command_line} --json -")
            self._results[command_line] = CommandResult(usage, json.loads(usage.output))
        return self._results[command_line]

    def measure_cycles(self, arguments):
        """The JSON of `verify`, with `estimate`'s relative `error` added."""
        result = self.run_once(f"verify {arguments} --outputs-only").result
        estimated = self.run_once(f"estimate {arguments}").result
        return result | {"error": estimated["cycles"] / result["cycles"] - 1}

    def write_noise(self, name, *shape):
        """Save seeded normal values, and return their file's name."""
        values = np.random.default_rng(shape).standard_normal(shape, np.float32)
        np.save(self.directory / name, values)
        return name

    def select_networks(self, *names):
        """Return the networks `names`, or all of them, restricted to those of `--only`."""
        return [
            PRETRAINED_NETWORKS[name]
            for name in names or PRETRAINED_NETWORKS
            if name in self._network_names
        ]

    @cached_property
    def external_directory(self):
        """The directory that contains the external `data`, `models` and `scripts`."""
        if not (data_path := os.environ.get("SYSTOLIX_TEST_DATA")):
            raise MissingDataError(
                "SYSTOLIX_TEST_DATA does not name the external models and images"
            )
        return Path(data_path).resolve().parent

    @cached_property
    def photos(self):
        """The relative path of a link to the `calibrate` and `evaluate` photographs."""
        (self.directory / "photos").symlink_to(self.external_directory / "data" / "photos")
        return "photos"

    def ensure_original(self, network):
        """Put the network's original file in `directory`, and return its name."""
        path = self.directory / network.file
        if path.exists():
            return path.name
        if network.name == "resnet18":
            export_resnet18(self.external_directory / "data", self.directory)
        else:
            path.symlink_to(self.external_directory / "models" / network.file)
        return path.name

    def ensure_quantized(self, network):
        """Put the quantized network in `directory`, and return its file name."""
        link = self.directory / f"{network.name}.sxq"
        if not link.exists():
            saved = self._quantized_directory / link.name
            if not saved.exists():
                data = f"--data {self.get_sample_arguments(network, 'calibrate')}"
                self.run_command(f"quantize {self.ensure_original(network)} {data} -o fresh.sxq")
                self._quantized_directory.mkdir(parents=True, exist_ok=True)
                shutil.move(self.directory / "fresh.sxq", saved)
            link.symlink_to(saved)
        return link.name

    def get_sample_arguments(self, network, purpose):
        """Return the value of `--input` or `--data`. `purpose` is "calibrate" or "evaluate"."""
        if network.takes_photos:
            return f"{self.photos}/{purpose} {network.options}".strip()
        job = systolix.prepare(self.directory / self.ensure_original(network))
        return self.write_noise(
            f"{network.name}.npy", NOISE_SAMPLES, *job.model.network.sole_input.shape
        )

    def get_single_run_arguments(self, network):
        """Return the arguments that run the quantized network on one sample."""
        model = self.ensure_quantized(network)
        return f"{model} --input {self.get_sample_arguments(network, 'evaluate')} --samples 1"

    @cached_property
    def scalesim(self):
        usage = run_script("scalesim", "cycles_scalesim", self.directory)
        report = (self.directory / "scalesim" / "COMPUTE_REPORT.csv").read_text()
        _, _with_prefetch, cycles, *_ = report.splitlines()[1].split(",")
        return ScaleSimResult(usage, int(cycles))
