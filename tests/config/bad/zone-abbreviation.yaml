timezone: CEST
sensors:
  q:
    inputs: [A, B]
    lab: Q
    every: 1min
