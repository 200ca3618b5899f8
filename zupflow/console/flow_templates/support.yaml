start: menu
nodes:
  - id: menu
    label: Menu
    type: send_message
    config: {text: "Hello! How can we help?", buttons: [Opening hours, My order, Something else]}
  - id: hours
    label: Opening hours
    type: end
    config: {text: "We are open **Monday to Friday**, from 9:00 to 17:00."}
  - {id: order, label: Order number, type: input, config: {prompt: "What is your order number?", variable: order}}
  - id: operator
    label: Operator
    type: handoff
    config:
      text: "One moment, a colleague will take over."
      note: "{% if flow.order %}About order {{ flow.order }}{% endif %}"
  - {id: done, label: Goodbye, type: end, config: {text: "Glad we could help."}}
  - {id: away, label: Nobody answered, type: end, config: {text: "Sorry, nobody is available. Please write again later."}}
edges:
  - {source: menu, sourceHandle: Opening hours, target: hours}
  - {source: menu, sourceHandle: My order, target: order}
  - {source: menu, sourceHandle: Something else, target: operator}
  - {source: menu, sourceHandle: invalid, target: operator}
  - {source: order, target: operator}
  - {source: operator, target: done}
  - {source: operator, sourceHandle: timeout, target: away}
