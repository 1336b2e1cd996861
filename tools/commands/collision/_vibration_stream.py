"""Streams the accelerometer samples of a running axis. It sends no motion command."""

import base64
from collections.abc import Callable, Iterator

from controller.client.errors import ServiceError
from controller.client.service_client import ServiceClient
from controller.commissioning.vibration_segments import VIBRATION_FIELDS, VibrationTick
from controller.errors import HallservoError
from tools.output import print_note

_TIMEOUT_TICKS = 1000


def stream_vibration_ticks(
    axis: ServiceClient, duration_s: float, report_progress: Callable[[float], None]
) -> Iterator[VibrationTick]:
    """Yield ticks until the servo has been active for `duration_s`.

    Ctrl-C or a lost connection ends the stream early, so that the data so far can be saved.
    """
    powered_s, empty_tick_count, notified = 0.0, 0, False
    try:
        for rows in axis.stream_fields(VIBRATION_FIELDS):
            for tick_number, samples, *other_fields in rows:
                tick = VibrationTick(tick_number, base64.b64decode(samples), *other_fields)
                empty_tick_count = 0 if tick.samples else empty_tick_count + 1
                if empty_tick_count > _TIMEOUT_TICKS:
                    raise HallservoError(
                        f"The axis {axis.name} receives no accelerometer samples. Set `collision: "
                        "{listen: true}` in its configuration and restart it, or check the "
                        "sensor's wiring."
                    )
                if tick.samples and not tick.powered and not notified:
                    print_note("Waiting for the axis to be enabled. Ctrl-C saves the data so far.")
                    notified = True
                powered_s += tick.duration_s * tick.powered
                yield tick
                if powered_s >= duration_s:
                    return
            report_progress(powered_s / duration_s)
    except KeyboardInterrupt:
        return
    except (HallservoError, ServiceError) as error:
        if not powered_s:
            raise
        print_note(f"The recording ends early. {error}")
