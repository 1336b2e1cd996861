"""The `bench commands` command."""

from tools.output import JsonFlag, print_json, print_note, print_table

_ROW_KEYS = ("what", "usual_s", "larger_s")
"""The `--json` keys of the fields of `CommandTiming`, in order."""


def run_command(as_json: JsonFlag = False) -> None:
    """Time the commands on nominal and tenfold inputs, and the responses to a CANopen master.

    Takes about a minute.

    Example: hallservo bench commands
    """
    from tools.benchmarks.command_latency import measure_commands

    rows = []
    for row in measure_commands():
        print_note(f"Timed {row.description}")
        rows.append(row)
    if as_json:
        print_json({"rows": [dict(zip(_ROW_KEYS, row, strict=True)) for row in rows]})
    else:
        print_table("Duration, s", ("", "Nominal input", "Ten times the input"), rows)
