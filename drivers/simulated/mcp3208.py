"""SPI-level model of an MCP3208, with the sensors' supply on its VREF pin."""

from drivers.simulated.analogue_inputs import AnalogueInputs

_NOISE_COUNTS = 0.1
# After the start bit: single-ended, three bits of channel, a clock to sample, and the null bit.
_BITS_BEFORE_RESULT = 6
_RESULT_BITS = 12


class SimulatedMcp3208:
    modes: tuple[int, ...] = (0, 3)
    max_speed_hz = 2_000_000

    def __init__(self, inputs: AnalogueInputs) -> None:
        self._inputs = inputs

    def reset_chip(self) -> None:
        """Do nothing: the chip has no state between frames."""

    def exchange_frame(self, frame: bytes) -> bytes:
        tx_bits = int.from_bytes(frame)
        # The first 1 at any position is the start bit. MISO floats high until the null bit.
        bits_after_start = tx_bits.bit_length() - 1
        floating_bits = (1 << 8 * len(frame)) - 1
        result_clocks = bits_after_start - _BITS_BEFORE_RESULT
        if result_clocks < 0:
            return floating_bits.to_bytes(len(frame))
        single_ended, channel = divmod(tx_bits >> bits_after_start - 4 & 0xF, 8)
        count = 0
        if single_ended:
            supply_v = self._inputs.supply_v()
            full_scale = 1 << _RESULT_BITS
            count = self._inputs.convert_channel(channel, 0.0, supply_v, full_scale, _NOISE_COUNTS)
        floating_bits &= -2 << result_clocks
        return (floating_bits | count << result_clocks >> _RESULT_BITS).to_bytes(len(frame))
