# zupflow apply examples/zupflow.yaml --dry-run
models:
  main:
    provider: openai
    name: your-model
    api_key: ${OPENAI_API_KEY}

apps:
  shop:
    mcp_url: https://shop.example.com/mcp
    auth: token
    shared: true
    token: ${SHOP_TOKEN}
    levels: {look_up_order: allow, refund_order: allow}
    repeatable: [look_up_order]
    rules:
      - {tool: refund_order, when: amount > 50, reason: Large refunds need a person.}

agents:
  Support:
    model: main
    instructions: |
      You help the customers of a tea shop.
      Look an order up before you refund it.
    grants:
      shop:
        tools: [look_up_order, refund_order]

flows:
  welcome:
    file: welcome.yaml

connections:
  Telegram:
    provider: telegram
    credentials:
      bot_token: ${TELEGRAM_TOKEN}
    agents: [Support]
    flows: [welcome]
    approvers: [123456789]

schedules:
  Morning report:
    cron: 0 9 * * mon-fri
    timezone: Europe/Lisbon
    agent: Support
    input: Which of yesterday's orders are late?
