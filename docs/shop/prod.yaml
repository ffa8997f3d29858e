duraton:
  brokers: kafka.example.com:9092
  group: shop-to-duraton
  url: https://duraton.example.com
  apiKey: ${env:SHOP_KEY}
  tags:
    env: prod
  routes:
    - name: orders
      concurrency: 32
    - name: audit
      url: https://audit.example.com
      apiKey: ${env:AUDIT_KEY}
