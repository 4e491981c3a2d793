groups:
  - name: joyride
    rules:
      - alert: JoyrideRunStalled
        # The last evaluations take no steps, and may take long.
        expr: >-
          increase(joyride_agent_steps_total[5m]) == 0
          unless on (instance) joyride_phase{phase=~"evaluating|stopped"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has taken no step for 10 minutes."

      - alert: JoyrideActorsRestarting
        expr: sum by (instance) (increase(joyride_actor_restarts_total[15m])) > 2.5
        # A lost node restarts all its actors at once, which is no cause for alarm. Continuing restarts are.
        for: 16m
        labels: { severity: warning }
        annotations:
          summary: "Actors of {{ $labels.instance }} keep being restarted; its output says why."

      - alert: JoyrideShardMissing
        expr: joyride_shard_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Replay shard {{ $labels.shard }} of {{ $labels.instance }} is not back, and training waits for it."

      - alert: JoyrideCheckpointOld
        expr: joyride_checkpoint_age_seconds > 2 * joyride_checkpoint_interval_seconds + 300
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has missed two checkpoints."

      - alert: JoyrideFarBelowPublished
        # Only an unchanged standard preset exports the right side, and only once published runs have left random play.
        expr: joyride_score < joyride_published_alert_score
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The score of {{ $labels.instance }} has been far below the published range for 10 minutes."
