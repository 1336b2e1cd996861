"""Runs the baseline loops, and the background CPU load of the "loaded" condition."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from controller.errors import HallservoError
from controller.realtime.settings import LoopSettings
from tools.benchmarks.timing.samples import LatencySamples

_HISTOGRAM_US = 50_000
# Copies 64 MiB repeatedly to evict the CPU caches, and exits when its parent process dies.
_LOAD_SCRIPT = (
    "import os\nb, p = bytearray(1 << 26), os.getppid()\nwhile os.getppid() == p: bytes(b)"
)


def run_cyclictest(loop: LoopSettings, duration_s: float) -> LatencySamples:
    if not shutil.which("cyclictest"):
        raise HallservoError("cyclictest is not installed. Install Debian's rt-tests.")
    period_us = loop.period_ns // 1000
    options = {
        "priority": loop.priority,
        "interval": period_us,
        "loops": round(duration_s * loop.rate_hz),
        "affinity": max(os.sched_getaffinity(0)),
        "histogram": _HISTOGRAM_US,
    }
    arguments = ["cyclictest", "--quiet", "--mlockall"]
    arguments += [f"--{name}={value}" for name, value in options.items()]
    process = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if process.returncode:
        raise HallservoError(f"cyclictest failed: {process.stderr.strip()} Run this with sudo.")
    late_us: list[float] = []
    for line in process.stdout.splitlines():
        if line[:1].isdigit():
            bin_us, count = map(int, line.split())
            late_us += [bin_us] * count
        elif line.startswith("# Histogram Overflows:"):
            late_us += [_HISTOGRAM_US] * int(line.split()[-1])
    missed_count = sum(int(latency_us // period_us) for latency_us in late_us)
    return LatencySamples(late_us, [], missed_count)


def run_plain_loop(loop: LoopSettings, duration_s: float) -> LatencySamples:
    command = [sys.executable, "-P", "-m", "tools.benchmarks.timing.plain_loop"]
    output = subprocess.check_output([*command, str(loop.rate_hz), str(duration_s)])
    return LatencySamples(**json.loads(output))


@contextmanager
def apply_cpu_load(enabled: bool) -> Iterator[None]:
    """If `enabled`, run one load process per available core."""
    process_count = len(os.sched_getaffinity(0)) if enabled else 0
    command = [sys.executable, "-c", _LOAD_SCRIPT]
    with ExitStack() as exit_stack:
        for _ in range(process_count):
            process = exit_stack.enter_context(subprocess.Popen(command))
            exit_stack.callback(process.kill)
        yield
