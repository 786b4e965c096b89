// The program behind OpcUaServer(kind="node-opcua").
const fs = require("fs");
const readline = require("readline");

console.log = console.error; // standard output carries the answers alone
const ua = require("node-opcua");

const settings = JSON.parse(fs.readFileSync("settings.json"));
const nodes = {};
const kinds = {};
const written = [];
let server;

function variant(kind, value) {
  return new ua.Variant({ dataType: ua.DataType[kind], value: kind === "DateTime" ? new Date(1000 * value) : value });
}

const plant = {
  add(name, kind, value, uri = settings.namespace) {
    const space = server.engine.addressSpace;
    const node = space.getNamespace(uri).addVariable({
      organizedBy: space.rootFolder.objects,
      nodeId: `s=${name}`,
      browseName: name,
      dataType: kind,
      minimumSamplingInterval: 0,
    });
    node.setValueFromSource(variant(kind, value));
    const write = node.writeValue.bind(node);
    node.writeValue = (context, data, range, done) =>
      write(context, data, range, (error, status) => {
        if (status && status.isGood()) written.push([name, data.value.value]);
        done(error, status);
      });
    nodes[name] = node;
    kinds[name] = kind;
  },
  set(name, value, stamp, status) {
    const moment = stamp === null ? new Date() : new Date(1000 * stamp);
    nodes[name].setValueFromSource(variant(kinds[name], value), ua.StatusCodes[status], moment);
  },
  keep_history(name) {
    // A historian of its own, or the node's present value and each `set` would be stored too.
    const historian = new ua.VariableHistorian(nodes[name], { maxOnlineValues: 1e7 });
    const push = historian.push.bind(historian);
    nodes[name].store = push;
    historian.push = async () => {};
    server.engine.addressSpace.installHistoricalDataNode(nodes[name], { historian });
  },
  generate_history(name, period, offset) {
    const extractDataValues = (details, _count, _reversed, backwards, done) => {
      const [start, end] = [details.startTime / 1000, details.endTime / 1000];
      const values = [];
      for (let second = Math.ceil(backwards ? end - 1 - offset : start - offset); second + offset <= end; second++) {
        const value = Math.round(1e3 * (50 + 10 * Math.sin(second / period) + Math.sin((second % 997) ** 2))) / 1e3;
        const sourceTimestamp = new Date(Math.round(1000 * (second + offset)));
        values.push(new ua.DataValue({ value: variant("Double", value), sourceTimestamp }));
      }
      done(null, backwards ? values.reverse() : values);
    };
    server.engine.addressSpace.installHistoricalDataNode(nodes[name], { historian: { push() {}, extractDataValues } });
  },
  store(name, samples) {
    for (const [stamp, value, status] of samples) {
      const sourceTimestamp = new Date(Math.round(1000 * stamp));
      const statusCode = ua.StatusCodes[status];
      nodes[name].store(new ua.DataValue({ value: variant(kinds[name], value), statusCode, sourceTimestamp }));
    }
  },
  get: (name) => nodes[name].readValue().value.value,
  remove: (name) => server.engine.addressSpace.deleteNode(nodes[name]),
  protect(name, readOnly) {
    const level = ua.makeAccessLevelFlag(readOnly ? "CurrentRead" : "CurrentRead | CurrentWrite");
    nodes[name].accessLevel = nodes[name].userAccessLevel = level;
  },
  writes: () => written,
};

async function main() {
  const { certificate, users, limit } = settings;
  const clients = new ua.OPCUACertificateManager({ rootFolder: "pki" });
  await clients.initialize();
  for (const name of fs.readdirSync("trusted")) await clients.trustCertificate(fs.readFileSync(`trusted/${name}`));
  server = new ua.OPCUAServer({
    port: settings.port,
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    serverInfo: { applicationUri: "urn:test" },
    serverCertificateManager: clients,
    userCertificateManager: clients,
    securityModes: [certificate ? ua.MessageSecurityMode.SignAndEncrypt : ua.MessageSecurityMode.None],
    securityPolicies: certificate ? [ua.SecurityPolicy.Aes256_Sha256_RsaPss] : [ua.SecurityPolicy.None],
    ...(certificate && { certificateFile: certificate[0], privateKeyFile: certificate[1] }),
    ...(users && { allowAnonymous: false, userManager: { isValidUser: (name, password) => users[name] === password } }),
    serverCapabilities: {
      operationLimits: limit ? { maxNodesPerRead: limit, maxNodesPerWrite: limit, maxMonitoredItemsPerCall: limit } : {},
    },
  });
  await server.initialize();
  for (const uri of settings.namespaces) {
    server.engine.addressSpace.registerNamespace(uri);
    for (const [name, first] of Object.entries(settings.nodes)) {
      plant.add(name, ...(uri === settings.namespace ? first : ["Double", -1]), uri);
    }
  }
  await server.start();
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [verb, ...parts] = JSON.parse(line);
    process.stdout.write(`${JSON.stringify(plant[verb](...parts) ?? null)}\n`);
  }
  process.exit();
}

main();
