"""The analogue inputs and the quantiser of a simulated ADC."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class AnalogueInputs(NamedTuple):
    channels: Sequence[Callable[[], float]]
    """Returns the voltage of each connected channel. The others are grounded."""
    supply_v: Callable[[], float]
    sample_noise: Callable[[], float]
    """Returns a standard normal sample."""

    def convert_channel(
        self, channel: int, low_v: float, high_v: float, full_scale_counts: int, noise_counts: float
    ) -> int:
        """Return a straight binary code, with noise of `noise_counts` rms."""
        volts = self.channels[channel]() if channel < len(self.channels) else 0.0
        if high_v <= low_v:
            return 0
        ideal_counts = full_scale_counts * (volts - low_v) / (high_v - low_v)
        count = round(ideal_counts + noise_counts * self.sample_noise())
        return count if 0 <= count < full_scale_counts else (full_scale_counts - 1) * (count > 0)
