start: ask
nodes:
  - {id: ask, type: input, config: {prompt: "What is your name?", variable: name}}
  - {id: greet, type: send_message, config: {text: "Hello {{ flow.name }}!"}}
edges:
  - {source: ask, target: greet}
