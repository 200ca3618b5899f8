description: Looks orders up, lets an agent answer questions, and fetches a person when needed.
triggers:
  commands: [/start, /help]
start: menu

nodes:
  - id: menu
    type: input
    config:
      prompt: Hello! How can we help?
      options:
        - {label: Track an order, value: track, synonyms: [order, tracking]}
        - {label: Ask a question, value: question, synonyms: [question]}
        - {label: Talk to a person, value: person, synonyms: [human]}

  - id: order
    type: input
    config:
      prompt: What is your order number?
      variable: order
      pattern: '#?\d{4,10}'
      retry_text: An order number has 4 to 10 digits. You will find it on your receipt.
      timeout: 30m

  - id: look_up
    type: tool
    config:
      app: shop
      tool: look_up_order
      arguments:
        number: "{{ flow.order | replace('#', '') }}"
      variable: found

  - id: status
    type: input
    config:
      prompt: "Order {{ flow.order }} is **{{ flow.found.status }}**. Is that all you needed?"
      kind: confirm

  - id: question
    type: input
    config:
      prompt: What would you like to know?

  - id: assistant
    type: agent
    config:
      agent: Support
      input: |
        {% if flow.found %}
        The customer's order: {{ flow.found }}
        {% endif %}
        The customer asks: {{ message.text }}
      converse: true
      outcomes: [needs_person]
      timeout: 30m

  - id: person
    type: handoff
    config:
      text: I am fetching a colleague. Anything you write here reaches them.
      note: "Order: {{ flow.order | default('none given') }}"
      queue: support
      timeout: 15m

  - id: email
    type: input
    config:
      prompt: Nobody is free right now. At which email address can we reach you?
      kind: email
      variable: contact.email

  - id: ticket
    type: emit_event
    config:
      name: callback_requested
      data: {email: "{{ contact.email }}", order: "{{ flow.order }}"}

  - id: bye
    type: end
    config:
      text: Thank you! Send /help whenever you need us.

edges:
  - {source: menu, sourceHandle: track, target: order}
  - {source: menu, sourceHandle: question, target: question}
  - {source: menu, sourceHandle: person, target: person}
  - {source: menu, sourceHandle: invalid, target: person}
  - {source: order, target: look_up}
  - {source: order, sourceHandle: invalid, target: person}
  - {source: order, sourceHandle: timeout, target: bye}
  - {source: look_up, target: status}
  - {source: look_up, sourceHandle: error, target: person}
  - {source: status, sourceHandle: yes, target: bye}
  - {source: status, sourceHandle: no, target: question}
  - {source: status, sourceHandle: invalid, target: assistant}
  - {source: question, target: assistant}
  - {source: assistant, target: bye}
  - {source: assistant, sourceHandle: needs_person, target: person}
  - {source: assistant, sourceHandle: invalid, target: person}
  - {source: assistant, sourceHandle: error, target: person}
  - {source: assistant, sourceHandle: timeout, target: bye}
  - {source: person, target: bye}
  - {source: person, sourceHandle: timeout, target: email}
  - {source: email, target: ticket}
  - {source: email, sourceHandle: invalid, target: bye}
  - {source: ticket, target: bye}
