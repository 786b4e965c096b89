# yaml-language-server: $schema=schema.json
# One batch reactor and one continuous column. docs/config.md has every key.
timezone: Europe/Berlin                 # for stamps without an offset
metrics: {listen: "127.0.0.1:9477"}     # /metrics, /healthy and /ready

connections:
  dcs:
    url: opc.tcp://dcs.example:4840     # signed and encrypted; "estimand check" shows how to trust the server
  broker:
    url: mqtts://broker.example
    username: estimand
    password_file: broker.secret        # beside this file, or a systemd credential of that name
  lims:                                 # or a folder of exports: {folder: /srv/lab-exports}
    url: postgresql://lims.example/lims # needs pip install 'estimand[postgresql]'
    username: reader
    password_file: lims.secret

tags:                                   # "fit" and "replay" find a file's columns by these names
  FEED: {connection: dcs, node: "nsu=urn:plant;s=FIC101.PV", range: [0, 0.2]}
  COOLANT: {connection: dcs, node: "nsu=urn:plant;s=FIC102.PV"}
  BATCH: {connection: dcs, node: "nsu=urn:plant;s=R1.BatchId"}
  CO2: {connection: broker, topic: r1/offgas, field: co2, stale_after: 2min}
  TITRE: {connection: broker, topic: lab/r1/titre}

  REFLUX: {connection: dcs, node: "nsu=urn:plant;s=FIC201.PV"}
  TRAY_6: {connection: dcs, node: "nsu=urn:plant;s=TI206.PV"}
  PRESSURE: {connection: dcs, node: "nsu=urn:plant;s=PIC201.PV"}
  BUTANE:
    connection: lims
    query: SELECT drawn_at AS sampled, result AS value FROM results WHERE test = 'C4' AND status = 'approved'
    lab_delay: 90min

sensors:
  titre:                                # inputs, lab and every are all that a sensor needs
    inputs: [FEED, COOLANT, CO2]
    lab: TITRE
    every: 1min
    batch: {id: BATCH}
    outputs:
      - {connection: broker, topic: estimates/r1/titre}
      - connection: dcs
        node: "nsu=urn:plant;s=AI900.PV"
        status_node: "nsu=urn:plant;s=AI900.Q"       # 192 good, 64 uncertain, 0 bad
        heartbeat_node: "nsu=urn:plant;s=AI900.HB"   # stops counting if the daemon dies

  butane:                               # the rest is what an engineer happens to know
    inputs: [REFLUX, TRAY_6, PRESSURE]
    lab: BUTANE
    every: 1min
    dynamics:
      REFLUX: {dead_time: 20min, filter: 45min}
    scale: log
    limits: [0, 100]
    leave_out:
      - ["2025-03-01 00:00", "2025-03-09 06:00"]     # a turnaround
    outputs:
      - {connection: broker, topic: estimates/c2/butane}
