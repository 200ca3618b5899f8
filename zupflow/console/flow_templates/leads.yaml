start: name
nodes:
  - {id: name, label: Name, type: input, config: {prompt: "Hi! What is your name?", variable: name}}
  - id: email
    label: Email
    type: input
    config:
      prompt: "Thanks, {{ flow.name }}. At which email address can we reach you?"
      kind: email
      variable: contact.email
  - {id: need, label: Need, type: input, config: {prompt: "What can we help you with?", variable: need}}
  - {id: tag, label: Tag as a lead, type: set_tag, config: {add: [lead]}}
  - {id: thanks, label: Thanks, type: end, config: {text: "Thank you. We will be in touch.", outcome: lead}}
  - {id: no_email, label: No email, type: end, config: {text: "No problem. Write again any time."}}
edges:
  - {source: name, target: email}
  - {source: email, target: need}
  - {source: email, sourceHandle: invalid, target: no_email}
  - {source: need, target: tag}
  - {source: tag, target: thanks}
