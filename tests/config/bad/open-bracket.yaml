sensors:
  s:
    inputs: [A, B
    lab: Q
    every: 1min
