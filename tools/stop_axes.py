"""Stops running axes. It imports no third-party library, because start-up delays the stop."""

import math
import sys
import time
from contextlib import closing, suppress

from controller.client.discovery import connect_axes
from controller.client.errors import ServiceError
from controller.client.service_client import ServiceClient
from controller.client.stop_client import StopClient
from controller.errors import HallservoError

_POLL_INTERVAL_S = 0.01
_DISABLE_TIMEOUT_S = 5.0
_SERVICE_TIMEOUT_S = 2.0


def _is_service_responding(stop_client: StopClient) -> bool:
    with suppress(OSError, ServiceError), closing(ServiceClient(stop_client.path)) as client:
        client.start_request("status")
        return client.poll_response(_SERVICE_TIMEOUT_S) is not None
    return False


def _stop_axis(client: StopClient) -> str | None:
    """Print the result as soon as the axis is disabled. Return None, or an error message."""
    with closing(client):
        try:
            client.request_stop()
            deadline = time.monotonic() + _DISABLE_TIMEOUT_S
            while (state := client.read_state()).powered:
                if time.monotonic() > deadline:
                    return (
                        f"{client.name} is still powered. Check whether its master re-enabled it."
                    )
                time.sleep(_POLL_INTERVAL_S)
        except ServiceError as error:
            return f"{client.name}: {error}"
    position = f"at {state.position_mm:.4f} mm"
    if math.isnan(state.position_mm):
        position = "with no valid position"
    # One write per line, because the other axes' threads also print.
    print(f"{client.name} is disabled, {position}.\n", end="", flush=True)
    if not _is_service_responding(client):
        return (
            f"{client.name}: The stage has stopped, but the service does not respond. Restart it."
        )
    return None


def stop_axes(name: str | None) -> None:
    """Stop the axis `name`, or all running axes if `name` is None."""
    clients = connect_axes(
        StopClient, name, lambda message: print(f"Skipped: {message}", file=sys.stderr)
    )
    if len(clients) == 1:
        results = [_stop_axis(clients[0])]
    else:
        from concurrent.futures import ThreadPoolExecutor

        # One thread per axis, so that an unresponsive axis delays no other.
        with ThreadPoolExecutor(len(clients)) as executor:
            results = list(executor.map(_stop_axis, clients))
    if error_messages := [message for message in results if message]:
        raise HallservoError("\n".join(error_messages))
