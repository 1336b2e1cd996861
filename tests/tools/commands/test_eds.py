"""Checks the EDS and the CAN traffic with independent tools: Lely's dcf-tools and Wireshark."""

import shutil
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from controller.storage.paths import DATA_DIRECTORY
from drivers.canopen_stack.frames import REMOTE
from tests.scenarios.harness import open_axis_fixture

BIN_DIRECTORY = Path(sys.executable).parent


def test_dcfchk_reports_no_errors(cli):
    Path("hallservo.eds").write_text(cli("eds").stdout)
    process = subprocess.run(
        [BIN_DIRECTORY / "dcfchk", "hallservo.eds"], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


def test_the_axis_accepts_lely_sdo_writes_for_the_example_bus(cli, monkeypatch):
    # dcfgen imports this only to find its templates, which are not used here.
    monkeypatch.setitem(sys.modules, "pkg_resources", SimpleNamespace())
    from dcfgen.cli import Master, Slave

    Path("hallservo.eds").write_text(cli("eds").stdout)
    bus = yaml.safe_load((DATA_DIRECTORY / "config" / "examples" / "bus.yml").read_text())
    options = {"cob_id": 0x680, "dcf_path": "", "heartbeat_multiplier": 3.0, "retry_factor": 3}
    arguments = SimpleNamespace(no_strict=False)
    slave = Slave.from_config("stage", bus["nodes"]["stage"], options, arguments)
    Master.from_config(bus["master"], options, {"stage": slave})
    assert len(slave.sdo) > 20
    with open_axis_fixture() as axis:
        for sdo_write in slave.sdo:
            index, subindex, _ = struct.unpack_from("<HBI", sdo_write)
            axis.sdo.download(index, subindex, sdo_write[7:])
        assert axis.read_object(0x1016, 1) == 100 << 16 | 150


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_wireshark_finds_no_malformed_frame_in_a_whole_move(tmp_path):
    with open_axis_fixture({"master.interface": "can0"}) as axis:
        axis.write_object(0x1017, 20)
        assert axis.read_object(0x1008)
        axis.node.nmt.state = "OPERATIONAL"
        axis.schedule_periodic(0.01, lambda: axis.send_frame(0x80))
        axis.start_constant_velocity()
        assert axis.wait_for_target()
        axis.drive.trigger_fault(0x4210)
        axis.run_for(0.02)
    capture = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 16, 227)  # pcap header: SocketCAN
    for time_ns, can_id, data in axis.master_log:
        capture += struct.pack("<IIII", *divmod(time_ns // 1000, 10**6), 16, 16)
        capture += struct.pack(">IB3x8s", can_id, len(data), data)
    (tmp_path / "move.pcap").write_bytes(capture)

    def count_frames(display_filter):
        arguments = ["tshark", "-n", "-r", tmp_path / "move.pcap", "-d", "can.subdissector,canopen"]
        process = subprocess.run(
            [*arguments, "-Y", display_filter], capture_output=True, check=True
        )
        return len(process.stdout.splitlines())

    assert count_frames("canopen") >= sum(not can_id & REMOTE for _, can_id, _ in axis.master_log)
    assert count_frames("_ws.malformed") == 0
