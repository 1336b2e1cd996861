# Sets every key of release 0.1.0, most of them to a value other than the default.
version: 1
rig: simulator
loop:
  rate_hz: 800
  spin_us: 135.0
  priority: 46
  cpu: 1
hall:
  model: position.onnx
  adc: ads8688
  chips:
  - device: /dev/spidev1.0
    sensors: 4
  - device: /dev/spidev1.1
    sensors: 5
  measure_supply: false
  spi_hz: 9000000
  scans_per_tick: 1
  sensitivity_mv_per_mt: 22.5
drive:
  interface: can2
  bitrate: 800000
  node_id: 2
  eds: drive.eds
  mode: cyclic_torque
  rated_force_n: 21.0
  velocity_um_s_per_unit: 12.0
  virtual_mass_kg: 0.45
  virtual_damping_n_s_per_m: 9.0
  reversed: true
  encoder_um_per_count: 0.5
  encoder_reversed: true
  deadman_s: 0.015
  heartbeat_node_id: 100
  connect_timeout_s: 2.7
master:
  interface: can3
  bitrate: 500000
  node_id: 17
  timeout_s: 0.9
  set_point_timeout_s: 0.225
  cycle_hz: 90.0
limits:
  min_mm: 1.0
  max_mm: 11.0
  hard_stops_mm:
  - -1.0
  - 13.0
  force_n: 1.8
  rms_force_n: 1.5
  rms_time_s: 4.5
  speed_mm_s: 22.5
  acceleration_mm_s2: 900.0
  stop_mm_s2: 1800.0
  jerk_mm_s3: 90000.0
  following_error_mm: 0.27
  encoder_mismatch_mm: 0.09
  position_window_mm: 0.0036
control:
  kp_n_per_mm: 1.35
  ki_n_per_mm_s: 4.5
  kd_n_s_per_mm: 0.018
  derivative_filter_hz: 180.0
  mass_kg: 0.01
  viscous_n_s_per_m: 0.01
  friction_n: 0.01
  presliding_mm: 0.009
  dither_mm_s: 0.01
  catch_up_per_s: 0.01
  cable_n_per_m: 0.01
  cable_rest_mm: 0.01
  load_n: 0.01
  delay_s: 0.01
  disturbance_hz: 0.01
  notch1_hz: 90.0
  notch1_width: 0.45
  notch1_depth: 0.01
  notch2_hz: 180.0
  notch2_width: 0.45
  notch2_depth: 0.01
  holding_brake: true
collision:
  model: collision.json
  listen: true
  method: default
  reaction: back_off
  back_off_mm: 0.45
  sensor:
    chip: iis3dwb
    device: /dev/spidev4.0
    speed_hz: 9000000
    range_g: 8
ranging:
  enabled: true
  floor_mm: 1200.0
  method: paper
  thinnest_mm: 22.5
  learned: ranging.json
  wiring:
    rows: 3
    columns: 3
    holes:
    - 4
    scheme: addressed
    trigger_lines:
    - 23
    echo_lines:
    - 24
    row_lines:
    - 5
    - 6
    column_lines:
    - 12
    - 13
    enable_line: 22
    chip: /dev/gpiochip1
    output_backend: rpi_gpio
    ping_interval_ms: 54.0
recorder:
  before_s: 27.0
  after_s: 1.8
  disk_mb: 450.0
  faults_per_hour: 21
files:
  calibration: rig.calibration.yaml
  gains: rig.gains.yaml
  state: state
simulator:
  seed: 1
  sensors:
    count: 9
    first_mm: -6.06
    pitch_mm: 3.681
    gap_mm: 3.429
    noise_mt: 0.0459
    imperfect: true
    motor_field_mt: 0.01
    track_field_mt: 0.01
    mains_field_mt: 0.01
    drift:
      strength: 0.01
      gap_mm: 0.01
      stray_mt: 0.01
  stage:
    mass_kg: 0.45
    friction_n: 0.36
    presliding_mm: 0.009
    viscous_n_s_per_m: 1.8
    cable_n_per_m: 18.0
    cable_rest_mm: 5.4
    load_n: 0.01
    low_stop_mm: -0.9
    high_stop_mm: 11.7
    start_mm: 5.4
    current_loop_hz: 900.0
    resonance_hz: 180.0
    resonance_damping: 0.027
  drive:
    personality: heartbeat
    eds: drive.eds
    deadman_action: brake
    rated_force_n: 18.0
    velocity_um_s_per_unit: 9.0
    velocity_loop_hz: 90.0
    delay_ticks: 2
    reversed: true
    encoder_um_per_count: 0.9
    encoder_zero_mm: 0.01
    faulted_at_start: false
  shaking:
    tone_g: 0.045
    usual_mm_s: 18.0
    full_rub_n: 4.5
    rate_trim: 6
  workshop:
    air:
      pitch_m: 0.9
      mean_c: 23.4
      field_k: 1.35
      correlation_m: 3.6
      hot_spots: 4
      hot_spot_k: 7.2
      hot_spot_width_m: 1.8
      hot_spot_lag_s: 18.0
      flicker_k: 0.045
      local_k: 0.01
    conveyor:
      product_nodes: 2.7
      gap_nodes: 2.7
      usual_height: 0.45
      other_share: 0.45
    gain_spread: 0.0045
    gain_bias: 0.01
    gain_field: 0.01
    offset_mm: 1.35
    jitter_us: 1.8
    missed_share: 0.009
    slipped_share: 0.0045
    empty_for_s: 0.01
  magnet:
    width_mm: 11.43
    length_mm: 11.43
    thickness_mm: 5.715
    polarisation_t: 0.9927
