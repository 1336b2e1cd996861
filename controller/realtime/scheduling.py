"""Configures the loop's process for low jitter."""

import ctypes
import gc
import os

from controller.realtime.settings import LoopSettings

_MCL_CURRENT_AND_FUTURE = 3
_PR_SET_TIMERSLACK = 29


def enable_realtime_scheduling(settings: LoopSettings) -> list[str]:
    """Return a warning for each setting that the kernel denies. The loop runs without those."""
    warnings = []
    libc = ctypes.CDLL(None, use_errno=True)
    # Without real-time priority the default timer slack adds up to 50 µs to every sleep.
    libc.prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)
    if settings.priority is not None:
        try:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(settings.priority))
        except OSError:
            warnings.append("real-time priority was denied: raise LimitRTPRIO or `ulimit -r`")
        else:
            # Only pin at real-time priority: otherwise the process must be able to migrate.
            warnings += _set_cpu_affinity(settings.cpu)
    if libc.mlockall(_MCL_CURRENT_AND_FUTURE):
        warnings.append("memory could not be locked: raise LimitMEMLOCK or `ulimit -l`")
    # A tick creates no reference cycles, so the collector would only cause pauses.
    gc.collect()
    gc.freeze()
    gc.disable()
    return warnings


def _set_cpu_affinity(cpu: int | None) -> list[str]:
    try:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0)) if cpu is None else cpu})
    except OSError:
        return [f"CPU {cpu} is not available: correct loop.cpu"]
    return []
