version: 1
control:
  kp_n_per_mm: 1.6
  ki_n_per_mm_s: 40
  kd_n_s_per_mm: 0.04
  derivative_filter_hz: 200
  mass_kg: 0.5
  viscous_n_s_per_m: 2
