groups:
  - name: joyride
    rules:
      # The run judges itself, so these three alerts agree with its output. Each verdict sets off only one of them.
      - alert: JoyrideRunUnhealthy
        expr: joyride_health{code!~"stalled|below_published"} == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.run }} has the verdict {{ $labels.code }}; `joyride status` says why, and what to try."

      - alert: JoyrideRunStalled
        expr: joyride_health{code="stalled"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.run }} has stopped taking steps."

      - alert: JoyrideFarBelowPublished
        expr: joyride_health{code="below_published"} == 1
        labels: { severity: warning }
        annotations:
          summary: "The score of {{ $labels.run }} stays far below the published range."

      - alert: JoyrideActorsRestarting
        expr: sum without (actor) (increase(joyride_actor_restarts_total[15m])) > 2.5
        # A lost node restarts all its actors at once, which is no cause for alarm. Continuing restarts are.
        for: 16m
        labels: { severity: warning }
        annotations:
          summary: "Actors of {{ $labels.run }} keep being restarted; its output says why."

      - alert: JoyrideShardMissing
        expr: joyride_shard_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Replay shard {{ $labels.shard }} of {{ $labels.run }} is not back, and training waits for it."

      - alert: JoyrideCheckpointOld
        expr: joyride_checkpoint_age_seconds > 2 * joyride_checkpoint_interval_seconds + 300
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.run }} has missed two checkpoints."
