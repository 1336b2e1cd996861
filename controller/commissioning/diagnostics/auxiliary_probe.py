"""Samples the accelerometer and the ultrasonic array, without the loop."""

from contextlib import ExitStack

from controller.config.settings import Settings
from controller.errors import HallservoError
from controller.realtime.backend import Backend
from controller.realtime.ultrasonic_port import UltrasonicPort
from drivers.accelerometers.base import SAMPLE_BYTES, Accelerometer
from drivers.linux.clock import sleep_for
from drivers.ultrasonic.reading import EchoStatus

POLL_RATE_HZ = 1000.0
ACCELEROMETER_TEST_S = 0.05
_TIMEOUT_FRAMES = 2.5


def count_accelerometer_samples(chip: Accelerometer, backend: Backend) -> int:
    """Poll `chip` at POLL_RATE_HZ for ACCELEROMETER_TEST_S, and count its samples."""
    sample_count = 0
    for _ in range(round(ACCELEROMETER_TEST_S * POLL_RATE_HZ)):
        sleep_for(backend.clock, 1 / POLL_RATE_HZ)
        sample_count += len(chip.read_burst().samples) // SAMPLE_BYTES
    return sample_count


def probe_echoes(settings: Settings, backend: Backend) -> dict[int, int]:
    """Return each node's EchoStatus: RECEIVED if any ping succeeded, otherwise the last one.

    Raises HallservoError if the GPIO lines cannot be opened.
    """
    ranging, clock = settings.ranging, backend.clock
    echoes = dict.fromkeys(ranging.wiring.nodes, int(EchoStatus.NO_RESPONSE))
    with ExitStack() as exit_stack:
        port = UltrasonicPort(ranging, backend.gpio, clock, exit_stack)
        if port.error_message:
            raise HallservoError(port.error_message)
        frame_s = ranging.compute_frame_period_s(POLL_RATE_HZ)
        end_ns = clock.get_time_ns() + 1e9 * _TIMEOUT_FRAMES * frame_s
        while clock.get_time_ns() < end_ns and any(echoes.values()):
            sleep_for(clock, 1 / POLL_RATE_HZ)
            port.poll_sensors()
            if port.reading and echoes[port.reading.node] != EchoStatus.RECEIVED:
                echoes[port.reading.node] = port.reading.echo
    return echoes
