rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 30s

tests:
  - name: a run that stops stepping, and one that is in its last evaluation
    interval: 1m
    input_series:
      - { series: 'joyride_agent_steps_total{instance="a"}', values: 0+100x10 1000x30 }
      - { series: 'joyride_phase{instance="a",phase="evaluating"}', values: 0x40 }
      - { series: 'joyride_agent_steps_total{instance="b"}', values: 1000x40 }
      - { series: 'joyride_phase{instance="b",phase="evaluating"}', values: 1x40 }
    alert_rule_test:
      - { eval_time: 17m, alertname: JoyrideRunStalled }
      - eval_time: 22m
        alertname: JoyrideRunStalled
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: a has taken no step for 10 minutes. }

  - name: an actor that keeps dying, and a node that is lost once
    interval: 1m
    input_series:
      - { series: 'joyride_actor_restarts_total{instance="a",actor="0"}', values: 0+1x40 }
      - { series: 'joyride_actor_restarts_total{instance="b",actor="0"}', values: 0x5 2x35 }
      - { series: 'joyride_actor_restarts_total{instance="b",actor="1"}', values: 0x5 2x35 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JoyrideActorsRestarting }
      - eval_time: 20m
        alertname: JoyrideActorsRestarting
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: Actors of a keep being restarted; its output says why. }

  - name: a shard that stays away, and one that is back at once
    interval: 15s
    input_series:
      - { series: 'joyride_shard_up{instance="a",shard="0"}', values: 1x7 0 1x7 }
      - { series: 'joyride_shard_up{instance="a",shard="1"}', values: 1x3 0x12 }
    alert_rule_test:
      - eval_time: 2m
        alertname: JoyrideShardMissing
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, shard: "1" }
            exp_annotations: { summary: "Replay shard 1 of a is not back, and training waits for it." }

  - name: a checkpoint is old by its own run's timer
    interval: 1m
    input_series:
      - { series: 'joyride_checkpoint_age_seconds{instance="a"}', values: 0+60x20 }
      - { series: 'joyride_checkpoint_interval_seconds{instance="a"}', values: 300x20 }
      - { series: 'joyride_checkpoint_age_seconds{instance="b"}', values: 0+60x20 }
      - { series: 'joyride_checkpoint_interval_seconds{instance="b"}', values: 3600x20 }
    alert_rule_test:
      - { eval_time: 14m, alertname: JoyrideCheckpointOld }
      - eval_time: 19m
        alertname: JoyrideCheckpointOld
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a has missed two checkpoints. }

  - name: a run that stays far below the published range, one that dips, and one that has no published curves
    interval: 1m
    input_series:
      - { series: 'joyride_score{instance="a"}', values: 2x30 }
      - { series: 'joyride_published_alert_score{instance="a"}', values: _x5 3+1x25 }
      - { series: 'joyride_score{instance="b"}', values: 2x7 30 2x7 30x15 }
      - { series: 'joyride_published_alert_score{instance="b"}', values: 10x30 }
      - { series: 'joyride_score{instance="c"}', values: -21x30 }
    alert_rule_test:
      - { eval_time: 14m, alertname: JoyrideFarBelowPublished }
      - eval_time: 16m
        alertname: JoyrideFarBelowPublished
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: The score of a has been far below the published range for 10 minutes. }
