"""spidev and gpiod, from inside the unit's sandbox."""

import errno
import time
from pathlib import Path

import pytest
from machine import wait_until

from drivers.ultrasonic.reading import MM_PER_ECHO_NS

GPIO_PARAMETERS = Path("/sys/module/bench_gpio/parameters")


def test_both_adcs_are_read_in_mode_1_at_the_configured_clock(axis):
    state = axis.rig.get_state()
    assert state["spi_configs"] == {(0, 1, 10_000_000), (1, 1, 10_000_000)}
    assert axis.status["position_mm"] == pytest.approx(state["position_mm"], abs=0.015)


def test_failing_transfers_stop_the_move(axis):
    axis.start_constant_velocity()
    axis.rig.fail_spi(errno.EIO)
    try:
        axis.wait_for_standstill()
    finally:
        axis.rig.fail_spi(None)
    status = axis.status
    assert status["fault"] == "SCAN_FAILED" and "Input/output error" in status["fault_words"]
    axis.assert_stays_disabled()


def test_a_transfer_that_blocks_the_loop_trips_the_drive_watchdog(axis):
    axis.start_constant_velocity()
    axis.rig.set_spi_stalled(True)
    try:
        assert axis.wait_for_standstill()["watchdog_expired_ns"] > axis.moving_state["time_ns"]
    finally:
        axis.rig.set_spi_stalled(False)
    assert wait_until(lambda: axis.status["fault"]) == "LOOP_PAUSED"
    axis.assert_stays_disabled()


def test_each_ultrasonic_sensor_is_addressed_and_timed_by_kernel_edges(axis):
    (GPIO_PARAMETERS / "echo_us").write_text(str(round(1000 / MM_PER_ECHO_NS / 1000)))
    calibration_count = axis.send_request("ranging")["lessons"]
    axis.send_request("learn_ranging", frames=5, gauge_mm=None)
    wait_until(lambda: axis.send_request("ranging")["lessons"] > calibration_count, 15, poll_s=0.2)
    assert Path("/var/lib/hallservo/rig/ranging.json").exists()
    # A box 100 mm high, under the sensor in row 1 and column 2.
    (GPIO_PARAMETERS / "box_node").write_text("6")
    (GPIO_PARAMETERS / "box_us").write_text(str(round(100 / MM_PER_ECHO_NS / 1000)))
    time.sleep(1.2)
    distances = [node["distance_mm"] for node in axis.send_request("ranging")["nodes"]]
    assert distances == pytest.approx([900 if node == 6 else 1000 for node in range(8)], abs=2)
