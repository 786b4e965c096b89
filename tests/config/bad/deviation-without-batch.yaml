connections:
  dcs: {url: "opc.tcp://127.0.0.1"}
tags:
  A: {connection: dcs, node: "ns=2;s=A"}
  Q: {connection: dcs, node: "ns=2;s=Q"}
sensors:
  q:
    inputs: [A]
    lab: Q
    every: 1min
    outputs:
      - {connection: dcs, node: "ns=2;s=PV", status_node: none}
      - {connection: dcs, node: "ns=2;s=ALARM", field: deviation}
