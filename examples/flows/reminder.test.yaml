tests:
  - name: A reminder comes on its day, and again an hour later
    now: 2030-01-07 15:00:00
    steps:
      - say: /remind
      - say: Water the plants
      - say: tomorrow
      - expect: on 08 January
      - wait: 17h 59m
      - expect_nothing: true
      - wait: 1m
      - expect: "Reminder: Water the plants"
      - press: In an hour
      - wait: 1h
      - expect: Water the plants
      - say: done!
      - expect_state: {contact.tasks_done: 1}
      - expect_status: completed

  - name: A date that could be two is asked again
    steps:
      - say: remind me
      - say: Renew the passport
      - say: 03/04/2030
      - expect: 4 March 2030 or 3 April 2030
      - say: 3rd of april
      - expect_state: {day: 2030-04-03}

  - name: It speaks German
    contact: {language: de-AT}
    steps:
      - say: Erinnere mich
      - say: Blumen gießen
      - say: 14. März
      - expect: am 14.03.
