from tools.options import AxisOption
from tools.output import JsonFlag, print_json, print_note, print_table


def run_command(axis: AxisOption = None, as_json: JsonFlag = False) -> None:
    """Show each ultrasonic sensor of a running axis: its corrected distance, health and age.

    Example: hallservo ultrasonic show
    """
    from tools.commands.ultrasonic._live_array import get_array_status

    status = get_array_status(axis)
    if as_json:
        print_json(status)
        return
    rows = [
        (
            node["row"],
            node["col"],
            "invalid" if node["distance_mm"] is None else f"{node['distance_mm']:.2f}",
            node["health"].replace("_", " "),
            node["age_s"],
        )
        for node in status["nodes"]
    ]
    header = ("Row", "Col", "Distance, mm", "Health", "Age, s")
    print_table(f"The ultrasonic array: {status['mode']}", header, rows)
    if status["problem"]:
        print_note(status["problem"])
