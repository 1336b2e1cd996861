"""Checks the accelerometer and the ultrasonic array."""

from collections import defaultdict
from collections.abc import Iterator

from controller.commissioning.diagnostics.auxiliary_probe import (
    ACCELEROMETER_TEST_S,
    POLL_RATE_HZ,
    count_accelerometer_samples,
    probe_echoes,
)
from controller.config.collision_config import load_collision_config
from controller.config.settings import Settings
from controller.errors import USER_ERRORS, HallservoError
from controller.realtime.backend import Backend
from drivers.accelerometers.chips import open_accelerometer
from drivers.ultrasonic.reading import EchoStatus
from tools.doctor.check_result import CheckResult, CheckStatus

# The check status, the symptom and the remedy for each EchoStatus other than RECEIVED.
_ECHO_FAILURES: dict[int, tuple[CheckStatus, str, str]] = {
    EchoStatus.NO_ECHO: ("warn", "receive no echo", "Aim at the floor; check ranging.floor_mm."),
    EchoStatus.NO_RESPONSE: ("fail", "do not respond", "Check their 5 V, trigger and echo wires."),
    EchoStatus.STUCK_HIGH: ("fail", "hold echo high", "Power-cycle them; check the echo wire."),
    EchoStatus.GARBLED: ("fail", "give corrupt echoes", "Check the echo's divider and pull-down."),
    EchoStatus.LINE_ERROR: ("fail", "have GPIO errors", "Check the GPIO chip with `gpioinfo`."),
}


def check_accelerometer(settings: Settings, backend: Backend) -> CheckResult:
    check_name, sensor = "accelerometer", settings.collision.sensor
    try:
        load_collision_config(settings)
        chip = open_accelerometer(sensor, backend.open_spi, backend.clock, POLL_RATE_HZ)
    except USER_ERRORS as error:
        return CheckResult(check_name, "fail", str(error))
    sample_count = count_accelerometer_samples(chip, backend)
    chip_label = f"The {sensor.chip.upper()} on {sensor.device}"
    if sample_count < ACCELEROMETER_TEST_S * chip.scale.rate_hz / 2:
        message = f"{chip_label} responds, but returned only {sample_count} samples."
        return CheckResult(check_name, "fail", message, "Check its supply, and shorten its wires.")
    return CheckResult(check_name, "ok", f"{chip_label} samples at {chip.scale.rate_hz:.0f} Hz.")


def check_ultrasonic_sensors(settings: Settings, backend: Backend) -> Iterator[CheckResult]:
    try:
        echoes = probe_echoes(settings, backend)
    except HallservoError as error:
        yield CheckResult("rangers", "fail", str(error))
        return
    positions_by_echo = defaultdict(list)
    for node, echo in echoes.items():
        row, column = divmod(node, settings.ranging.wiring.columns)
        positions_by_echo[echo].append(f"({row}, {column})")
    for echo, positions in positions_by_echo.items():
        if echo == EchoStatus.RECEIVED:
            yield CheckResult(
                "rangers", "ok", f"{len(positions)} of {len(echoes)} receive an echo."
            )
        else:
            status, symptom, remedy = _ECHO_FAILURES[echo]
            subject = "All sensors"
            if len(positions_by_echo) > 1:
                subject = f"The sensors at (row, column) {', '.join(positions)}"
            yield CheckResult("rangers", status, f"{subject} {symptom}.", remedy)
