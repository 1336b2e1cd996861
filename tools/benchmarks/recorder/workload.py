"""The motion and the child processes of the recorder benchmarks."""

import math
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from controller.core.commands import SineMove
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession

# Unique per process, so that the scope cannot connect to another axis.
AXIS_NAME = f"bench-{os.getpid()}"
START_MM = 2.0
_SPAN_MM = 8.0
_SINE_HZ = 1.0


def run_sine(session: AxisSession, duration_s: float) -> None:
    cycle_count = math.ceil(duration_s * _SINE_HZ)
    AxisClient(session).execute_motion(SineMove(_SPAN_MM, _SINE_HZ, cycle_count))


@contextmanager
def spawn_module(*arguments: object, **environment: str) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        [sys.executable, "-P", "-m", *map(str, arguments)],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
