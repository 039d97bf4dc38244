# Example Prometheus rules for hosts that run `crane serve --metrics`, scraped as the job "crane".
groups:
  - name: crane
    rules:
      - alert: CraneHostDown
        expr: up{job="crane"} == 0
        for: 5m
        annotations:
          summary: "The daemon on {{ $labels.instance }} does not answer. Its apps may still run."
      - alert: CraneWorkerDied
        expr: increase(crane_worker_deaths_total[15m]) > 0
        annotations:
          summary: "A worker on {{ $labels.instance }} has died. The daemon's log says why."
      - alert: CraneDrainIsStuck
        expr: crane_device_draining == 1 and crane_device_used_bytes > 0
        for: 10m
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} is drained, and not empty."
      - alert: CraneAppWaitsForMemory
        expr: crane_app_waits_for_memory == 1
        for: 30m
        annotations:
          summary: "{{ $labels.app }} of {{ $labels.owner }} has had no turn for half an hour."
      - alert: CraneSwapsOften
        expr: rate(crane_swaps_total{direction="out"}[15m]) > 0.2
        for: 15m
        annotations:
          summary: "{{ $labels.instance }} swaps every few seconds. Move an app, or offer more memory."
      - alert: CraneLongPauses
        expr: histogram_quantile(0.9, rate(crane_pause_seconds_bucket[1h])) > 1
        annotations:
          summary: "Moves to {{ $labels.instance }} pause their apps for more than a second."
      - alert: CraneRefusesApps
        expr: increase(crane_refusals_total{reason=~"full|memory"}[1h]) > 20
        annotations:
          summary: "{{ $labels.instance }} often has no room."
