"""Checks the kernel, the resource limits, the CPU, the power supply and onnxruntime."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator

from controller.realtime.settings import LoopSettings
from tools.doctor.board import Board
from tools.doctor.check_result import CheckResult, CheckStatus

# Capability bit numbers, from linux/capability.h.
_CAP_IPC_LOCK = 14
_CAP_SYS_NICE = 23
# The loop locks all of its mapped memory, including shared libraries.
_LOCKED_BYTES = 1 << 30
_WARNING_TEMPERATURE_C = 80.0
# Bits of `vcgencmd get_throttled`: the active conditions, and 16 bits higher, those since boot.
_UNDER_VOLTAGE_MASK = 0x1
_THROTTLED_MASK = 0xE
_SINCE_BOOT_SHIFT = 16
_IMPORT_TIMEOUT_S = 120.0
_CPU_SYSFS_PATH = "/sys/devices/system/cpu"
_RLIMIT_REMEDY = (
    "The installed service's unit sets this limit. For `calibrate` and `tune`: "
    '`echo "$USER - {}" | sudo tee -a /etc/security/limits.d/hallservo.conf`, and log in again.'
)


def check_system(board: Board, loop: LoopSettings) -> Iterator[CheckResult]:
    yield _check_kernel(board)
    yield _check_priority(board, loop)
    yield _check_memory_lock(board)
    if cores := _parse_cpu_list(board.read_text(f"{_CPU_SYSFS_PATH}/online")):
        # The default affinity excludes isolated cores, and the loop uses the last core in it.
        shared_cores = cores - _parse_cpu_list(board.read_text(f"{_CPU_SYSFS_PATH}/isolated"))
        core = max(shared_cores or cores) if loop.cpu is None else loop.cpu
        yield _check_cpu_isolation(board, core, cores)
        yield _check_governor(board, core)


def _check_kernel(board: Board) -> CheckResult:
    release = board.read_text("/proc/sys/kernel/osrelease")
    version = board.read_text("/proc/sys/kernel/version").split()
    model = board.read_text("/proc/device-tree/model")
    name = f"Linux {release}" + (f" on {model}" if model else "")
    preemption_models = [token for token in version if token in ("PREEMPT_RT", "PREEMPT")]
    if preemption_models:
        return CheckResult("kernel", "ok", f"{name}, {preemption_models[0]}.")
    if "PREEMPT_DYNAMIC" in version and "preempt=full" in board.read_text("/proc/cmdline").split():
        return CheckResult("kernel", "ok", f"{name}, preempt=full.")
    remedy = "Install a PREEMPT_RT kernel (on Debian: `sudo apt install linux-image-rt-arm64`)."
    if "PREEMPT_DYNAMIC" in version:
        remedy = "Add `preempt=full` to the kernel's command line, and reboot."
    message = f"{name} is not fully preemptible: ticks may be late."
    return CheckResult("kernel", "warn", message, remedy)


def _is_permitted(board: Board, capability: int, limit: str, min_value: int) -> bool:
    """Return whether this process has `capability`, or a soft `limit` of at least `min_value`."""
    capabilities = int(board.read_field("/proc/self/status", "CapEff:") or "0", 16)
    has_capability = bool(capabilities >> capability & 1)
    soft_limit = board.read_field("/proc/self/limits", limit)
    return has_capability or soft_limit == "unlimited" or int(soft_limit or 0) >= min_value


def _check_priority(board: Board, loop: LoopSettings) -> CheckResult:
    check_name = "real-time priority"
    if loop.priority is None:
        message = "loop.priority is null, so any other program may delay a tick."
        return CheckResult(check_name, "warn", message, "Remove loop.priority from the file.")
    if not _is_permitted(board, _CAP_SYS_NICE, "Max realtime priority", loop.priority):
        message = f"This user may not run at priority {loop.priority}."
        return CheckResult(check_name, "warn", message, _RLIMIT_REMEDY.format("rtprio 99"))
    runtime_us = int(board.read_text("/proc/sys/kernel/sched_rt_runtime_us") or -1)
    period_us = int(board.read_text("/proc/sys/kernel/sched_rt_period_us") or 1_000_000)
    if 0 <= runtime_us < 0.9 * period_us:
        message = f"The kernel throttles real-time tasks at {runtime_us / period_us:.0%} of a core."
        remedy = "`sudo sysctl kernel.sched_rt_runtime_us=-1`"
        return CheckResult(check_name, "warn", message, remedy)
    return CheckResult(check_name, "ok", f"Priority {loop.priority} is allowed.")


def _check_memory_lock(board: Board) -> CheckResult:
    if _is_permitted(board, _CAP_IPC_LOCK, "Max locked memory", _LOCKED_BYTES):
        return CheckResult("locked memory", "ok", "The loop may lock its memory.")
    message = "This user may not lock the loop's memory, so paging may delay a tick."
    return CheckResult("locked memory", "warn", message, _RLIMIT_REMEDY.format("memlock unlimited"))


def _parse_cpu_list(cpu_list: str) -> set[int]:
    """Parse a sysfs CPU list, such as 0-1,3."""
    ranges = [part.split("-") for part in cpu_list.split(",") if part]
    return {core for bounds in ranges for core in range(int(bounds[0]), int(bounds[-1]) + 1)}


def _check_cpu_isolation(board: Board, core: int, cores: set[int]) -> CheckResult:
    if core not in cores:
        message = f"loop.cpu is {core}, and the board has no such core."
        return CheckResult("core", "warn", message, f"Set loop.cpu to {max(cores)}.")
    isolated = _parse_cpu_list(board.read_text(f"{_CPU_SYSFS_PATH}/isolated"))
    if core in isolated:
        return CheckResult("core", "ok", f"Core {core} is isolated.")
    if isolated:
        message = f"Core {max(isolated)} is isolated, but the loop runs on core {core}."
        return CheckResult("core", "warn", message, f"Set loop.cpu to {max(isolated)}.")
    return CheckResult("core", "ok", f"The loop shares core {core} with other programs.")


def _check_governor(board: Board, core: int) -> CheckResult:
    governor = board.read_text(f"{_CPU_SYSFS_PATH}/cpu{core}/cpufreq/scaling_governor")
    if governor in ("", "performance"):
        return CheckResult("governor", "ok", f"{governor or 'The CPU has no frequency governor'}.")
    message = f"The governor is {governor}, so the CPU clock slows down between ticks."
    remedy = (
        f"`echo performance | sudo tee {_CPU_SYSFS_PATH}/cpu*/cpufreq/scaling_governor`. To make "
        "it permanent, add `cpufreq.default_governor=performance` to the kernel's command line."
    )
    return CheckResult("governor", "warn", message, remedy)


def _get_severity(flags: int, mask: int) -> CheckStatus:
    """An active condition fails, and one that has occurred since boot warns."""
    if flags & mask:
        return "fail"
    return "warn" if flags >> _SINCE_BOOT_SHIFT & mask else "ok"


def check_throttling(board: Board) -> Iterator[CheckResult]:
    output = board.run_program("vcgencmd", "get_throttled")
    throttled_hex = output.partition("throttled=")[2].strip()
    flags = int(throttled_hex or "0", 16)
    has_voltage_monitor = bool(throttled_hex)
    # vcgencmd needs the group `video`, whereas the hwmon alarm is world-readable.
    for name in board.list_paths("/sys/class/hwmon/*/name"):
        if board.read_text(name) == "rpi_volt":
            has_voltage_monitor = True
            flags |= board.read_text(name.removesuffix("name") + "in0_lcrit_alarm") == "1"
    power_status = _get_severity(flags, _UNDER_VOLTAGE_MASK)
    if power_status != "ok":
        period_text = "now" if power_status == "fail" else "since boot"
        message = f"Under-voltage {period_text} throttles the CPU."
        remedy = "Use the board's official power supply, with a short cable."
        yield CheckResult("power", power_status, message, remedy)
    elif has_voltage_monitor:
        yield CheckResult("power", "ok", "No under-voltage.")
    temperature_c = int(board.read_text("/sys/class/thermal/thermal_zone0/temp") or 0) / 1000
    # An active under-voltage also sets the throttling flags, so they do not imply overheating.
    status = "ok" if power_status == "fail" else _get_severity(flags, _THROTTLED_MASK)
    temperature_text = f", at {temperature_c:.0f} °C" if temperature_c else ""
    if status != "ok":
        message = f"The CPU {'is' if status == 'fail' else 'has been'} throttled{temperature_text}."
        yield CheckResult("throttling", status, message, "Fit a heat sink and a fan.")
    elif temperature_c >= _WARNING_TEMPERATURE_C:
        message = f"The CPU is close to being throttled{temperature_text}."
        yield CheckResult("throttling", "warn", message, "Fit a heat sink and a fan.")
    elif throttled_hex or temperature_c:
        yield CheckResult("throttling", "ok", f"No thermal throttling{temperature_text}.")
    else:
        yield CheckResult("throttling", "skip", "This board does not report throttling.")


def check_onnxruntime() -> CheckResult:
    """Import onnxruntime in a child process, because a build for another CPU raises SIGILL."""
    remedy = (
        "It needs a 64-bit system. In hallservo's environment: "
        "`pip install --force-reinstall 'onnxruntime!=1.21.0'`."
    )
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", "import onnxruntime; print(onnxruntime.__version__)"],
            env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
            capture_output=True,
            text=True,
            timeout=_IMPORT_TIMEOUT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return CheckResult("onnxruntime", "fail", "The import timed out.", remedy)
    if not child.returncode:
        return CheckResult("onnxruntime", "ok", f"Version {child.stdout.strip()} loads.")
    last_line = child.stderr.strip().rpartition("\n")[2]
    cause = signal.strsignal(-child.returncode) if child.returncode < 0 else last_line
    return CheckResult("onnxruntime", "fail", f"The import failed: {cause}.", remedy)
