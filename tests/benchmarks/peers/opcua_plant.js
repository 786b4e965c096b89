// An OPC UA server whose inputs all change once a second. It answers each line on its standard input with two counts.
const fs = require("fs");
const readline = require("readline");

console.log = console.error; // standard output carries the answers alone
const ua = require("../../support/node_modules/node-opcua");

const [port, sensors] = process.argv.slice(2).map(Number);
const units = JSON.parse(fs.readFileSync("units.json"));
const BURSTS = 10;
const CLIENTS = ["s", "p"]; // how the daemon's and the peer's outputs begin
const written = [0, 0];

async function main() {
  const certificates = new ua.OPCUACertificateManager({ rootFolder: "pki" });
  const server = new ua.OPCUAServer({
    port,
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    serverCertificateManager: certificates,
    userCertificateManager: certificates,
    securityModes: [ua.MessageSecurityMode.None],
    securityPolicies: [ua.SecurityPolicy.None],
  });
  await server.initialize();
  const space = server.engine.addressSpace.registerNamespace("urn:bench:plant");

  function add(name, dataType, value, onWrite) {
    const node = space.addVariable({ nodeId: `s=${name}`, browseName: name, dataType, minimumSamplingInterval: 0 });
    node.setValueFromSource({ dataType, value });
    if (onWrite) {
      const write = node.writeValue.bind(node);
      node.writeValue = (context, data, range, done) =>
        write(context, data, range, (error, status) => {
          if (status && status.isGood()) onWrite(data.value.value);
          done(error, status);
        });
    }
    return node;
  }

  const row = (number, second) => units[number % units.length][(number + second) % units[0].length];
  const inputs = Array.from({ length: sensors }, (_, number) => {
    add(`s${number}_lab`, "Double", 10);
    CLIENTS.forEach((prefix, client) => {
      let fresh = false;
      add(`${prefix}${number}_value`, "Double", 0, () => (fresh = true));
      add(`${prefix}${number}_status`, "Int32", 0, (quality) => {
        if (fresh && quality) written[client]++;
        fresh = false;
      });
    });
    return row(number, 0).map((value, column) => add(`s${number}_x${column}`, "Double", value));
  });
  await server.start();

  const start = Date.now();
  (function change(turn) {
    const second = 1 + Math.floor(turn / BURSTS);
    for (let number = turn % BURSTS; number < sensors; number += BURSTS) {
      row(number, second).forEach((value, at) => inputs[number][at].setValueFromSource({ dataType: "Double", value }));
    }
    setTimeout(change, start + ((turn + 1) * 1000) / BURSTS - Date.now(), turn + 1);
  })(0);

  for await (const _ of readline.createInterface({ input: process.stdin })) process.stdout.write(`${written.join(" ")}\n`);
  process.exit();
}

main();
