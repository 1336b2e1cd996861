# Written by `hallservo calibrate`. A key in the main configuration wins over it.
version: 1
drive:
  reversed: true
  encoder_reversed: false
limits:
  min_mm: 0.5
  max_mm: 11.51
  hard_stops_mm:
  - -1.0
  - 13.006
