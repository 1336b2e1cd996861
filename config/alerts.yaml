# Example Prometheus alert rules for the metrics of `hallservo scope`. Add this file to
# `rule_files` in prometheus.yml. docs/scope.md lists the metrics.
groups:
  - name: hallservo
    rules:
      - alert: AxisDown
        expr: hallservo_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.axis }} does not respond. Check its log."

      - alert: AxisScopeDown
        # Change the job's name to that of your scrape configuration.
        expr: up{job="hallservo"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The scope at {{ $labels.instance }} cannot be scraped."

      - alert: AxisFault
        # The counter also catches a fault that was reset between two scrapes.
        expr: hallservo_fault_latched == 1 or increase(hallservo_faults_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.axis }} tripped with {{ $labels.fault }}. Run `hallservo explain`."

      - alert: AxisHasNoPosition
        expr: hallservo_position_valid == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.axis }} has no valid position. Run `hallservo status`."

      - alert: HallSensorFailed
        expr: hallservo_sensor_healthy == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Sensor {{ $labels.sensor }} of {{ $labels.axis }} is excluded. Repair it."

      - alert: FieldDrifting
        expr: hallservo_drift_ratio > 0.8
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.axis }} is near its rated drift. Run `hallservo calibrate`."

      - alert: FollowingErrorHigh
        # Half of the default limits.following_error_mm.
        expr: hallservo_following_error_peak_meters > 150e-6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "High following error on {{ $labels.axis }}. Check friction, or run `hallservo tune`."

      - alert: LoopMissingTicks
        expr: rate(hallservo_missed_ticks_total[5m]) / rate(hallservo_ticks_total[5m]) > 0.001
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.axis }} misses over 0.1% of its ticks. Run `hallservo doctor`."

      - alert: LoopLate
        expr: histogram_quantile(0.99, rate(hallservo_lateness_seconds_bucket[5m])) > 200e-6
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of the ticks of {{ $labels.axis }} are over 200 µs late."

      - alert: CanErrors
        expr: increase(hallservo_bus_errors_total[10m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.axis }} has CAN errors. Check the wiring and the terminators."

      - alert: RecordingNotSaved
        expr: increase(hallservo_recordings_total{outcome="failed"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.axis }} could not save a recording. Check its log and its disk."
