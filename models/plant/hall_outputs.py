"""The Hall sensors' instantaneous output voltages, from lookup tables for speed."""

import math

import numpy as np

from models.plant.clock import PlantClock
from models.plant.hall_array import CLIP_MT, FieldDrift, HallArray
from models.plant.stage import StagePlant

# Linear interpolation at this step is within 0.0001 mT of the field.
_TABLE_STEP_MM = 0.005
_TABLE_MARGIN_MM = 2.0
_NOISE_BLOCK_SIZE = 256
_MAINS_RAD_PER_NS = 2 * math.pi * 50e-9


class HallOutputs:
    def __init__(
        self,
        array: HallArray,
        stage: StagePlant,
        rated_force_n: float,
        clock: PlantClock,
        rng: np.random.Generator,
    ) -> None:
        self.supply_v = 5.0
        self.stuck_v: dict[int, float] = {}
        """Fault injection: the constant output voltage of each stuck sensor."""
        self.noise_mt = [array.settings.noise_mt] * array.settings.count
        self.wiring = list(range(array.settings.count))
        """The sensor that each ADC channel is wired to."""
        self._array = array
        self._stage = stage
        self._clock = clock
        self._rng = rng
        self._noise_buffer: list[float] = []
        self._motor_mt_per_n: list[float] = (array.motor_mt / rated_force_n).tolist()
        self._mains_mt = array.settings.mains_field_mt
        self._table_start_mm = stage.settings.low_stop_mm - _TABLE_MARGIN_MM
        self.set_drift(array.settings.drift)

    def set_drift(self, drift: FieldDrift) -> None:
        table_end_mm = self._stage.settings.high_stop_mm + _TABLE_MARGIN_MM
        grid_mm = np.arange(self._table_start_mm, table_end_mm, _TABLE_STEP_MM)
        fields_mt = self._array.compute_unclipped_mt(grid_mm, drift)
        self._tables_mt: list[list[float]] = fields_mt.T.tolist()

    def sample_noise(self) -> float:
        if not self._noise_buffer:
            self._noise_buffer = self._rng.standard_normal(_NOISE_BLOCK_SIZE).tolist()
        return self._noise_buffer.pop()

    def read_voltage(self, channel: int) -> float:
        sensor = self.wiring[channel]
        if sensor in self.stuck_v:
            return self.stuck_v[sensor]
        fractional_index = (self._stage.position_mm - self._table_start_mm) / _TABLE_STEP_MM
        index, table = int(fractional_index), self._tables_mt[sensor]
        field_mt = table[index] + (table[index + 1] - table[index]) * (fractional_index - index)
        field_mt += self._motor_mt_per_n[sensor] * self._stage.motor_n
        if self._mains_mt:
            field_mt += self._mains_mt * math.sin(_MAINS_RAD_PER_NS * self._clock.time_ns)
        if not -CLIP_MT < field_mt < CLIP_MT:
            field_mt = math.copysign(CLIP_MT, field_mt)
        field_mt += self.noise_mt[sensor] * self.sample_noise()
        return self.supply_v * (0.5 + field_mt / (2 * CLIP_MT))
