"""A simulated axis in lockstep, with the canopen library as its master and a log of each bus."""

import io
import struct
from contextlib import contextmanager
from functools import cache

import canopen

from controller.config.dotted_keys import apply_overrides
from controller.core.faults import FAULTS_BY_CODE
from controller.scenarios.reference_rig import load_reference_settings
from controller.service.axis_client import AxisClient
from controller.service.session import open_session
from controller.service.startup import build_configured_object_table
from controller.simulation.simulation import create_simulation
from drivers.canopen_stack.cia402 import PowerState, decode_power_state
from drivers.canopen_stack.eds import format_eds
from drivers.canopen_stack.frames import REMOTE
from models.position.model import load_bundled_model

NODE_ID, DRIVE_NODE_ID = 16, 1
SETTINGS = load_reference_settings()
get_reference_model = cache(load_bundled_model)


@cache
def load_axis_dictionary():
    source = io.StringIO(format_eds(build_configured_object_table(SETTINGS)))
    source.name = "hallservo.eds"
    return canopen.import_od(source, NODE_ID)


class SimulatedCanopenMaster(canopen.Network):
    """A CANopen master that advances the simulation while it waits for an SDO reply."""

    def __init__(self, can_bus, wait_until):
        super().__init__()
        self.can_bus, self.wait_until = can_bus, wait_until
        self.node = self.add_node(NODE_ID, load_axis_dictionary())
        self.node.sdo.RESPONSE_TIMEOUT = 0
        can_bus.listeners.append(self.handle_frame)

    def handle_frame(self, frame):
        self.notify(frame[0], bytearray(frame[1]), 0.0)

    def send_message(self, can_id, data, remote=False):
        self.can_bus.send_frame((can_id | REMOTE * remote, bytes(data)), self.handle_frame)
        if can_id == 0x600 + NODE_ID and data[0] != 0x80:
            self.wait_until(lambda: not self.node.sdo.responses.empty(), 0.1)


class AxisFixture:
    def __init__(self, session, logs):
        self.session = session
        self.simulation = session.simulation
        self.connection = session.connection
        self.stage, self.drive = self.simulation.stage, self.simulation.drive
        self.client = AxisClient(session)
        self.run_for, self.wait_until = session.run_for, session.wait_until
        drive_interface = session.settings.drive.interface
        master_interface = session.settings.master.interface
        self.drive_log, self.master_log = logs.get(drive_interface), logs.get(master_interface)
        self.drive_adapter = self.simulation.adapters[drive_interface]
        if master_interface:
            master_bus = self.simulation.can_buses[master_interface]
            self.master = SimulatedCanopenMaster(master_bus, session.connection.wait_until)
            self.node, self.sdo = self.master.node, self.master.node.sdo

    @property
    def core_axis(self):
        return self.session.loop.machine.axes[0]

    @property
    def now_ns(self):
        return self.simulation.clock.time_ns

    @property
    def state(self):
        return decode_power_state(self.connection.status.statusword)

    @property
    def fault(self):
        return FAULTS_BY_CODE.get(self.connection.status.fault)

    def write_object(self, index, value, subindex=None):
        (self.sdo[index] if subindex is None else self.sdo[index][subindex]).raw = value

    def read_object(self, index, subindex=None):
        return (self.sdo[index] if subindex is None else self.sdo[index][subindex]).raw

    def send_frame(self, can_id, data=b""):
        self.master.can_bus.send_frame((can_id, bytes(data)), self.master.handle_frame)

    def schedule_periodic(self, period_s, action):
        """Repeat an action on the simulator's clock, until the returned list is cleared."""
        active = [True]

        def run_and_reschedule():
            if active:
                action()
                next_ns = self.now_ns + round(period_s * 1e9)
                self.simulation.clock.schedule_at(next_ns, run_and_reschedule)

        run_and_reschedule()
        return active

    def start_keepalive(self):
        """Send periodic SDO aborts, which restart the master timeout and have no other effect."""
        abort_request = bytes([0x80]) + bytes(7)
        return self.schedule_periodic(0.05, lambda: self.send_frame(0x600 + NODE_ID, abort_request))

    def enable_operation(self, mode):
        self.write_object(0x6060, mode)
        for controlword in (0x06, 0x07, 0x0F):
            self.write_object(0x6040, controlword)
        assert self.wait_until(lambda: self.state is PowerState.OPERATION_ENABLED, 1), self.fault

    def send_set_point(self, target_um, bits=0x20):
        self.write_object(0x607A, target_um)
        self.write_object(0x6040, 0x1F | bits)
        self.write_object(0x6040, 0x0F)

    def wait_for_target(self, timeout_s=0.9):
        return self.wait_until(lambda: self.connection.status.statusword & 0x400, timeout_s)

    def start_constant_velocity(self):
        """Start a move to 11 mm at 20 mm/s, and return when about 4 mm remain."""
        self.enable_operation(1)
        self.write_object(0x6081, 20_000)
        self.send_set_point(11_000)
        assert self.wait_until(lambda: self.stage.position_mm > 6.8, 0.2)

    def get_drive_commands(self, since_ns=0):
        """Return the time, controlword and target torque of each command sent to the drive."""
        return [
            (time_ns, *struct.unpack("<Hh", data))
            for time_ns, can_id, data in self.drive_log
            if can_id == 0x200 + DRIVE_NODE_ID and time_ns >= since_ns
        ]

    def get_emcy_codes(self):
        payloads = [data for _, can_id, data in self.master_log if can_id == 0x80 + NODE_ID]
        return [int.from_bytes(data[:2], "little") for data in payloads]


def attach_bus_logs(simulation):
    logs = {name: [] for name in simulation.can_buses}
    for name, can_bus in simulation.can_buses.items():
        can_bus.listeners.append(
            lambda frame, log=logs[name]: log.append((simulation.clock.time_ns, *frame))
        )
    return logs


@contextmanager
def open_axis_fixture(overrides=None, prepare_simulation=None, **options):
    """`overrides` modify the reference settings. `prepare_simulation` runs before start-up."""
    settings = apply_overrides(SETTINGS, overrides or {})
    simulation = create_simulation(settings)
    logs = attach_bus_logs(simulation)
    if prepare_simulation:
        prepare_simulation(simulation)
    with open_session(settings, get_reference_model(), simulation=simulation, **options) as session:
        session.run_for(0.01)
        yield AxisFixture(session, logs)
