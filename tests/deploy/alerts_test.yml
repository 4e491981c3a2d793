rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 30s

tests:
  - name: each verdict sets off one alert, until it clears
    interval: 1m
    input_series:
      - { series: 'joyride_health{run="a",code="diverged"}', values: 0x2 1x5 0x5 }
      - { series: 'joyride_health{run="b",code="diverged"}', values: 0x14 }
      - { series: 'joyride_health{run="b",code="stalled"}', values: 0x2 1x5 0x5 }
      - { series: 'joyride_health{run="c",code="below_published"}', values: 0x2 1x5 0x5 }
    alert_rule_test:
      - eval_time: 6m
        alertname: JoyrideRunUnhealthy
        exp_alerts:
          - exp_labels: { severity: warning, run: a, code: diverged }
            exp_annotations: { summary: "a has the verdict diverged; `joyride status` says why, and what to try." }
      - eval_time: 6m
        alertname: JoyrideRunStalled
        exp_alerts:
          - exp_labels: { severity: critical, run: b, code: stalled }
            exp_annotations: { summary: b has stopped taking steps. }
      - eval_time: 6m
        alertname: JoyrideFarBelowPublished
        exp_alerts:
          - exp_labels: { severity: warning, run: c, code: below_published }
            exp_annotations: { summary: The score of c stays far below the published range. }
      - { eval_time: 12m, alertname: JoyrideRunUnhealthy }
      - { eval_time: 12m, alertname: JoyrideRunStalled }
      - { eval_time: 12m, alertname: JoyrideFarBelowPublished }

  - name: an actor that keeps dying, and a node that is lost once
    interval: 1m
    input_series:
      - { series: 'joyride_actor_restarts_total{run="a",actor="0"}', values: 0+1x40 }
      - { series: 'joyride_actor_restarts_total{run="b",actor="0"}', values: 0x5 2x35 }
      - { series: 'joyride_actor_restarts_total{run="b",actor="1"}', values: 0x5 2x35 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JoyrideActorsRestarting }
      - eval_time: 20m
        alertname: JoyrideActorsRestarting
        exp_alerts:
          - exp_labels: { severity: warning, run: a }
            exp_annotations: { summary: Actors of a keep being restarted; its output says why. }

  - name: a shard that stays away, and one that is back at once
    interval: 15s
    input_series:
      - { series: 'joyride_shard_up{run="a",shard="0"}', values: 1x7 0 1x7 }
      - { series: 'joyride_shard_up{run="a",shard="1"}', values: 1x3 0x12 }
    alert_rule_test:
      - eval_time: 2m
        alertname: JoyrideShardMissing
        exp_alerts:
          - exp_labels: { severity: critical, run: a, shard: "1" }
            exp_annotations: { summary: "Replay shard 1 of a is not back, and training waits for it." }

  - name: a checkpoint is old by its own run's timer
    interval: 1m
    input_series:
      - { series: 'joyride_checkpoint_age_seconds{run="a"}', values: 0+60x20 }
      - { series: 'joyride_checkpoint_interval_seconds{run="a"}', values: 300x20 }
      - { series: 'joyride_checkpoint_age_seconds{run="b"}', values: 0+60x20 }
      - { series: 'joyride_checkpoint_interval_seconds{run="b"}', values: 3600x20 }
    alert_rule_test:
      - { eval_time: 14m, alertname: JoyrideCheckpointOld }
      - eval_time: 19m
        alertname: JoyrideCheckpointOld
        exp_alerts:
          - exp_labels: { severity: warning, run: a }
            exp_annotations: { summary: a has missed two checkpoints. }
