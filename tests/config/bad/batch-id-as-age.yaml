sensors:
  q:
    inputs: [A, B]
    lab: Q
    every: 1min
    batch: {id: LOT, age: LOT}
