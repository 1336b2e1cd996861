"""Checks that the SPI devices, the GPIO chip and the CAN links exist and are accessible."""

from collections.abc import Iterator
from typing import Any

from controller.config.settings import Settings
from tools.doctor.board import Board
from tools.doctor.check_result import CheckResult

_OVERLAY_REMEDY = "`hallservo init --show` with your hardware options prints the config.txt lines."
_BUS_WIRING_REMEDY = (
    "Check CAN_H, CAN_L and ground, that every node has the same bit rate, and that with the "
    "power off there are 60 Ω between CAN_H and CAN_L."
)
_ACCESS_DENIED_MESSAGE = "This user has no permission to open the device."
_MAX_TX_QUEUE_LENGTH = 32


def _format_group_remedy(group: str) -> str:
    return (
        f"`sudo usermod -aG {group} $USER`, and log in again. If there is no such group, "
        "`sudo hallservo install` creates it."
    )


def check_spi(board: Board, settings: Settings | None) -> Iterator[CheckResult]:
    existing_devices = board.list_paths("/dev/spidev*")
    modes = dict.fromkeys(existing_devices, 0)
    if settings:
        modes = {chip.device: settings.hall.adc_class.spi_mode for chip in settings.hall.chips}
        if settings.collision.accelerometer_enabled:
            sensor = settings.collision.sensor
            if sensor.device in modes:
                message = "The accelerometer and an ADC are both configured on this device."
                remedy = "Correct collision.sensor.device."
                yield CheckResult(sensor.device, "fail", message, remedy)
            modes[sensor.device] = sensor.spec.spi_mode
    if not modes:
        message = "SPI is not enabled: there is no /dev/spidev*."
        yield CheckResult("SPI", "fail", message, _OVERLAY_REMEDY)
    for device, mode in modes.items():
        yield _check_spi_device(board, device, mode, existing_devices)


def _check_spi_device(
    board: Board, device: str, mode: int, existing_devices: list[str]
) -> CheckResult:
    address = device.rpartition("spidev")[2]
    if not board.resolve_path(device).exists():
        driver = board.resolve_path(f"/sys/bus/spi/devices/spi{address}/driver")
        if driver.is_symlink() and (driver_name := driver.readlink().name) != "spidev":
            message = f"The kernel driver {driver_name} is bound to this chip select (a CAN HAT?)."
            remedy = f"Move the chip to another bus. {_OVERLAY_REMEDY}"
        else:
            available_devices = ", ".join(existing_devices) or "no SPI enabled"
            message = f"The device does not exist. The board has {available_devices}."
            remedy = f"Correct the path, or enable the device: {_OVERLAY_REMEDY}"
        return CheckResult(device, "fail", message, remedy)
    if not board.can_access(device):
        return CheckResult(device, "fail", _ACCESS_DENIED_MESSAGE, _format_group_remedy("spi"))
    if board.pi_model == "pi4" and address.startswith("1.") and mode % 2:
        message = f"SPI1 of a Pi 4 has no mode {mode}, which this chip needs."
        remedy = f"Move the chip to SPI0 or SPI5. {_OVERLAY_REMEDY}"
        return CheckResult(device, "fail", message, remedy)
    return CheckResult(device, "ok", "The device is accessible.")


def check_gpio(board: Board, settings: Settings | None) -> CheckResult:
    wiring = settings.ranging.wiring if settings and settings.ranging.enabled else None
    chips = [wiring.chip] if wiring and wiring.chip else board.list_paths("/dev/gpiochip*")
    chips = [chip for chip in chips if board.resolve_path(chip).exists()]
    if wiring and wiring.output_backend == "rpi_gpio" and board.pi_model == "pi5":
        remedy = "Set ranging.wiring.output_backend to gpiod."
        return CheckResult("GPIO", "fail", "RPi.GPIO does not run on a Pi 5.", remedy)
    if any(map(board.can_access, chips)):
        return CheckResult("GPIO", "ok", "The device is accessible.")
    message = _ACCESS_DENIED_MESSAGE if chips else "The GPIO chip does not exist."
    if wiring is None:
        return CheckResult("GPIO", "skip", f"{message} Only the ultrasonic array needs one.")
    if chips:
        remedy = _format_group_remedy("gpio")
    else:
        remedy = "Set ranging.wiring.chip to one that `gpiodetect` lists."
    return CheckResult("GPIO", "fail", message, remedy)


