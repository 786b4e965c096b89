connections:
  dcs: {url: "opc.tcp://127.0.0.1"}
sensors:
  q:
    inputs: [A]
    lab: Q
    every: 1min
    outputs:
      - {connection: dcs, node: "ns=2;s=PV"}
