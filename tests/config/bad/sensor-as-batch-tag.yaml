sensors:
  LOT: {inputs: [A], lab: Q, every: 1min, batch: {id: LOT}}
