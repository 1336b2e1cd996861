"""`hallservo status`: shows the state of a running axis."""

import time
from contextlib import closing
from typing import Annotated, Any

import typer

from controller.client.service_client import ServiceClient
from tools.options import AxisOption
from tools.output import JsonFlag, print_json
from tools.running_axes import check_status_current, connect_running_axis

_REFRESH_INTERVAL_S = 0.1
_LIVE_TIMEOUT_S = 1.0


def _format_status(status: dict[str, Any]) -> str:
    if status.get("stale"):
        return f"{'Axis':9}{status['axis']}\n{'State':9}STALE: no data for {status['age_s']:.1f} s"
    failed_sensors = ", ".join(map(str, status["failed_sensors"]))
    sensors = f"{failed_sensors} excluded" if failed_sensors else "all in use"
    position = "{position_mm:.4f} mm ± {sigma_um:.1f} µm, at {velocity_mm_s:.1f} mm/s"
    rows = {
        "Axis": "{axis}" + " (simulated)" * status["simulated"],
        "State": "{state}, mode {mode}; {control} has control",
        "Position": position if status["valid"] else "INVALID: {problem}",
        "Demand": "{demand_mm:.4f} mm, with {force_n:+.2f} N",
        "Sensors": sensors + "; drift {drift:.0%} of the rated range",
        "Drive": "{drive} {drive_problem}",
        "Loop": "{rate_hz:g} Hz; {missed_ticks} of {ticks} ticks missed; late by {late_p99_us} µs "
        "at p99, {late_worst_us} µs at worst; {bus_errors} bus errors",
    }
    lines = [f"{label:9}{row.format(**status)}" for label, row in rows.items()]
    if status["fault"]:
        lines.append(f"{'FAULT':9}{status['fault_words']} Then `hallservo reset`.")
    lines += [f"{'Warning':9}{message}" for message in status["warnings"].values()]
    return "\n".join(lines)


def _show_live_status(client: ServiceClient) -> None:
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as view:
        while True:
            client.start_request("status")
            while (status := client.poll_response(_LIVE_TIMEOUT_S)) is None:
                view.update(Text("STALE: the service does not respond."), refresh=True)
            view.update(Text(_format_status(status)), refresh=True)
            time.sleep(_REFRESH_INTERVAL_S)


def run_command(
    axis: AxisOption = None,
    live: Annotated[bool, typer.Option("--live", "--watch", help="Refresh continuously.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the state of a running axis. The exit status is 1 if the data is stale.

    Example: hallservo status --live
    """
    with closing(connect_running_axis(axis)) as client:
        if live and not as_json:
            _show_live_status(client)
        status = client.send_request("status")
    if as_json:
        print_json(status)
    else:
        print(_format_status(status))
    check_status_current(status)
