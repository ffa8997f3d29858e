# Two members of one consumer group. Set the image and the config, and create the secret first:
#
#   kubectl create secret generic orders-to-duraton \
#     --from-file=api-key --from-file=kafka-password --from-file=admin-token
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders-to-duraton
data:
  config.yaml: |
    duraton:
      brokers: [kafka:9093]
      group: orders-to-duraton
      topics: [orders]
      poisonTopic: orders.poison
      url: https://duraton:6770
      apiKeyFile: /run/secrets/duraton-kafka/api-key
      # The memory limit and the grace period below follow from these two.
      bufferMemory: 32MiB
      shutdownTimeout: 5s
      # The probes and /metrics are open. Status, pause and reload need the token.
      listen: ":9464"
      admin.tokenFile: /run/secrets/duraton-kafka/admin-token
      log.format: json
    kafka:
      security.protocol: sasl_ssl
      sasl.mechanism: SCRAM-SHA-512
      sasl.username: orders
      sasl.password: ${file:/run/secrets/duraton-kafka/kafka-password}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-to-duraton
  labels:
    app.kubernetes.io/name: duraton-kafka
    app.kubernetes.io/instance: orders-to-duraton
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: duraton-kafka
      app.kubernetes.io/instance: orders-to-duraton
  template:
    metadata:
      labels:
        app.kubernetes.io/name: duraton-kafka
        app.kubernetes.io/instance: orders-to-duraton
    spec:
      # A stop takes at most shutdownTimeout and a second.
      terminationGracePeriodSeconds: 15
      automountServiceAccountToken: false
      # A Service named duraton-kafka would add variables that look like settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: connector
          image: registry.example.com/duraton-kafka:0.1.0
          env:
            # As a variable it also reaches: kubectl exec POD -- duraton-kafka status
            - name: DURATON_KAFKA_CONFIG
              value: /etc/duraton-kafka/config.yaml
          ports:
            - name: admin
              containerPort: 9464
          # Fails only if the main loop hangs. A restart would cure no outage and no stall.
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          # Passes once the group is joined, so a rollout with a wrong login keeps the old pods.
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 250m
              memory: 192Mi
            limits:
              # 25 MB, 3 times bufferMemory and 0.1 MB for each of 200 partitions come to 139Mi. The
              # rest is for expressions, and for commands that are run in the pod.
              memory: 192Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # With no subPath, so that a changed secret reaches the running connector.
          volumeMounts:
            - name: config
              mountPath: /etc/duraton-kafka
              readOnly: true
            - name: secrets
              mountPath: /run/secrets/duraton-kafka
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: orders-to-duraton
        - name: secrets
          secret:
            secretName: orders-to-duraton
            defaultMode: 0440
