"""Options shared by `ultrasonic learn` and `ultrasonic correct`. It imports no heavy library."""

from typing import Annotated

import typer

_FLOOR_RANGE_MM = (20.0, 100_000.0)


def _check_floor(floor_mm: float | None) -> float | None:
    if floor_mm is not None and not _FLOOR_RANGE_MM[0] <= floor_mm <= _FLOOR_RANGE_MM[1]:
        raise typer.BadParameter(
            f"give millimetres, from {_FLOOR_RANGE_MM[0]:g} to {_FLOOR_RANGE_MM[1]:g}."
        )
    return floor_mm


FloorOption = Annotated[
    float | None,
    typer.Option(metavar="D", callback=_check_floor, help="The sensors' distance to the floor."),
]
GaugeOption = Annotated[
    float | None,
    typer.Option(
        metavar="H",
        help="The height of a gauge that alternates with the empty floor while learning. "
        "It identifies each sensor's offset.",
    ),
]


def check_gauge(gauge_mm: float | None, floor_mm: float) -> None:
    from models.ranging.calibrator import get_gauge_error

    if error_message := get_gauge_error(gauge_mm, floor_mm):
        raise typer.BadParameter(f"{error_message}.", param_hint="--gauge-mm")
