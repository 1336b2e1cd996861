# One axis. `hallservo init` writes such a file for your parts, and docs/bring-up.md says
# what comes next. Omitted keys take the defaults in docs/configuration.md.
version: 1

loop:
  rate_hz: 1000 # `hallservo doctor` reports the highest sustainable rate
  cpu: 3 # the core that `isolcpus` keeps free

hall:
  # The position model is NAME.onnx beside this file; `calibrate` creates it.
  adc: ads8688
  chips: # the sensors in order, from channel 0 up; the last chip's next channel reads their supply
    - { device: /dev/spidev0.0, sensors: 5 }
    - { device: /dev/spidev0.1, sensors: 4 }
  sensitivity_mv_per_mt: 25 # from the sensors' data sheet; this is the A1301's

drive: # set it up in the vendor's tool first: motor, commutation and current loop
  interface: can0
  bitrate: 1000000
  node_id: 1
  # eds: drive.eds # the vendor's EDS or DCF
  encoder_um_per_count: 1 # remove this if the drive has no encoder

master:
  interface: can1 # can1: a separate bus; can0: the drive's bus; null: no master
  bitrate: 1000000
  node_id: 16

limits: # these also determine the stopping distance if the loop fails: see `check`
  force_n: 2
  speed_mm_s: 25

# The gains are in NAME.gains.yaml beside this file. `hallservo tune` creates it.
