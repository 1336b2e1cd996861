"""GPIO through gpiod, or for outputs only through RPi.GPIO, which cannot timestamp edges."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from drivers.errors import DeviceError

GpioBackend = Literal["gpiod", "rpi_gpio"]

MAX_EDGES_PER_READ = 8
# Labels of the pin header's chip on a Raspberry Pi 5, 4 and 3. Its number depends on the kernel.
_HEADER_LABELS = ("pinctrl-rp1", "pinctrl-bcm2711", "pinctrl-bcm2835")
_DEVICE_DIRECTORY = Path("/dev")


class GpioEdge(NamedTuple):
    line: int
    rising: bool
    time_ns: int
    """Taken in the kernel's interrupt handler, on the monotonic clock."""


class GpioOutputs(Protocol):
    def write_levels(self, levels: Mapping[int, bool]) -> None: ...

    def close(self) -> None: ...


class GpioInputs(Protocol):
    def is_high(self, line: int) -> bool: ...

    def read_edges(self) -> Sequence[GpioEdge]:
        """Return up to MAX_EDGES_PER_READ queued edges, oldest first, without blocking."""

    def close(self) -> None: ...


class Gpio(Protocol):
    """A failed request raises DeviceError. I/O on the lines of a failed chip raises OSError."""

    def request_outputs(self, levels: Mapping[int, bool]) -> GpioOutputs: ...

    def request_inputs(self, lines: Sequence[int]) -> GpioInputs: ...


class LinuxGpio:
    def __init__(self, chip: str | None = None, output_backend: GpioBackend = "gpiod") -> None:
        self._chip, self._output_backend = chip, output_backend

    def request_outputs(self, levels: Mapping[int, bool]) -> GpioOutputs:
        if self._output_backend == "rpi_gpio":
            return RpiGpioOutputs(levels)
        return GpiodLines(self._chip, levels, ())

    def request_inputs(self, lines: Sequence[int]) -> GpioInputs:
        return GpiodLines(self._chip, {}, lines)


def find_header_chip() -> str:
    import gpiod

    other_chips = []
    for path in sorted(_DEVICE_DIRECTORY.glob("gpiochip*")):
        with gpiod.Chip(str(path)) as chip:
            label = chip.get_info().label
        if label in _HEADER_LABELS:
            return str(path)
        other_chips.append(f"{path} ({label})")
    chip_list = ", ".join(other_chips) or "no GPIO chips"
    raise DeviceError(
        f"No Raspberry Pi GPIO chip was found; this board has {chip_list}. "
        "Set ranging.wiring.chip. To try hallservo without hardware, use `run --sim`."
    )


class GpiodLines:
    def __init__(self, chip: str | None, levels: Mapping[int, bool], inputs: Sequence[int]) -> None:
        import gpiod
        from gpiod.line import Bias, Direction, Edge, Value

        self._values = (Value.INACTIVE, Value.ACTIVE)
        self._rising = gpiod.EdgeEvent.Type.RISING_EDGE
        config: dict[Any, gpiod.LineSettings | None] = {
            line: gpiod.LineSettings(Direction.OUTPUT, output_value=self._values[high])
            for line, high in levels.items()
        }
        # No debouncing: it would delay the timestamps.
        for line in inputs:
            config[line] = gpiod.LineSettings(Direction.INPUT, Edge.BOTH, Bias.PULL_DOWN)
        try:
            chip = chip or find_header_chip()
            self._request = gpiod.request_lines(chip, config=config, consumer="hallservo")
        except (OSError, ValueError) as error:
            raise DeviceError(
                f"Lines {', '.join(map(str, config))} of {chip or 'the GPIO chip'} cannot be "
                f"opened: {error}. Check with `gpioinfo` that they exist and are free, and add "
                "this user to the `gpio` group."
            ) from None

    def write_levels(self, levels: Mapping[int, bool]) -> None:
        self._request.set_values({line: self._values[high] for line, high in levels.items()})

    def is_high(self, line: int) -> bool:
        return self._request.get_value(line) == self._values[True]

    def read_edges(self) -> Sequence[GpioEdge]:
        # Reading an empty queue would block.
        if not self._request.wait_edge_events(0):
            return ()
        return [
            GpioEdge(event.line_offset, event.event_type == self._rising, event.timestamp_ns)
            for event in self._request.read_edge_events(MAX_EDGES_PER_READ)
        ]

    def close(self) -> None:
        self._request.release()


class RpiGpioOutputs:
    def __init__(self, levels: Mapping[int, bool]) -> None:
        self._lines = list(levels)
        try:
            import RPi.GPIO as library

            library.setmode(library.BCM)
            for line, high in levels.items():
                library.setup(line, library.OUT, initial=high)
        except (ImportError, RuntimeError, ValueError) as error:
            raise DeviceError(
                f"RPi.GPIO cannot drive lines {', '.join(map(str, levels))}: {error}. It needs "
                "hallservo's `pi` extra, and does not run on a Raspberry Pi 5. "
                "Use the backend `gpiod`, which does."
            ) from None
        self._library = library

    def write_levels(self, levels: Mapping[int, bool]) -> None:
        try:
            self._library.output(list(levels), list(levels.values()))
        except RuntimeError as error:
            raise OSError(str(error)) from None

    def close(self) -> None:
        self._library.cleanup(self._lines)
