"""The `bench position` command."""

from typing import Annotated

import typer

from tools.benchmarks.targets import encode_targets
from tools.commands.bench._tables import print_targets
from tools.output import JsonFlag, print_json, track_progress

_TARGET_KEYS = ("case", "figure", "paper", "ours", "at_most", "at_least", "met")


def run_command(
    seed: Annotated[int, typer.Option(min=0, help="The random seed of the rigs and noise.")] = 2000,
    rigs: Annotated[int, typer.Option(min=1, max=500, help="The number of random rigs.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Compare the position error under drift and faults with the paper's method, in simulation.

    Takes about 3 minutes. The rows for tilted, cylindrical and neighbouring magnets need magpylib,
    from the `bench` extra.

    Example: hallservo bench position --rigs 5
    """
    from tools.benchmarks.position import run_benchmark

    with track_progress("Simulating") as report_progress:
        targets = run_benchmark(seed, rigs, report_progress)
    if as_json:
        rows = encode_targets(targets, _TARGET_KEYS)
        print_json({"simulated": True, "seed": seed, "rows": rows})
    else:
        print_targets(f"Position from one scan (simulated, seed {seed})", targets)
