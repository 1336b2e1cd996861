"""SPI-level model of an AD7689, with the sensors' supply on its REF pin."""

from drivers.simulated.analogue_inputs import AnalogueInputs

_NOISE_COUNTS = 0.5
_WORD_BITS = 0xFFFC
_APPLY, _NO_READ_BACK = 0x8000, 0x0004
_UNIPOLAR_TO_GROUND = 0x7000
_INTERNAL_REFERENCES_V = {0: 2.5, 1: 4.096}
_UNDEFINED_RESULTS = 3


class SimulatedAd7689:
    modes: tuple[int, ...] = (0,)
    max_speed_hz = 25_000_000

    def __init__(self, inputs: AnalogueInputs) -> None:
        self._inputs = inputs
        self.reset_chip()

    def reset_chip(self) -> None:
        """Simulate a power-up or a brown-out."""
        self._config_word = _WORD_BITS
        self._result = b"\xa5\xa5\xa5\xa5"
        self._undefined_result_count = _UNDEFINED_RESULTS - 1

    def exchange_frame(self, frame: bytes) -> bytes:
        reply = self._result
        # Chip select rises about 3 µs later, and starts a conversion that an earlier frame set up.
        if self._undefined_result_count:
            self._undefined_result_count -= 1
        else:
            self._result = self._convert_sample(self._config_word)
        word = int.from_bytes(frame[:2])
        if len(frame) >= 2 and word & _APPLY:
            self._config_word = word & _WORD_BITS
        return reply[: len(frame)].ljust(len(frame), b"\xff")

    def _convert_sample(self, word: int) -> bytes:
        inputs = self._inputs
        reference_v = _INTERNAL_REFERENCES_V.get(word >> 5 & 7) or inputs.supply_v()
        count = 0
        if word & _UNIPOLAR_TO_GROUND == _UNIPOLAR_TO_GROUND:
            count = inputs.convert_channel(word >> 9 & 7, 0.0, reference_v, 65536, _NOISE_COUNTS)
        return (count << 16 | (0xFFFF if word & _NO_READ_BACK else word | 3)).to_bytes(4)
