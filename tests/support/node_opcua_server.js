// The program behind OpcUaServer(kind="node-opcua").
const fs = require("fs");
const readline = require("readline");

console.log = console.error; // standard output carries the answers alone
const settings = JSON.parse(fs.readFileSync("settings.json"));
const ua = require("node-opcua");

if (settings.clock_lag) {
  // Only the stamp that the client gets is set back, for node-opcua itself goes on judging by the true time.
  const encode = ua.ChannelSecurityToken.prototype.encode;
  ua.ChannelSecurityToken.prototype.encode = function (stream) {
    encode.call(new ua.ChannelSecurityToken({ ...this, createdAt: new Date(this.createdAt - settings.clock_lag) }), stream);
  };
}

const structures = {};
const delays = {};
const lateAnswers = {};
const nodes = {};
const kinds = {};
const written = [];
let server;

function variant(kind, value) {
  const element = kind.replace("[]", "");
  const arrayType = kind.endsWith("[]") ? ua.VariantArrayType.Array : ua.VariantArrayType.Scalar;
  if (structures[element]) {
    const construct = (members) => server.engine.addressSpace.constructExtensionObject(structures[element], lowerFirst(members));
    return new ua.Variant({ dataType: "ExtensionObject", arrayType, value: arrayType ? value.map(construct) : construct(value) });
  }
  if (arrayType && Array.isArray(value[0])) {
    const dimensions = [value.length, value[0].length];
    return new ua.Variant({ dataType: element, arrayType: ua.VariantArrayType.Matrix, dimensions, value: value.flat() });
  }
  if (arrayType) return new ua.Variant({ dataType: element, arrayType, value });
  return new ua.Variant({ dataType: ua.DataType[kind], value: kind === "DateTime" ? new Date(1000 * value) : value });
}

// node-opcua spells the members of a structure in its own way.
function lowerFirst(value) {
  if (Array.isArray(value)) return value.map(lowerFirst);
  if (value === null || typeof value !== "object") return value;
  return Object.fromEntries(Object.entries(value).map(([name, inner]) => [ua.lowerFirstLetter(name), lowerFirst(inner)]));
}

function dataType(kind) {
  const element = kind.replace(/\[\]|\?/g, "");
  return structures[element] ? structures[element].nodeId : ua.resolveNodeId(element);
}

const plant = {
  async define(kind, members, layout) {
    const space = server.engine.addressSpace;
    const namespace = space.getNamespace(settings.namespace);
    const partialDefinition = Object.entries(members).map(([name, member]) => ({
      name,
      dataType: dataType(member),
      valueRank: member.includes("[]") ? 1 : -1,
      isOptional: member.endsWith("?"),
    }));
    const subtypeOf = layout === "Union" ? "Union" : "Structure";
    structures[kind] = namespace.createDataType({ browseName: kind, isAbstract: false, subtypeOf, partialDefinition });
    namespace.addObject({ browseName: { name: "Default Binary", namespaceIndex: 0 }, encodingOf: structures[kind] });
    space.$$extraDataTypeManager = undefined;
    await ua.ensureDatatypeExtracted(space);
  },
  delay(name, seconds, status) {
    delays[name] = { seconds, status };
    lateAnswers[name] ??= new Set();
  },
  release(name) {
    delete delays[name];
    for (const answer of lateAnswers[name]) answer();
  },
  add_folder(name, variables) {
    const space = server.engine.addressSpace;
    const namespace = space.getNamespace(settings.namespace);
    const organizedBy = namespace.addFolder(space.rootFolder.objects, name);
    for (const browseName of variables) namespace.addVariable({ organizedBy, browseName, dataType: "Double" });
  },
  add_polled(name) {
    const space = server.engine.addressSpace;
    const value = { get: () => variant("Double", 1) };
    const names = { nodeId: `s=${name}`, browseName: name };
    nodes[name] = space.getNamespace(settings.namespace).addVariable({ ...names, dataType: "Double", minimumSamplingInterval: 10, value });
  },
  sampling_intervals: (name) =>
    Object.values(server.engine._sessions)
      .flatMap((session) => session.publishEngine.subscriptions)
      .flatMap((subscription) => [...subscription.getMonitoredItems().serverHandles].map((id) => subscription.getMonitoredItem(id)))
      .filter((item) => item.node === nodes[name])
      .map((item) => item.samplingInterval),
  add(name, kind, value, uri = settings.namespace) {
    const space = server.engine.addressSpace;
    const node = space.getNamespace(uri).addVariable({
      organizedBy: space.rootFolder.objects,
      nodeId: `s=${name}`,
      browseName: name,
      dataType: dataType(kind),
      valueRank: kind.endsWith("[]") ? (Array.isArray(value[0]) ? 2 : 1) : -1,
      minimumSamplingInterval: 0,
    });
    node.setValueFromSource(variant(kind, value));
    const write = node.writeValue.bind(node);
    const writeNow = (context, data, range, done) =>
      write(context, data, range, (error, status) => {
        if (status && status.isGood()) written.push([name, data.value.value]);
        done(error, status);
      });
    node.writeValue = (context, data, range, done) => {
      if (!delays[name]) return writeNow(context, data, range, done);
      const { seconds, status } = delays[name];
      const finish = () => (status === "Good" ? writeNow(context, data, range, done) : done(null, ua.StatusCodes[status]));
      const answer = () => lateAnswers[name].delete(answer) && finish();
      lateAnswers[name].add(answer);
      setTimeout(answer, 1000 * seconds);
    };
    nodes[name] = node;
    kinds[name] = kind;
  },
  set(name, value, stamp, status) {
    const moment = stamp === null ? new Date() : new Date(1000 * stamp);
    nodes[name].setValueFromSource(variant(kinds[name], value), ua.StatusCodes[status], moment);
    if (structures[kinds[name]]) nodes[name].touchValue(); // or node-opcua raises no event for it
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
    defaultSecureTokenLifetime: settings.token_lifetime,
    serverCapabilities: {
      operationLimits: limit ? { maxNodesPerRead: limit, maxNodesPerWrite: limit, maxMonitoredItemsPerCall: limit } : {},
      ...settings.capabilities,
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
    process.stdout.write(`${JSON.stringify((await plant[verb](...parts)) ?? null)}\n`);
  }
  process.exit();
}

main();
