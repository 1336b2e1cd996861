"""Assigns the header pins of a Raspberry Pi 4 or 5 to the selected hardware."""

from typing import NamedTuple

from controller.errors import HallservoError
from drivers.adc.chips import ADC_DRIVERS
from tools.install.hardware_selection import HardwareSelection

LOOP_CORE = 3
KERNEL_ARGUMENTS = f"isolcpus={LOOP_CORE} irqaffinity=0-2 cpufreq.default_governor=performance"

# Header pin numbers, indexed by GPIO line.
# fmt: off
HEADER_PINS = (
    27, 28, 3, 5, 7, 29, 31, 26, 24, 21, 19, 23, 32, 33, 8, 10, 36, 11, 12, 35, 38, 40, 15, 16, 18,
    22, 37, 13,
)
# fmt: on
# Lines 2 and 3 have pull-ups on the board, so they are assigned last, and only as outputs.
_GENERAL_PURPOSE_LINES = (23, 22, 27, 17, 16, 24, 25, 18, 3, 2)
_ULTRASONIC_SIGNALS = ("trigger", "echo", "row 0", "row 1", "column 0", "column 1", "enable")
_CHANNELS_PER_CHIP = 8


class SpiBusPins(NamedTuple):
    number: int
    miso: int
    mosi: int
    sclk: int
    chip_selects: tuple[int, ...]


_SPI0 = SpiBusPins(0, 9, 10, 11, (8, 7))
_SPI1 = SpiBusPins(1, 19, 20, 21, (18,))
_SPI5 = SpiBusPins(5, 13, 14, 15, (12, 26))
# GPIO 4 to 7 are SPI4 on a Pi 4 and SPI3 on a Pi 5. Their SCLK is also SPI0's second chip select.
_SPARE_BUS_BY_BOARD = {"pi4": SpiBusPins(4, 5, 6, 7, (4,)), "pi5": SpiBusPins(3, 5, 6, 7, (4,))}
# The SPI bus and the interrupt line of each channel of a common two-channel MCP2518FD HAT.
_HAT_CHANNELS = ((_SPI0, 25), (_SPI1, 24))


def _split_sensors_across_adcs(hardware: HardwareSelection) -> list[int]:
    """Return the sensor count of each ADC. A non-ratiometric ADC also measures the supply."""
    adc_class = next(driver for name, driver in ADC_DRIVERS.items() if name == hardware.adc)
    supply_channel_count = 0 if adc_class.ratiometric else 1
    max_sensor_count = 2 * _CHANNELS_PER_CHIP - supply_channel_count
    if hardware.sensor_count > max_sensor_count:
        raise HallservoError(
            f"Two {hardware.adc.upper()}s read at most {max_sensor_count} sensors. For more, use "
            f"--sensors {max_sensor_count}, then add each further ADC to hall.chips with its own "
            "chip select."
        )
    if hardware.sensor_count + supply_channel_count <= _CHANNELS_PER_CHIP:
        return [hardware.sensor_count]
    return [hardware.sensor_count - hardware.sensor_count // 2, hardware.sensor_count // 2]


def _select_ultrasonic_lines(hardware: HardwareSelection) -> list[int]:
    """Return the GPIO line for each of _ULTRASONIC_SIGNALS."""
    reserved_lines: set[int] = set()
    if hardware.can_adapter == "hat":
        # A HAT's second channel is wired to its lines even when it is unused.
        for bus, interrupt_line in _HAT_CHANNELS:
            reserved_lines.update(bus.chip_selects, [interrupt_line])
    free_lines = [line for line in _GENERAL_PURPOSE_LINES if line not in reserved_lines]
    return free_lines[: len(_ULTRASONIC_SIGNALS)]


class PinMap:
    def __init__(self, hardware: HardwareSelection) -> None:
        self._board = hardware.board
        self.assignments: dict[int, tuple[str, str]] = {}
        """For each GPIO line, the part and its signal."""
        self.overlays: list[str] = []
        self.notes: list[str] = []
        buses = [_SPI0, _SPI5]
        if hardware.can_adapter == "hat":
            self._add_hat(2 if hardware.master_bus == "own" else 1)
            buses = [_SPI5, _SPARE_BUS_BY_BOARD[hardware.board]]
        sensor_counts = _split_sensors_across_adcs(hardware)
        names = [f"{hardware.adc.upper()} {index + 1}" for index in range(len(sensor_counts))]
        adc_devices = self._add_bus(buses[0], "Converters", names)
        self.sensor_counts_by_device = dict(zip(adc_devices, sensor_counts, strict=True))
        self.accelerometer_device: str | None = None
        if hardware.accelerometer:
            name = hardware.accelerometer.upper()
            (self.accelerometer_device,) = self._add_bus(buses[1], name, [name])
        self.ultrasonic_lines: list[int] = []
        if hardware.has_ultrasonic_array:
            self.ultrasonic_lines = _select_ultrasonic_lines(hardware)
            for line, signal in zip(self.ultrasonic_lines, _ULTRASONIC_SIGNALS, strict=True):
                self._assign_line(line, "Rangers", signal)
        if hardware.master_bus == "own":
            self.notes.append(
                "Two CAN adapters may swap names at boot. See docs/bring-up.md for stable names."
            )
        if self.assignments.keys() & {2, 3}:
            self.notes.append("GPIO 2 and 3 are in use: keep I2C disabled.")
        if _SPI5.mosi in self.assignments:
            if hardware.board == "pi4":
                self.overlays.append("enable_uart=0")
            self.notes.append(
                "SPI5 uses the serial port's pins: remove `console=serial0,115200` from "
                "cmdline.txt, and any line that enables the UART from config.txt."
            )
        if hardware.board == "pi4":
            # A Pi 4 derives its SPI clock from the core clock, which must therefore be constant.
            self.overlays.append("core_freq_min=500")

    def _assign_line(self, line: int, part: str, signal: str) -> None:
        assert line not in self.assignments, f"GPIO {line} is assigned twice"
        self.assignments[line] = part, signal

    def _add_bus(self, bus: SpiBusPins, name: str, chips: list[str]) -> list[str]:
        """Assign the pins of `bus` and a chip select per chip, and return the spidev paths."""
        for line, signal in ((bus.miso, "MISO"), (bus.mosi, "MOSI"), (bus.sclk, "SCLK")):
            self._assign_line(line, name, f"SPI{bus.number} {signal}")
        for line, chip in zip(bus.chip_selects[: len(chips)], chips, strict=True):
            self._assign_line(line, chip, "chip select")
        suffix = "-pi5" if self._board == "pi5" and bus.number > 1 else ""
        self.overlays.append(f"dtoverlay=spi{bus.number}-{len(chips)}cs{suffix}")
        return [f"/dev/spidev{bus.number}.{select_index}" for select_index in range(len(chips))]

    def _add_hat(self, channel_count: int) -> None:
        for index, (bus, interrupt) in enumerate(_HAT_CHANNELS):
            name = f"CAN HAT {index}"
            if index < channel_count:
                self._add_bus(bus, name, [name])
                self._assign_line(interrupt, name, "interrupt")
                self.overlays.append(
                    f"dtoverlay=mcp251xfd,spi{bus.number}-0,oscillator=40000000,"
                    f"interrupt={interrupt}"
                )
        self.notes.append(
            "Compare the HAT's crystal, chip selects and interrupt lines with its manual. Omit "
            "`dtparam=spi=on`, because it also claims GPIO 7."
        )
