"""`make mutate`: measures the fraction of random RTL faults that the checks detect."""

import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

from mutation.mutants import MutantBench, inject_mutants, sample_mutants
from mutation.stimulus import CHECKS, CORE
from systolix_sim.design import Design

MUTANT_COUNT = 120
SEED = 41
MIN_SCORE = 0.95
SURVIVORS = Path(__file__).with_name("survivors.toml")


@dataclass(frozen=True)
class Outcome:
    killed_by: str | None
    cycles: list[int]
    """The cycle count of each run."""


@dataclass(frozen=True)
class Campaign:
    control: Outcome
    outcomes: dict[str, Outcome]
    equivalent: dict[str, str]
    missed: dict[str, str]

    @property
    def survivors(self):
        return [name for name, outcome in self.outcomes.items() if not outcome.killed_by]

    @property
    def killed(self):
        return len(self.outcomes) - len(self.survivors)

    @property
    def killable(self):
        return len(self.outcomes.keys() - self.equivalent.keys())

    def find_problems(self):
        """Yield each disagreement between the run and survivors.toml, and a score too low."""
        listed = self.equivalent | self.missed
        for name in self.survivors:
            same_timing = self.outcomes[name].cycles == self.control.cycles
            if name not in listed:
                yield f"unexplained{'' if same_timing else ', and changes the timing'}: {name}"
            elif name in self.equivalent and not same_timing:
                yield f"listed as equivalent, but changes the timing: {name}"
        for name in sorted(listed.keys() - self.survivors):
            yield f"listed, but {'killed' if name in self.outcomes else 'not sampled'}: {name}"
        if self.killed < MIN_SCORE * self.killable:
            yield f"the score is below {MIN_SCORE:.0%}"

    def format_summary(self):
        return (
            f"{len(self.outcomes)} mutants, {len(self.outcomes) - self.killable} equivalent; "
            f"{self.killed} of the other {self.killable} killed ({self.killed / self.killable:.1%})"
        )


def run_mutant(design, checks, number):
    """Stops at the first check that fails. Each mutant starts from power-up."""
    with MutantBench(design, number) as bench:
        for name, check in checks.items():
            try:
                check(bench)
            except AssertionError as failure:
                return Outcome(f"{name}: {failure}".strip().partition("\n")[0], bench.cycles)
    return Outcome(None, bench.cycles)


def run_campaign(*, seed=SEED, count=MUTANT_COUNT, jobs=1, checks=CHECKS, report=print):
    design = Design.generated(CORE)
    mutants = sample_mutants(design, count=count, seed=seed)
    run_number = partial(run_mutant, inject_mutants(design, mutants), checks)
    control = run_number(0)
    assert not control.killed_by, f"the unmutated core fails {control.killed_by}"

    outcomes = {}
    with ThreadPoolExecutor(jobs) as pool:
        results = pool.map(run_number, range(1, len(mutants) + 1))
        for mutant, outcome in zip(mutants, results, strict=True):
            outcomes[mutant.name] = outcome
            report(f"{mutant.name}\n    {outcome.killed_by or 'SURVIVED'}")
    listed = (
        tomllib.loads(SURVIVORS.read_text()).get(f"seed{seed}", {}) if count == MUTANT_COUNT else {}
    )
    return Campaign(control, outcomes, listed.get("equivalent", {}), listed.get("missed", {}))


@click.command(help=__doc__)
@click.option("--seed", default=SEED, help="Sampling seed, as listed in survivors.toml.")
@click.option(
    "--mutants", "count", default=MUTANT_COUNT, type=click.IntRange(1), help="Mutant count."
)
@click.option("--jobs", default=1, help="Mutants to run at once.")
@click.option(
    "--checks", "name_filter", default="", help="Run only the checks with this in their name."
)
def main(seed, count, jobs, name_filter):
    checks = {name: check for name, check in CHECKS.items() if name_filter in name}
    campaign = run_campaign(seed=seed, count=count, jobs=jobs, checks=checks, report=click.echo)
    problems = list(campaign.find_problems())
    click.echo("\n".join(["", *problems, campaign.format_summary()]))
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
