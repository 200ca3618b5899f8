description: Sends a reminder at nine in the morning of a chosen day, and again until it is done.
triggers:
  commands: [/remind]
  keywords: [remind me, erinnere mich]
timezone: Europe/Berlin
start: what

nodes:
  - id: what
    type: input
    config:
      prompt: {en: "What shall I remind you of?", de: "Woran soll ich dich erinnern?"}
      variable: task

  - id: when
    type: input
    config:
      prompt: {en: "On which day?", de: "An welchem Tag?"}
      kind: date
      when: future
      variable: day

  - id: noted
    type: send_message
    config:
      text:
        en: "I will remind you on {{ flow.day | date('%d %B') }}."
        de: "Ich erinnere dich am {{ flow.day | date('%d.%m.') }}"

  - id: sleep
    type: delay
    config:
      until: "{{ flow.day }} 09:00"

  - id: remind
    type: send_message
    config:
      text: {en: "Reminder: {{ flow.task }}", de: "Erinnerung: {{ flow.task }}"}
      buttons:
        - {label: {en: Done, de: Erledigt}, value: done}
        - {label: {en: In an hour, de: In einer Stunde}, value: later}
      retries: 0
      timeout: 12h

  - id: snooze
    type: delay
    config:
      duration: 1h

  - id: unclear
    type: end
    config:
      text: {en: "Send /remind to start again.", de: "Sende /remind, um neu zu beginnen."}

  - id: dismissed
    type: end

  - id: count
    type: assign
    config:
      values:
        contact.tasks_done: "{{ contact.tasks_done | default(0) + 1 }}"

edges:
  - {source: what, target: when}
  - {source: when, target: noted}
  - {source: when, sourceHandle: invalid, target: unclear}
  - {source: noted, target: sleep}
  - {source: sleep, target: remind}
  - {source: remind, sourceHandle: later, target: snooze}
  - {source: remind, sourceHandle: done, target: count}
  - {source: remind, sourceHandle: invalid, target: unclear}
  - {source: remind, sourceHandle: timeout, target: dismissed}
  - {source: snooze, target: remind}
