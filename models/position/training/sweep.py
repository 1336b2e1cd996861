"""The data on which a position model is trained and assessed."""

from dataclasses import dataclass

from models.arrays import FloatArray


@dataclass(frozen=True, slots=True)
class CalibrationSweep:
    """Hall readings at known positions, with their metadata."""

    positions_mm: FloatArray
    fields_mt: FloatArray
    simulated: bool = False
    noise_mt: FloatArray | None = None
    """Each sensor's noise in one scan."""
    coupling_mt_per_n: FloatArray | None = None
    """The motor's field at each sensor. It is already subtracted from `fields_mt`."""
    skipped_lines: tuple[int, ...] = ()
    """The line numbers of the rows that were skipped because of an empty cell."""
