"""SPI-level model of an ADS8688."""

from drivers.adc import ads8688
from drivers.simulated.analogue_inputs import AnalogueInputs

_NOISE_COUNTS = 0.75
_RESET_REGISTERS = {ads8688.SCAN_REGISTER: 0xFF}


class SimulatedAds8688:
    modes: tuple[int, ...] = (ads8688.SPI_MODE,)
    max_speed_hz = 17_000_000

    def __init__(self, inputs: AnalogueInputs) -> None:
        self._inputs = inputs
        self.reset_chip()

    def reset_chip(self) -> None:
        """Simulate the reset command or a brown-out."""
        self._registers = [_RESET_REGISTERS.get(address, 0) for address in range(64)]
        self._channel: int | None = None

    def exchange_frame(self, frame: bytes) -> bytes:
        command = frame[0]
        if 0 < command < 0x80:
            # After a register access, nothing is converted until a channel is selected.
            self._channel = None
            if command & 1:
                self._registers[command >> 1] = frame[1]
            return bytes([0, 0, self._registers[command >> 1]]).ljust(len(frame), b"\0")
        reply = bytes(5) if self._channel is None else self._convert_sample(self._channel)
        if command & 0xE3 == ads8688.SELECT_CHANNEL:
            self._channel = command >> 2 & 7
        elif command == ads8688.RESET:
            self.reset_chip()
        return reply if len(frame) == 5 else reply[: len(frame)].ljust(len(frame), b"\0")

    def _convert_sample(self, channel: int) -> bytes:
        range_code = self._registers[ads8688.RANGE_REGISTER + channel]
        low_v, high_v = ads8688.INPUT_RANGES_V[range_code]
        count = self._inputs.convert_channel(channel, low_v, high_v, 65536, _NOISE_COUNTS)
        output_format = self._registers[ads8688.FORMAT_REGISTER]
        tag = 0
        if output_format & 7 == ads8688.TAGGED_FORMAT:
            tag = ads8688.encode_tag(channel, output_format >> 6, range_code)
        return (count << 8 | tag).to_bytes(5)
