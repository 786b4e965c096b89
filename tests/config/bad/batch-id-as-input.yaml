sensors:
  q: {inputs: [A], lab: Q, every: 1min, batch: {id: LOT}}
  r: {inputs: [A, LOT], lab: R, every: 1min}
