duraton:
  brokers: kafka.staging.example.com:9092
  group: shop-to-duraton-staging
  url: https://duraton.staging.example.com
  apiKey: ${env:SHOP_KEY}
  rateLimit: 50
  tags:
    env: staging
  routes:
    - name: audit
      url: https://audit.staging.example.com
