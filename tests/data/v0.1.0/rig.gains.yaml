# Written by `hallservo tune`. A key in the main configuration wins over it.
version: 1
control:
  kp_n_per_mm: 4.287
  ki_n_per_mm_s: 1.236
  kd_n_s_per_mm: 0.07343
  derivative_filter_hz: 121.0
  mass_kg: 1.994
  viscous_n_s_per_m: 2.046
  friction_n: 0.3995
  presliding_mm: 0.00987
  dither_mm_s: 0.1862
  catch_up_per_s: 51.42
  cable_n_per_m: 19.82
  cable_rest_mm: 6.005
  load_n: 8.433e-05
  delay_s: 0.002132
  disturbance_hz: 37.85
  notch1_hz: 100.0
  notch1_width: 0.5
  notch1_depth: 0.0
  notch2_hz: 200.0
  notch2_width: 0.5
  notch2_depth: 0.0
