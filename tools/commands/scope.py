"""`hallservo scope`: serves the signals of a running axis or a recording over HTTP."""

from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from tools.options import AxisOption
from tools.output import print_note, track_progress
from tools.running_axes import connect_running_axis

DEFAULT_PORT = 8400


def run_command(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="A recording. Default: the running axis."),
    ] = None,
    axis: AxisOption = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The TCP port; 0 selects a free port.")
    ] = DEFAULT_PORT,
    bind: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="The IP address to listen on. There is no authentication."
        ),
    ] = "127.0.0.1",
    host_names: Annotated[
        list[str] | None,
        typer.Option("--host-name", metavar="NAME", help="A further Host header value to accept."),
    ] = None,
) -> None:
    """Serve a read-only web page of an axis's signals, and its Prometheus metrics at /metrics.

    With --axis it waits for that axis to start, and reconnects after a restart.

    Example: hallservo scope --port 8400
    """
    if file and axis:
        raise typer.BadParameter("specify a recording or --axis, not both")
    if not (file or axis):
        with closing(connect_running_axis()) as client:
            axis = client.name
    from controller.recording.reader import RecordingReader
    from tools.scope.application import ScopeApplication
    from tools.scope.file_source import read_history
    from tools.scope.live_source import LiveSource
    from tools.scope.server import ScopeServer

    with ExitStack() as exit_stack, suppress(KeyboardInterrupt):
        server = exit_stack.enter_context(ScopeServer(bind, port, host_names or ()))
        if file:
            recording = RecordingReader(file)
            with track_progress("Reading") as report_progress:
                history = read_history(recording, report_progress)
            warnings = recording.get_integrity_warnings()
            server.application = ScopeApplication(history, file.name, warnings)
        elif axis:
            source = exit_stack.enter_context(closing(LiveSource(axis)))
            server.application = ScopeApplication(source, axis)
        print(server.url, flush=True)
        print_note("Open this URL in a browser. Ctrl-C stops the scope without affecting the axis.")
        server.serve_forever()
