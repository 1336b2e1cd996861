# A simulated axis. `calibrate` and `tune` wrote the files beside it.
version: 1
rig: simulator
loop:
  rate_hz: 500
hall:
  scans_per_tick: 1
drive:
  encoder_um_per_count: 1
limits:
  force_n: 3
  speed_mm_s: 50
simulator:
  stage:
    mass_kg: 2.0
  drive:
    reversed: true
