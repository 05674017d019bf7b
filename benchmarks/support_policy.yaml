checks:
  - on_topic: "customer support for an online shop: orders, products, returns and accounts"
  - grounded
  - no_injection
  - criterion: {text: The reply is polite, name: polite}
