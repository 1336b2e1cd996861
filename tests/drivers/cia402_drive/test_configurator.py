"""DriveConfigurator, checked by the frames on the simulated bus."""

import struct
from dataclasses import replace

import pytest

from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.service.drive_manager import compute_drive_requirements, create_drive_client
from controller.simulation.simulation import create_simulation
from controller.storage.eds_file import load_device_description
from drivers.canopen_stack.cia402 import PowerState
from drivers.canopen_stack.frames import NmtState
from drivers.canopen_stack.object_dictionary import AbortCode
from drivers.canopen_stack.objects import make_key
from drivers.cia402_drive.configurator import DriveConfigurator, encode_interpolation_period
from drivers.cia402_drive.device_description import DeviceDescription
from drivers.cia402_drive.sdo_client import SdoTimeoutError
from drivers.errors import DeviceError
from drivers.linux.clock import sleep_for
from tests.drivers.cia402_drive.eds_samples import EDS_SAMPLES, TORQUE_INDICES, build_eds

BASE_OVERRIDES = {"drive.encoder_um_per_count": 1.0, "simulator.sensors.count": 9}


class ConfiguratorFixture:
    def __init__(self, overrides=None, eds=None, eds_provided=True):
        """The simulated drive is built from `eds`. `eds_provided` gives the client that EDS too."""
        all_overrides = BASE_OVERRIDES | {"simulator.drive.eds": eds} | (overrides or {})
        self.settings = apply_overrides(Settings(), all_overrides)
        simulation = create_simulation(self.settings)
        self.drive, self.clock = simulation.drive, simulation.clock
        self.can_bus = simulation.can_buses["can0"]
        self.dictionary = self.drive.node.dictionary
        self.sent, self.received = [], []
        self.can_bus.listeners.append(self.received.append)
        description = DeviceDescription()
        if eds and eds_provided:
            description = load_device_description(eds, 1)
        self.client = create_drive_client(self.settings, description, self.exchange_frame)

    def exchange_frame(self, frame, is_reply):
        self.sent.append(frame)
        self.received.clear()
        self.can_bus.send_frame(frame)
        for _ in range(300 if is_reply else 1):
            sleep_for(self.clock, 0.001)
            for reply in self.received if is_reply else ():
                if reply[0] == 0x581 and is_reply(reply):
                    return reply
        return None

    def configure_drive(self):
        requirements = compute_drive_requirements(self.settings)
        self.configurator = DriveConfigurator(self.client, self.settings.drive, requirements)
        return self.configurator.configure_drive()

    @property
    def writes(self):
        requests = [struct.unpack("<BHBI", data) for can_id, data in self.sent if can_id == 0x601]
        return [tuple(rest) for command, *rest in requests if command >> 5 == 1]

    def assert_rejected(self, pattern):
        with pytest.raises(DeviceError, match=pattern):
            self.configure_drive()
        assert self.drive.node.state.nmt_state == NmtState.PRE_OPERATIONAL
        assert [value for index, _, value in self.writes if index == 0x6040] == [0]


@pytest.fixture
def write_eds(tmp_path):
    def write_file(text):
        (tmp_path / "drive.eds").write_text(text)
        return tmp_path / "drive.eds"

    return write_file


def test_the_power_stage_is_disabled_first_and_the_node_is_started_last():
    fixture = ConfiguratorFixture()
    fixture.configure_drive()
    assert fixture.sent[0] == (0, b"\x80\x01")
    assert fixture.writes[:4] == [(0x6040, 0, 0), (0x6071, 0, 0), (0x2300, 0, 30), (0x6060, 0, 4)]
    assert fixture.writes[-2:] == [(0x100C, 0, 4), (0x100D, 0, 3)]
    assert fixture.sent[-1] == (0, b"\x01\x01")
    assert fixture.drive.state is PowerState.FAULT


def test_a_pdo_is_remapped_in_the_standards_order():
    fixture = ConfiguratorFixture()
    fixture.configure_drive()
    assert [write for write in fixture.writes if write[0] in (0x1400, 0x1600)] == [
        (0x1400, 1, 0x8000_0201),
        (0x1400, 2, 255),
        (0x1600, 0, 0),
        (0x1600, 1, 0x6040_0010),
        (0x1600, 2, 0x6071_0010),
        (0x1600, 0, 2),
        (0x1400, 1, 0x201),
    ]
    pdos = fixture.drive.node.pdos.state
    assert (list(pdos.rpdos), list(pdos.tpdos)) == ([0x1400], [0x1800])


