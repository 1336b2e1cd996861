"""The complete simulated rig, wired according to the configuration."""

import numpy as np

from controller.simulation.adc_wiring import connect_adcs
from controller.simulation.rig_settings import RigSettings
from controller.simulation.vibration_source import VibrationSource
from controller.storage.eds_file import load_device_description
from drivers.errors import DeviceError
from drivers.simulated.can_bus import SimulatedCanAdapter, SimulatedCanBus
from drivers.simulated.clock import SimulatedClock
from drivers.simulated.drive import SimulatedDrive
from drivers.simulated.spi import SimulatedSpi
from drivers.simulated.ultrasonic import SimulatedUltrasonicArray
from models.plant.hall_array import FieldFunction, HallArray
from models.plant.hall_outputs import HallOutputs
from models.plant.stage import StagePlant
from models.plant.ultrasonic_environment import UltrasonicEnvironment


class Simulation:
    """The plant and the simulated devices, on one clock."""

    def __init__(self, settings: RigSettings, field: FieldFunction) -> None:
        simulator = settings.simulator
        self.rng = np.random.default_rng(simulator.seed)
        self.clock = SimulatedClock()
        self.stage = StagePlant(simulator.stage, self.clock)
        self.array = HallArray(field, simulator.sensors, self.rng)
        rated_force_n = simulator.drive.rated_force_n
        self.sensors = HallOutputs(self.array, self.stage, rated_force_n, self.clock, self.rng)
        self.can_buses = {
            name: SimulatedCanBus(self.clock, bitrate, self.rng)
            for name, bitrate in settings.bitrates.items()
        }
        self.adapters = {
            name: SimulatedCanAdapter(bus, self.clock) for name, bus in self.can_buses.items()
        }
        self.drive = self._connect_drive(settings)
        self.spi = connect_adcs(settings.hall, self.sensors, self.clock)
        self.ultrasonic_array = self._connect_ultrasonic_array(settings)
        self.vibration_source = self._connect_accelerometer(settings)

    def open_spi(self, path: str, mode: int, speed_hz: int) -> SimulatedSpi:
        if path not in self.spi:
            raise DeviceError(f"{path} does not exist on the simulated rig. Correct the path.")
        return self.spi[path].open_device(mode, speed_hz)

    def _connect_drive(self, settings: RigSettings) -> SimulatedDrive:
        drive, node_id = settings.simulator.drive, settings.drive.node_id
        description = load_device_description(drive.eds, node_id) if drive.eds else None
        bus = self.can_buses[settings.drive.interface]
        return SimulatedDrive(
            drive, node_id, settings.loop.period_ns, self.stage, bus, self.clock, description
        )

    def _connect_ultrasonic_array(
        self, settings: RigSettings
    ) -> SimulatedUltrasonicArray[UltrasonicEnvironment] | None:
        ranging, simulator = settings.ranging, settings.simulator
        if not ranging.enabled:
            return None
        environment = UltrasonicEnvironment(
            simulator.workshop, ranging.wiring.shape, ranging.floor_mm, simulator.seed
        )
        return SimulatedUltrasonicArray(ranging.wiring, environment, self.clock, simulator.seed)

    def _connect_accelerometer(self, settings: RigSettings) -> VibrationSource | None:
        if not settings.collision.accelerometer_enabled:
            return None
        sensor, simulator = settings.collision.sensor, settings.simulator
        source = VibrationSource(
            simulator.shaking, sensor.chip, self.stage, self.clock, simulator.seed
        )
        self.spi[sensor.device] = SimulatedSpi(source.chip, self.clock)
        return source


def create_simulation(settings: RigSettings, field: FieldFunction | None = None) -> Simulation:
    """Build the simulated rig. `field` replaces the field of `simulator.magnet`."""
    return Simulation(settings, field or settings.simulator.magnet.compute_field_mt)
