# The simulated reference rig, used by `hallservo demo` and `hallservo run --sim`.
# Copy it to change it. docs/configuration.md lists every key and its default.
version: 1
rig: simulator

loop:
  rate_hz: 1000

drive:
  encoder_um_per_count: 1

limits:
  force_n: 3
  speed_mm_s: 50

control: # the results of `hallservo tune --sim`. In a copy, delete these before tuning.
  kp_n_per_mm: 4.584
  ki_n_per_mm_s: 2.523
  kd_n_s_per_mm: 0.04073
  derivative_filter_hz: 562.6
  mass_kg: 0.5039
  viscous_n_s_per_m: 1.984
  friction_n: 0.4002
  presliding_mm: 0.00994
  dither_mm_s: 0.2479
  catch_up_per_s: 102
  cable_n_per_m: 20.07
  cable_rest_mm: 5.995
  load_n: 0.0001049
  delay_s: 0.001149
  disturbance_hz: 69.36

ranging:
  enabled: false # true adds a 4 × 4 ultrasonic array: see docs/ultrasonic.md

simulator:
  seed: 0
  stage:
    mass_kg: 0.5
    friction_n: 0.4
