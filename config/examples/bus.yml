# For ros2_canopen. Put `hallservo eds > hallservo.eds` beside this file.
options:
  dcf_path: "@BUS_CONFIG_PATH@"

master:
  node_id: 100
  driver: "ros2_canopen::MasterDriver"
  package: "canopen_master_driver"
  sync_period: 10000 # µs
  heartbeat_producer: 50 # ms

nodes:
  stage:
    node_id: 16
    dcf: "hallservo.eds"
    driver: "ros2_canopen::Cia402Driver"
    package: "canopen_402_driver"
    polling: false
    heartbeat_producer: 100
    heartbeat_consumer: true # the axis stops if the master's heartbeat times out
    # ROS uses metres, and the axis uses micrometres.
    scale_pos_to_dev: 1000000.0
    scale_pos_from_dev: 0.000001
    scale_vel_to_dev: 1000000.0
    scale_vel_from_dev: 0.000001
    sdo:
      - { index: 0x60C2, sub_index: 1, value: 10 } # interpolation period, ms
      - { index: 0x6081, sub_index: 0, value: 20000 } # profile velocity, µm/s
    tpdo:
      1:
        enabled: true
        cob_id: "auto"
        transmission: 0x01
        mapping:
          - { index: 0x6041, sub_index: 0 } # statusword
          - { index: 0x6061, sub_index: 0 } # mode display
      2:
        enabled: true
        cob_id: "auto"
        transmission: 0x01
        mapping:
          - { index: 0x6064, sub_index: 0 } # position
          - { index: 0x606C, sub_index: 0 } # velocity
    rpdo:
      1:
        enabled: true
        cob_id: "auto"
        mapping:
          - { index: 0x6040, sub_index: 0 } # controlword
          - { index: 0x6060, sub_index: 0 } # mode
      2:
        enabled: true
        cob_id: "auto"
        mapping:
          - { index: 0x607A, sub_index: 0 } # target position
      # Each target has its own PDO, so that sending one cannot resend the other's stale value.
      3:
        enabled: true
        cob_id: "auto"
        mapping:
          - { index: 0x60FF, sub_index: 0 } # target velocity
