start: score
nodes:
  - id: score
    label: Score
    type: input
    config:
      prompt: "From 0 to 10, how likely are you to recommend us?"
      kind: number
      min: 0
      max: 10
      integer: true
      variable: score
  - {id: check, label: "Satisfied?", type: branch, config: {cases: [{when: "flow.score >= 9", handle: Satisfied}]}}
  - {id: praise, label: Praise, type: input, config: {prompt: "Great! What do you like most?", variable: comment}}
  - {id: improve, label: Criticism, type: input, config: {prompt: "What should we do better?", variable: comment}}
  - {id: thanks, label: Thanks, type: end, config: {text: "Thank you for your time."}}
edges:
  - {source: score, target: check}
  - {source: score, sourceHandle: invalid, target: thanks}
  - {source: check, sourceHandle: Satisfied, target: praise}
  - {source: check, target: improve}
  - {source: praise, target: thanks}
  - {source: improve, target: thanks}
