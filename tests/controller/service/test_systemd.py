"""Tests the systemd watchdog."""

from types import SimpleNamespace

from controller.service.systemd import SystemdWatchdog


def test_watchdog_pings_twice_per_period_and_only_while_ticks_advance(
    receive_datagrams, monkeypatch
):
    monkeypatch.setenv("WATCHDOG_USEC", "1000000")
    connection = SimpleNamespace(latest_record=SimpleNamespace(number=0), clock=SimpleNamespace())
    watchdog, ping_times_ms = SystemdWatchdog(connection), []
    for time_ms in range(0, 4000, 10):
        connection.clock.get_time_ns = lambda time_ms=time_ms: time_ms * 1_000_000
        connection.latest_record.number = min(time_ms, 1700)
        watchdog()
        ping_times_ms += [time_ms] * receive_datagrams().count(b"WATCHDOG=1")
    assert ping_times_ms == [0, 500, 1000, 1500]
