# Every key of the config file. Only group and topics are needed; man 5 duraton-kafka has the rest.
# For routes, see shop/base.yaml.
# Keys are dotted here, and may be nested instead, as in retry: {min: 1s}.
duraton:
  # What to read.
  brokers: [localhost:9092]
  group: orders-to-duraton
  topics: [orders, refunds]
  # topicPattern: 'orders\..*'
  # excludeTopics: [orders.poison]
  topicRefresh: 30s
  # In place of a group and topics. An empty list means all partitions.
  # assign: {orders: [0, 1], refunds: []}
  # Where there is no commit: earliest, latest, a time, or committed to refuse the start.
  from: earliest
  exitAtEnd: false
  # Where pauses and skips are kept, if not in __duraton-kafka-control-GROUP.
  # controlTopic: ops.orders-to-duraton
  # Files of kcat or a Java client, which everything else here overrides.
  # propertiesFiles: [client.properties]
  # For MSK's IAM login, where the broker's name does not tell it.
  # aws.region: eu-west-1

  # Where to send it.
  url: ${env:ORDERS_URL:-http://localhost:6770}
  # apiKey: ${env:ORDERS_KEY}
  # apiKeyFile: /run/secrets/duraton-key
  requestTimeout: 30s
  # httpHeaders: {X-Team: payments}
  # tls.caFile: ca.pem
  # tls.certFile: client.pem
  # tls.keyFile: client.key
  # In place of an API key.
  # oauth.tokenUrl: https://login.example.com/token
  # oauth.clientId: orders
  # oauth.clientSecret: ${env:ORDERS_SECRET}
  # oauth.clientSecretFile: /run/secrets/oauth
  # oauth.scope: events
  # oauth.audience: https://duraton.example.com
  # oauth.params: {resource: events}

  # What an event looks like.
  app: shop
  # jq goes in single quotes, or in a block after |.
  # filters: ['.value.total > 100', '.headers.source != "test"']
  # split: '.value.lines[]'
  # transforms: ['.value | del(.card)']
  # hashKeys: {users: users.key}
  # eventName: 'order.\(.value.status)'
  # dedupeId: '\(.value.id):\(.value.version)'
  # session: '\(.key)'
  # targetApp: billing
  # runner: 'runner-\(.value.region)'
  # tags: {region: '\(.value.region)', source: kafka}
  # dedupePrefix: eu-
  traceContext: on
  # forwardHeaders: [baggage, tenant=X-Tenant]
  valueFormat: json
  keyFormat: text
  tombstones: deliver
  maxRecordBytes: 16MiB

  # For a value or key whose format is registry or auto. Give a login, a token or an OAuth client.
  # schemaRegistry.url: https://registry.example.com
  # schemaRegistry.login: ${env:REGISTRY_LOGIN}
  # schemaRegistry.loginFile: /run/secrets/registry-login
  # schemaRegistry.token: ${env:REGISTRY_TOKEN}
  # schemaRegistry.tokenFile: /run/secrets/registry-token
  # schemaRegistry.headers: {target-sr-cluster: lsrc-abc123}
  # schemaRegistry.oauth.tokenUrl: https://login.example.com/token
  # schemaRegistry.oauth.clientId: orders
  # schemaRegistry.oauth.clientSecret: ${env:REGISTRY_SECRET}
  # schemaRegistry.oauth.clientSecretFile: /run/secrets/registry-oauth
  # schemaRegistry.oauth.scope: schemas
  # schemaRegistry.oauth.audience: https://registry.example.com
  # schemaRegistry.oauth.params: {resource: schemas}
  # schemaRegistry.caFile: registry-ca.pem
  # schemaRegistry.certFile: registry-client.pem
  # schemaRegistry.keyFile: registry-client.key
  # schemaRegistry.timeout: 10s

  # Records that can never be delivered. A poison topic makes commit-and-produce the default.
  onPoison: commit-and-produce
  poisonTopic: orders.poison
  # poison.exactlyOnce: true
  # poison.statuses: [409]
  # Under commit-and-log, the refusals in a row that hold the commit.
  # poison.holdAfter: 10
  # poison.maxConsecutive: 50

  # Failures that may pass.
  retry.min: 500ms
  retry.max: 30s
  # retry.statuses: [422]
  stallWarning: 30s

  commit.interval: 100ms
  commit.records: 1000
  shutdownTimeout: 5s

  # How many requests go at once, and how often.
  concurrency: 1
  ordering: key
  maxInFlight: 512
  # rateLimit: 200
  bufferMemory: 32MiB

  # Metrics, health, status and pausing.
  # listen: 127.0.0.1:9464
  # admin.token: ${env:ADMIN_TOKEN}
  # admin.tokenFile: /run/secrets/admin-token
  # admin.certFile: admin.pem
  # admin.keyFile: admin.key

  log.format: text
  log.payloads: false

# librdkafka properties.
kafka:
  client.id: orders-to-duraton
  # security.protocol: sasl_ssl
  # sasl.mechanism: SCRAM-SHA-512
  # sasl.username: orders
  # sasl.password: ${file:/run/secrets/kafka.properties:password}
  consumer:
    session.timeout.ms: 45000
  producer:
    compression.type: zstd
