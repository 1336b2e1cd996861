"""Record vibration, train a collision model, and test it on recordings.

Example: hallservo collision train recordings -o collision.json
"""

from typing import Annotated

import typer


def _validate_positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < float("inf"):
        raise typer.BadParameter("must be a number above 0")
    return value


RateOption = Annotated[
    float | None,
    typer.Option(callback=_validate_positive, help="Override the sample rate of text files."),
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(help="A channel to use: a heading, or a WAV channel's number. May be repeated."),
]