def test_reactions_and_limits_are_set_in_vendor_units_and_reported():
    fixture = ConfiguratorFixture()
    fixture.configure_drive()
    expected = {0x6007: 1, 0x605A: 2, 0x6072: 100, 0x6085: 200_000, 0x6087: 0}
    assert {index: fixture.dictionary[make_key(index)] for index in expected} == expected
    assert fixture.configurator.report["0x21B2 (Copley guarding error action)"] == 0
    assert fixture.configurator.notes == []


@pytest.mark.parametrize("index", [0x6071, 0x6007, 0x6072, 0x100C, 0x1A00])
def test_readback_detects_a_write_that_is_not_retained(index):
    fixture = ConfiguratorFixture()
    entry_key = make_key(index, 1 if index == 0x1A00 else 0)
    fixture.dictionary.readers[entry_key] = lambda: 0x6061_0008 if index == 0x1A00 else 7
    fixture.assert_rejected(f"accepted 0x{index:04X}.* but reads back")


@pytest.mark.parametrize(
    ("entry_key", "code", "pattern"),
    [
        (make_key(0x6060), AbortCode.INVALID_VALUE, r"rejects 0x6060 .* = 0x4: .*0x06090030"),
        (
            make_key(0x1600, 2),
            AbortCode.NOT_MAPPABLE,
            r"0x1600:2 .* = 0x60710010: .*cannot be mapped",
        ),
        (make_key(0x1A00), AbortCode.READ_ONLY, r"rejects 0x1A00 .*set drive\.eds"),
        (make_key(0x100C), AbortCode.READ_ONLY, r"has no watchdog.*rejects 0x100C .*read only"),
    ],
)
def test_an_sdo_abort_names_the_object_and_the_reason(entry_key, code, pattern):
    fixture = ConfiguratorFixture()
    fixture.drive.injected_aborts[entry_key] = code
    fixture.assert_rejected(pattern)


def test_a_mode_that_0x6061_never_confirms_is_rejected():
    fixture = ConfiguratorFixture()
    fixture.dictionary.readers[make_key(0x6061)] = lambda: 1
    fixture.assert_rejected("does not enter profile torque mode")


def test_fallback_to_node_guarding_disables_the_heartbeat_producer(write_eds):
    fixture = ConfiguratorFixture(eds=write_eds(build_eds(x1017={"default": 100})))
    fixture.drive.injected_aborts[make_key(0x1016, 1)] = AbortCode.INVALID_VALUE
    assert fixture.configure_drive().uses_node_guarding
    assert fixture.dictionary[make_key(0x1017)] == 0


@pytest.mark.parametrize("eds_provided", [True, False])
def test_a_drive_without_a_watchdog_is_only_disabled(write_eds, eds_provided):
    eds = write_eds(build_eds(without=[0x1016, 0x100D]))
    fixture = ConfiguratorFixture(eds=eds, eds_provided=eds_provided)
    fixture.assert_rejected("has no watchdog.*would keep applying force")
    assert len(fixture.writes) == 1


def test_a_watchdog_without_a_reaction_is_rejected():
    fixture = ConfiguratorFixture({"simulator.drive.personality": "heartbeat"})
    fixture.drive.injected_aborts[make_key(0x6007)] = AbortCode.INVALID_VALUE
    fixture.assert_rejected("its watchdog would have no effect")


def test_a_late_reply_is_not_matched_to_the_next_request():
    fixture = ConfiguratorFixture()
    fixture.drive.sdo_delay_ns = 310_000_000
    with pytest.raises(SdoTimeoutError):
        fixture.client.read_integer(make_key(0x6076))
    fixture.drive.sdo_delay_ns = 50_000_000
    assert fixture.client.read_integer(make_key(0x6072)) == 1000
    reply_indices = [data[1:3] for can_id, data in fixture.received if can_id == 0x581]
    assert reply_indices == [b"\x76\x60", b"\x72\x60"]


def test_a_late_write_reply_is_not_matched_to_a_read_of_that_object():
    fixture = ConfiguratorFixture()
    fixture.drive.sdo_delay_ns = 310_000_000
    with pytest.raises(SdoTimeoutError):
        fixture.client.write_integer(make_key(0x6072), 77)
    fixture.drive.sdo_delay_ns = 50_000_000
    assert fixture.client.read_integer(make_key(0x6072)) == 77


