# The guest's axis. The service treats it as hardware: rig.py simulates the devices.
version: 1
loop:
  rate_hz: 200
  spin_us: 0 # busy-waiting only slows the emulator
hall:
  scans_per_tick: 1
drive:
  encoder_um_per_count: 1
limits:
  force_n: 3
  following_error_mm: 1
  position_window_mm: 0.02 # rate_hz is chosen for the emulator, not for accuracy
master:
  bitrate: 500_000
ranging:
  enabled: true
  wiring:
    rows: 2
    ping_interval_ms: 25
