# Copy this to NAME.yaml, edit it, and run: systemctl enable --now duraton-kafka@NAME
# man 5 duraton-kafka has every key. Only root and the service's user can enter this directory.
duraton:
  brokers: [localhost:9092]
  group: orders-to-duraton
  topics: [orders]
  url: http://localhost:6770
  # A path starts from this directory. The file is read again when it changes.
  # apiKeyFile: orders.key
  # Keeps refused records, which are otherwise logged and discarded. Create the topic first.
  # poisonTopic: orders.poison
  # Metrics and probes. Each connector needs a port of its own.
  # listen: 127.0.0.1:9464

# kafka:
#   security.protocol: sasl_ssl
#   sasl.mechanism: SCRAM-SHA-512
#   sasl.username: orders
#   sasl.password: ${file:orders.password}
