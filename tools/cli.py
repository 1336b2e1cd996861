"""The `hallservo` command."""

import os
import sys

from controller.errors import USER_ERRORS


def _run_command(arguments: list[str]) -> None:
    # Importing the argument parser would more than double the time from launch to a stop.
    match arguments:
        case ["stop"] | ["stop", "--axis" | "-a", _]:
            from tools.stop_axes import stop_axes

            stop_axes(arguments[2] if arguments[1:] else None)
            sys.exit(0)
    from tools import commands
    from tools.command_tree import build_command_group

    build_command_group(commands, *arguments[:1])(arguments, prog_name="hallservo")


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        _run_command(arguments)
    except USER_ERRORS as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Redirect stdout, or the final flush fails.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        location = error.filename or "hallservo"
        sys.exit(f"{location}: {error.strerror}. Check the path and its permissions.")
