# Prometheus alert rules. They expect the scrape job to be named duraton-kafka.
groups:
  - name: duraton-kafka
    rules:
      # An open transaction has an alert of its own.
      - alert: DuratonKafkaStalled
        expr: duraton_kafka_stall_seconds > 300 unless duraton_kafka_offsets_behind_transaction > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.topic }}:{{ $labels.partition }} has been held up for over 5 minutes"
          description: Run duraton-kafka status to see the record and the last answer.

      - alert: DuratonKafkaOpenTransaction
        expr: duraton_kafka_stall_seconds > 300 and duraton_kafka_offsets_behind_transaction > 0
        labels:
          severity: critical
        annotations:
          summary: "An open transaction has held up {{ $labels.topic }}:{{ $labels.partition }} for over 5 minutes"
          description: The log gives its first offset, and the command that finds its producer.

      - alert: DuratonKafkaDisconnected
        expr: duraton_kafka_connected == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No Kafka broker answers {{ $labels.instance }}"
          description: Run duraton-kafka check to see which step fails.

      - alert: DuratonKafkaTopicMissing
        expr: duraton_kafka_missing_topics > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "A topic that {{ $labels.instance }} should read is absent or unreadable"
          description: Run duraton-kafka status to see which. Create it, correct its name, or grant Read on it.

      - alert: DuratonKafkaReloadFailed
        expr: duraton_kafka_reload_failed > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused its config file, and runs on older settings"
          description: A restart may fail on the same file. Run duraton-kafka status to see why, correct it, and reload.

      # Such a run mostly comes at start-up, before the first scrape.
      - alert: DuratonKafkaUnexplainedDedupes
        expr: >-
          increase(duraton_kafka_unexplained_dedupes_total[15m]) > 0
          or (duraton_kafka_unexplained_dedupes_total > 0 unless duraton_kafka_unexplained_dedupes_total offset 15m)
        labels:
          severity: critical
        annotations:
          summary: "Duraton drops records of {{ $labels.topic }} as repeats"
          description: Unless the group was rewound, new records have old ids. The log gives the offsets and the remedy.

      # A stall and a pause have alerts of their own.
      - alert: DuratonKafkaLagGrowing
        expr: >-
          duraton_kafka_lag > 1000 and deriv(duraton_kafka_lag[10m]) > 0
          unless duraton_kafka_stall_seconds > 300 unless duraton_kafka_paused == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topic }}:{{ $labels.partition }} keeps falling behind"
          description: Raise --concurrency, or add members to the group.

      # The second half catches what was counted before the first scrape.
      - alert: DuratonKafkaPoisonRecords
        expr: >-
          increase(duraton_kafka_records_total{outcome="poison"}[15m]) > 0
          or (duraton_kafka_records_total{outcome="poison"} > 0 unless duraton_kafka_records_total{outcome="poison"} offset 15m)
        labels:
          severity: warning
        annotations:
          summary: "Records of {{ $labels.topic }} were set aside"
          description: The log gives each offset and the reason.

      - alert: DuratonKafkaPoisonWritesFailing
        expr: increase(duraton_kafka_poison_write_failures_total[2m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Refused records of {{ $labels.topic }} cannot be copied to the poison topic"
          description: Run duraton-kafka check to see what the poison topic lacks.

      # A rebalance can fail one commit, which is harmless.
      - alert: DuratonKafkaCommitsFailing
        expr: increase(duraton_kafka_commit_failures_total[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Kafka is not confirming the commits of {{ $labels.instance }}"
          description: Delivery waits once --commit-records are unconfirmed. The log gives the cause.

      - alert: DuratonKafkaRetentionRisk
        expr: duraton_kafka_retention_risk == 1
        labels:
          severity: critical
        annotations:
          summary: "Retention may soon remove the backlog of {{ $labels.topic }}:{{ $labels.partition }}"
          description: Raise the retention of the topic, then end the stall or the pause.

      # A loss is mostly found at start-up, before the first scrape.
      - alert: DuratonKafkaRecordsLost
        expr: >-
          increase(duraton_kafka_records_lost_total[15m]) > 0
          or (duraton_kafka_records_lost_total > 0 unless duraton_kafka_records_lost_total offset 15m)
        labels:
          severity: critical
        annotations:
          summary: "Kafka removed records of {{ $labels.topic }} before they were read"
          description: The log gives the offsets. Only their producer can send them again.

      - alert: DuratonKafkaPauseForgotten
        expr: duraton_kafka_paused == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topic }}:{{ $labels.partition }} has been paused for an hour"
          description: Run duraton-kafka resume.

      - alert: DuratonKafkaDown
        expr: up{job="duraton-kafka"} == 0 or absent(up{job="duraton-kafka"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "A duraton-kafka process cannot be scraped"
          description: Read the end of its log. Exit 3 is a halt on a poison record.
