start: ask
triggers:
  commands: [start]
nodes:
  - id: ask
    type: input
    config: {prompt: "Welcome! What is your name?", variable: contact.first_name}
  - id: greet
    type: send_message
    config: {text: "Hello {{ contact.first_name }}. Ask me about any order."}
edges:
  - {source: ask, target: greet}
