tests:
  - name: An order is tracked
    steps:
      - say: Hi
      - expect_buttons: [Track an order, Ask a question, Talk to a person]
      - press: Track an order
      - say: no idea
      - expect: 4 to 10 digits
      - say: "#1042"
      - tool: {name: look_up_order, arguments: {number: "1042"}, result: {status: on its way}}
      - expect: on its way
      - say: yes
      - expect: Thank you
      - expect_status: completed

  - name: The agent passes a question on to a person
    steps:
      - say: Hi
      - say: question
      - say: Can I change my address?
      - agent: Has the order been sent yet?
      - expect: been sent
      - say: It has
      - agent: "A colleague can redirect it. [[done: needs_person]]"
      - expect: redirect it.
      - expect: fetching a colleague
      - expect_status: handed_off
      - reply: I have redirected your parcel.
      - hand_back: default
      - expect: Thank you

  - name: The shop is down, and nobody is free
    steps:
      - say: Hi
      - say: 1
      - say: 1042
      - fail: The shop did not answer.
      - expect: fetching a colleague
      - wait: 15m
      - expect: Nobody is free
      - say: It's Ada@Example.com.
      - expect_state: {contact.email: ada@example.com}
      - expect_event: callback_requested