def check_can_links(board: Board, settings: Settings | None) -> Iterator[CheckResult]:
    links = board.list_can_links()
    if links is None:
        message = "The link states are unknown: `ip` is missing or failed."
        yield CheckResult("CAN", "warn", message, "`sudo apt install iproute2`")
        return
    expected_bitrates: dict[str, int | None] = (
        {**settings.bitrates} if settings else dict.fromkeys(links)
    )
    adapter_remedy = f"Plug the adapter in. A HAT needs its overlay: {_OVERLAY_REMEDY}"
    if not expected_bitrates:
        yield CheckResult("CAN", "fail", "There is no CAN interface.", adapter_remedy)
    for name, bitrate in expected_bitrates.items():
        if name in links:
            yield from _check_can_link(board, name, links[name], bitrate)
            continue
        available_links = ", ".join(links) or "no CAN interface"
        message = f"The interface does not exist. The board has {available_links}."
        remedy = adapter_remedy
        if settings and name != settings.drive.interface:
            remedy += " Or set master.interface to drive.interface, or to null for no master."
        yield CheckResult(name, "fail", message, remedy)


def _check_can_link(
    board: Board, name: str, link: dict[str, Any], bitrate: int | None
) -> Iterator[CheckResult]:
    info = link.get("linkinfo", {}).get("info_data", {})
    actual_bitrate = info.get("bittiming", {}).get("bitrate")
    state = info.get("state", "")
    modes = {"LISTEN-ONLY", "LOOPBACK"} & set(info.get("ctrlmode", ()))
    # A virtual link has no bit rate to set.
    options = f" type can bitrate {bitrate or actual_bitrate or 1_000_000}" if info else ""
    options += "".join(f" {mode.lower()} off" for mode in sorted(modes))
    restart_command = f"`sudo ip link set {name} down; sudo ip link set {name} up{options}`"
    if "UP" not in link["flags"]:
        remedy = f"{restart_command}. After `hallservo install` it comes up at boot."
        yield CheckResult(name, "fail" if bitrate else "warn", "The link is down.", remedy)
    elif actual_bitrate and bitrate and actual_bitrate != bitrate:
        message = f"The link runs at {actual_bitrate} bit/s, but {bitrate} is configured."
        remedy = f"{restart_command}, or correct the configuration."
        yield CheckResult(name, "fail", message, remedy)
    elif modes:
        message = f"The link is in {min(modes).lower()} mode, so it cannot reach other nodes."
        yield CheckResult(name, "fail", message, restart_command)
    elif state == "BUS-OFF":
        remedy = f"{_BUS_WIRING_REMEDY} Then {restart_command}."
        yield CheckResult(name, "fail", "The link is bus-off.", remedy)
    elif state in ("ERROR-WARNING", "ERROR-PASSIVE"):
        # The error counters fall with each successful frame, which the drive checks verify.
        message = f"The link is {state.lower()}: many frames were corrupt or not acknowledged."
        yield CheckResult(name, "warn", message, _BUS_WIRING_REMEDY)
    else:
        bitrate_text = f" at {actual_bitrate} bit/s" if actual_bitrate else ""
        message = f"Up{bitrate_text}, with {count_link_errors(link)} errors so far."
        yield CheckResult(name, "ok", message)
    if link.get("txqlen", 0) > _MAX_TX_QUEUE_LENGTH and info:
        message = f"The transmit queue of {link['txqlen']} frames would hold stale commands."
        yield CheckResult(name, "warn", message, f"`sudo ip link set {name} txqueuelen 10`")
    if board.resolve_path(f"/sys/class/net/{name}/device/driver").resolve().name == "mcp251x":
        message = "An MCP2515 has two receive buffers, and loses frames at 1 kHz."
        remedy = "Use an MCP2518FD or a USB adapter, or lower loop.rate_hz."
        yield CheckResult(name, "warn", message, remedy)


def count_link_errors(link: dict[str, Any]) -> int:
    traffic = link.get("stats64", {})
    events = link.get("linkinfo", {}).get("info_xstats", {})
    counts = [traffic.get(direction, {}).get("errors", 0) for direction in ("rx", "tx")]
    counts += [events.get(event, 0) for event in ("bus_error", "error_warning", "bus_off")]
    return int(sum(counts))


def check_bus_errors(name: str, error_count: int) -> CheckResult:
    if error_count > 0:
        message = f"{error_count} errors on {name} while the loop ran."
        return CheckResult("CAN errors", "fail", message, _BUS_WIRING_REMEDY)
    return CheckResult("CAN errors", "ok", f"None on {name} while the loop ran.")
