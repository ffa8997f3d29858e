# Six topics in one process. Lay one environment's file over this:
#   duraton-kafka -c base.yaml -c prod.yaml
duraton:
  # The defaults of every route.
  app: shop
  poisonTopic: shop.dlq
  tags:
    team: shop

  routes:
    - name: orders
      topics: [shop.orders, shop.refunds]
      eventName: 'order.\(.value.status)'

    - name: baskets
      topicPattern: 'shop\.baskets\..*'
      split: '.value.lines[]'
      eventName: 'line.\(.value.sku)'

    - name: clicks
      topics: [shop.clicks]
      filters: ['.value.bot | not']
      onPoison: commit-and-log

    # Each environment gives it a url. So it gets none of the top level's keys or headers.
    - name: audit
      topics: [shop.audit]
      valueFormat: text
      onPoison: halt
