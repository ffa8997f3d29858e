# Run with: promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a stall fires after five minutes, and short retries never do
    interval: 1m
    input_series:
      - series: duraton_kafka_stall_seconds{topic="orders", partition="0"}
        values: 0+60x9 0x5
      - series: duraton_kafka_stall_seconds{topic="orders", partition="1"}
        values: 20x15
    promql_expr_test:
      - eval_time: 5m
        expr: &Stalled sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaStalled", alertstate="firing"})
        exp_samples: []
      - eval_time: 6m
        expr: *Stalled
        exp_samples:
          - {labels: '{topic="orders", partition="0", severity="critical"}', value: 1}
      - eval_time: 10m
        expr: *Stalled
        exp_samples: []

  - name: growing lag fires unless it is small, draining, stalled or paused
    interval: 1m
    input_series:
      - series: duraton_kafka_lag{topic="orders", partition="0"}
        values: 2000+100x30
      - series: duraton_kafka_lag{topic="orders", partition="1"}
        values: 0+10x30
      - series: duraton_kafka_lag{topic="orders", partition="2"}
        values: 9000-100x30
      - series: duraton_kafka_lag{topic="orders", partition="3"}
        values: 2000+100x30
      - series: duraton_kafka_stall_seconds{topic="orders", partition="3"}
        values: 0+60x30
      - series: duraton_kafka_lag{topic="orders", partition="4"}
        values: 2000+100x30
      - series: duraton_kafka_paused{topic="orders", partition="4"}
        values: 1x30
    promql_expr_test:
      - eval_time: 14m
        expr: &LagGrowing sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaLagGrowing", alertstate="firing"})
        exp_samples: []
      - eval_time: 20m
        expr: *LagGrowing
        exp_samples:
          - {labels: '{topic="orders", partition="0", severity="warning"}', value: 1}

  - name: poison fires for a while, also when the first scrape already holds it
    interval: 1m
    input_series:
      - series: duraton_kafka_records_total{topic="orders", outcome="poison"}
        values: 0x19 1x30
      - series: duraton_kafka_records_total{topic="early", outcome="poison"}
        values: 2x50
      - series: duraton_kafka_records_total{topic="orders", outcome="accepted"}
        values: 0+9x50
    promql_expr_test:
      - eval_time: 1m
        expr: &PoisonRecords sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaPoisonRecords", alertstate="firing"})
        exp_samples:
          - {labels: '{topic="early", outcome="poison", severity="warning"}', value: 1}
      - eval_time: 18m
        expr: *PoisonRecords
        exp_samples: []
      - eval_time: 21m
        expr: *PoisonRecords
        exp_samples:
          - {labels: '{topic="orders", outcome="poison", severity="warning"}', value: 1}
      - eval_time: 40m
        expr: *PoisonRecords
        exp_samples: []

  - name: failed copies fire only when they go on
    interval: 1m
    input_series:
      - series: duraton_kafka_poison_write_failures_total{topic="orders"}
        values: 0+2x10
      - series: duraton_kafka_poison_write_failures_total{topic="once"}
        values: 0 1x9
    promql_expr_test:
      - eval_time: 4m
        expr: &PoisonWritesFailing sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaPoisonWritesFailing", alertstate="firing"})
        exp_samples: []
      - eval_time: 7m
        expr: *PoisonWritesFailing
        exp_samples:
          - {labels: '{topic="orders", severity="critical"}', value: 1}

  - name: failed commits fire only when they go on
    interval: 1m
    input_series:
      - series: duraton_kafka_commit_failures_total{instance="a"}
        values: 0+2x10
      - series: duraton_kafka_commit_failures_total{instance="b"}
        values: 0 1x9
    promql_expr_test:
      - eval_time: 4m
        expr: &CommitsFailing sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaCommitsFailing", alertstate="firing"})
        exp_samples: []
      - eval_time: 7m
        expr: *CommitsFailing
        exp_samples:
          - {labels: '{instance="a", severity="warning"}', value: 1}

  - name: a retention risk fires at once
    interval: 1m
    input_series:
      - series: duraton_kafka_retention_risk{topic="orders", partition="0"}
        values: 0 1 0
    promql_expr_test:
      - eval_time: 0m
        expr: &RetentionRisk sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaRetentionRisk", alertstate="firing"})
        exp_samples: []
      - eval_time: 1m
        expr: *RetentionRisk
        exp_samples:
          - {labels: '{topic="orders", partition="0", severity="critical"}', value: 1}
      - eval_time: 2m
        expr: *RetentionRisk
        exp_samples: []

  - name: a loss fires for a while, also when the first scrape already holds it
    interval: 1m
    input_series:
      - series: duraton_kafka_records_lost_total{topic="orders"}
        values: 0x19 3x30
      - series: duraton_kafka_records_lost_total{topic="early"}
        values: 3x50
    promql_expr_test:
      - eval_time: 1m
        expr: &RecordsLost sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaRecordsLost", alertstate="firing"})
        exp_samples:
          - {labels: '{topic="early", severity="critical"}', value: 1}
      - eval_time: 18m
        expr: *RecordsLost
        exp_samples: []
      - eval_time: 21m
        expr: *RecordsLost
        exp_samples:
          - {labels: '{topic="orders", severity="critical"}', value: 1}
      - eval_time: 40m
        expr: *RecordsLost
        exp_samples: []

  - name: a pause fires after an hour
    interval: 1m
    input_series:
      - series: duraton_kafka_paused{topic="orders", partition="0"}
        values: 1x70
      - series: duraton_kafka_paused{topic="orders", partition="1"}
        values: 1x30 0x40
    promql_expr_test:
      - eval_time: 59m
        expr: &PauseForgotten sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaPauseForgotten", alertstate="firing"})
        exp_samples: []
      - eval_time: 61m
        expr: *PauseForgotten
        exp_samples:
          - {labels: '{topic="orders", partition="0", severity="warning"}', value: 1}

  - name: a process that stays down fires, and a restart does not
    interval: 1m
    input_series:
      - series: up{job="duraton-kafka", instance="a"}
        values: 1 0x5
      - series: up{job="duraton-kafka", instance="b"}
        values: 1 1 1 0 1 1
      - series: up{job="other", instance="c"}
        values: 0x6
    promql_expr_test:
      - eval_time: 2m
        expr: &Down sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaDown", alertstate="firing"})
        exp_samples: []
      - eval_time: 3m
        expr: *Down
        exp_samples:
          - {labels: '{job="duraton-kafka", instance="a", severity="critical"}', value: 1}

  - name: a job without a target fires
    interval: 1m
    input_series:
      - series: up{job="other"}
        values: 1x5
    promql_expr_test:
      - eval_time: 1m
        expr: *Down
        exp_samples: []
      - eval_time: 3m
        expr: *Down
        exp_samples:
          - {labels: '{job="duraton-kafka", severity="critical"}', value: 1}

  - name: an open transaction fires in place of the stall
    interval: 1m
    input_series:
      - series: duraton_kafka_stall_seconds{topic="orders", partition="0"}
        values: 0+60x9
      - series: duraton_kafka_offsets_behind_transaction{topic="orders", partition="0"}
        values: 0 500x8
      - series: duraton_kafka_stall_seconds{topic="orders", partition="1"}
        values: 0+60x9
      - series: duraton_kafka_offsets_behind_transaction{topic="orders", partition="1"}
        values: 0x9
    promql_expr_test:
      - eval_time: 5m
        expr: &OpenTransaction sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaOpenTransaction", alertstate="firing"})
        exp_samples: []
      - eval_time: 6m
        expr: *OpenTransaction
        exp_samples:
          - {labels: '{topic="orders", partition="0", severity="critical"}', value: 1}
      - eval_time: 6m
        expr: *Stalled
        exp_samples:
          - {labels: '{topic="orders", partition="1", severity="critical"}', value: 1}

  - name: no broker fires after two minutes, and a start does not
    interval: 1m
    input_series:
      - series: duraton_kafka_connected{instance="a"}
        values: 1 0x5
      - series: duraton_kafka_connected{instance="b"}
        values: 0 1 1 0 1 1
    promql_expr_test:
      - eval_time: 2m
        expr: &Disconnected sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaDisconnected", alertstate="firing"})
        exp_samples: []
      - eval_time: 3m
        expr: *Disconnected
        exp_samples:
          - {labels: '{instance="a", severity="critical"}', value: 1}

  - name: a missing topic fires, unless it is soon created
    interval: 1m
    input_series:
      - series: duraton_kafka_missing_topics{instance="a"}
        values: 1x9
      - series: duraton_kafka_missing_topics{instance="b"}
        values: 2 2 0x7
    promql_expr_test:
      - eval_time: 4m
        expr: &TopicMissing sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaTopicMissing", alertstate="firing"})
        exp_samples: []
      - eval_time: 5m
        expr: *TopicMissing
        exp_samples:
          - {labels: '{instance="a", severity="critical"}', value: 1}

  - name: a refused reload fires until one succeeds
    interval: 1m
    input_series:
      - series: duraton_kafka_reload_failed{instance="a"}
        values: 1x6 0x2
      - series: duraton_kafka_reload_failed{instance="b"}
        values: 1 1 0x7
    promql_expr_test:
      - eval_time: 5m
        expr: &ReloadFailed sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaReloadFailed", alertstate="firing"})
        exp_samples:
          - {labels: '{instance="a", severity="warning"}', value: 1}
      - eval_time: 8m
        expr: *ReloadFailed
        exp_samples: []

  - name: unexplained dedupes fire for a while, also when the first scrape already holds them
    interval: 1m
    input_series:
      - series: duraton_kafka_unexplained_dedupes_total{topic="orders"}
        values: 0x19 50x30
      - series: duraton_kafka_unexplained_dedupes_total{topic="early"}
        values: 50x50
    promql_expr_test:
      - eval_time: 1m
        expr: &UnexplainedDedupes sum without (alertname, alertstate) (ALERTS{alertname="DuratonKafkaUnexplainedDedupes", alertstate="firing"})
        exp_samples:
          - {labels: '{topic="early", severity="critical"}', value: 1}
      - eval_time: 18m
        expr: *UnexplainedDedupes
        exp_samples: []
      - eval_time: 21m
        expr: *UnexplainedDedupes
        exp_samples:
          - {labels: '{topic="orders", severity="critical"}', value: 1}
