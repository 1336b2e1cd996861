"""Reports on a run of the loop with the drive disabled, and on the sustainable rate."""

from collections.abc import Iterator

from controller.commissioning.diagnostics.loop_rate import (
    estimate_tick_us,
    find_max_rate,
    get_configured_rate,
    is_rate_sustainable,
)
from controller.commissioning.diagnostics.loop_timing import TickTimeProfile
from controller.config.settings import Settings
from controller.realtime.messages import NoticeMessage, TickRecord
from controller.service.axis_client import format_active_fault
from drivers.canopen_stack import cia402 as p402
from tools.doctor.check_result import CheckResult, CheckStatus


def check_idle_ticks(ticks: list[TickRecord], notices: list[NoticeMessage]) -> list[CheckResult]:
    results = [CheckResult("loop", "warn", f"{notice.text}.") for notice in notices]
    if fault_message := format_active_fault(ticks[-1].outputs.signals):
        results.append(CheckResult("loop", "fail", fault_message))
    if not all(tick.inputs.drive.online for tick in ticks):
        remedy = "Check the bus's wires and the drive's supply, or lower loop.rate_hz."
        results.append(CheckResult("drive", "fail", "The drive's feedback timed out.", remedy))
    if ticks[-1].inputs.drive.statusword & p402.INTERNAL_LIMIT:
        remedy = "Push the stage off the switch, or check the switch's wire and polarity."
        message = "The drive reports an active internal limit, such as a limit switch."
        results.append(CheckResult("drive", "warn", message, remedy))
    return results


def check_rejected_scans(ticks: list[TickRecord]) -> Iterator[CheckResult]:
    scans = [scan for tick in ticks for scan in tick.inputs.scans]
    if scan_errors := [scan.error_message for scan in scans if scan.error_message]:
        message = f"{len(scan_errors)} scans were rejected while the loop ran: {scan_errors[0]}."
        remedy = "Check for a loose wire, and keep the CAN and motor cables away from SPI."
        yield CheckResult("loop", "fail", message, remedy)


def check_timing(settings: Settings, profile: TickTimeProfile) -> Iterator[CheckResult]:
    rate, max_rate = get_configured_rate(settings), find_max_rate(settings, profile)
    tick_us = estimate_tick_us(settings, profile, rate)
    message = (
        f"A tick needs {tick_us:.0f} of its {1e6 / rate.rate_hz:.0f} µs, including "
        f"{profile.late_us:.0f} µs of wake-up latency. {profile.missed} of "
        f"{profile.ticks + profile.missed} ticks were missed, and the longest gap was "
        f"{profile.longest_gap_us / 1e3:.1f} ms."
    )
    if settings.simulated:
        message = f"Timed on the simulated rig. {message}"
    if max_rate is None:
        remedy = "Fix the warnings above, stop other programs, and add `isolcpus` for loop.cpu."
        yield CheckResult("timing", "fail", f"{message} The board sustains no rate.", remedy)
    elif max_rate >= rate and is_rate_sustainable(settings, profile, rate):
        yield CheckResult("timing", "ok", f"{message} The board sustains up to {max_rate}.")
    else:
        # The simulator's clock waits for a late tick, so only a real rig needs the lower rate.
        status: CheckStatus = "warn" if settings.simulated else "fail"
        message += " The board cannot sustain this rate on a real rig."
        yield CheckResult("timing", status, message, f"Set {max_rate}.")