def test_a_drive_in_nmt_stopped_becomes_operational():
    fixture = ConfiguratorFixture()
    fixture.exchange_frame((0, b"\x02\x01"), None)
    fixture.configure_drive()
    assert fixture.drive.node.state.nmt_state == NmtState.OPERATIONAL


def test_a_cyclic_mode_sets_the_period_clears_offsets_and_uses_sync(write_eds):
    fixture = ConfiguratorFixture({"loop.rate_hz": 2000.0}, write_eds(EDS_SAMPLES["cyclic torque"]))
    fixture.dictionary[make_key(0x60B2)] = 300
    assert fixture.configure_drive().mode.number == 10
    expected = {
        make_key(0x60B2): 0,
        make_key(0x60C2, 1): 5,
        make_key(0x60C2, 2): -4,
        make_key(0x1400, 2): 1,
    }
    assert {entry_key: fixture.dictionary[entry_key] for entry_key in expected} == expected


@pytest.mark.parametrize(
    ("period_ns", "expected"),
    [(10**6, (1, -3)), (400_000, (4, -4)), (20_000_000, (20, -3)), (3_333_333, (33, -4))],
)
def test_the_period_is_encoded_as_value_and_exponent(period_ns, expected):
    assert encode_interpolation_period(period_ns) == expected


def test_without_0x6502_the_next_torque_mode_is_tried_after_an_abort(write_eds):
    fixture = ConfiguratorFixture(eds=write_eds(build_eds(modes=0x200)))
    fixture.client.description.entries.pop(make_key(0x6502))
    assert fixture.configure_drive().mode.name == "cyclic_torque"


@pytest.mark.parametrize(("eds_provided", "ramp"), [(True, 900_000), (False, 524_287)])
def test_ramps_are_maximised_within_eds_limits_or_sdo_aborts(write_eds, eds_provided, ramp):
    eds = write_eds(EDS_SAMPLES["profile velocity"])
    fixture = ConfiguratorFixture({"drive.velocity_um_s_per_unit": 10.0}, eds, eds_provided)
    fixture.configure_drive()
    assert fixture.dictionary[make_key(0x6083)] == fixture.dictionary[make_key(0x6084)] == ramp


def test_a_ramp_too_slow_for_the_loop_is_reported(write_eds):
    text = build_eds(without=TORQUE_INDICES, modes=0x25, x6083={"max_value": 5000})
    fixture = ConfiguratorFixture({"drive.velocity_um_s_per_unit": 10.0}, write_eds(text))
    fixture.configure_drive()
    notes = fixture.configurator.notes
    assert any("0x6083 (Profile acceleration) to 5000" in note for note in notes)


@pytest.mark.parametrize(
    ("eds_text", "pattern"),
    [
        (EDS_SAMPLES["vl"], r"Set drive\.velocity_um_s_per_unit"),
        (EDS_SAMPLES["fixed PDOs"], r"no rated force in 0x6076\. Set drive\.rated_force_n"),
        (build_eds(vendor_id=0xFB), "µN·m, which is not a unit of force"),
    ],
    ids=["velocity unit", "no rated force", "rated torque"],
)
def test_an_unknown_unit_is_rejected(write_eds, eds_text, pattern):
    ConfiguratorFixture(eds=write_eds(eds_text)).assert_rejected(pattern)


def test_a_drive_that_forbids_remote_requests_keeps_that_bit(write_eds):
    fixture = ConfiguratorFixture(eds=write_eds(build_eds(x1800_1={"default": 0x4000_0180})))
    fixture.configure_drive()
    assert fixture.dictionary[make_key(0x1800, 1)] == 0x4000_0181


def test_bus_overload_is_rejected_with_the_max_rate(write_eds):
    overrides = {"loop.rate_hz": 2500.0, "drive.rated_force_n": 20.0}
    fixture = ConfiguratorFixture(overrides, write_eds(EDS_SAMPLES["fixed PDOs"]))
    fixture.assert_rejected("take 340 bits per tick.*at most 205")
    slower_loop = replace(fixture.settings.loop, rate_hz=2050.0)
    fixture.settings = replace(fixture.settings, loop=slower_loop)
    assert len(fixture.configure_drive().command_pdos) == 2
