// Leads Node to the relay for model hosts: `fetch` where it ignores HTTPS_PROXY, as before 22.21, and any https.Agent.
const { LOOPGUARD_MODEL_HOSTS: hosts, HTTPS_PROXY: proxy } = process.env;
const isModels = (host, port) => new RegExp(`^(${hosts})$`).test(`${host}:${port}`);

function tunnel(options, done) {
  const { hostname, port, username, password } = new URL(proxy);
  const headers = { "proxy-authorization": `Basic ${Buffer.from(`${username}:${password}`).toString("base64")}` };
  const request = { hostname, port, headers, method: "CONNECT", path: `${options.host}:${options.port}`, agent: false };
  require("http").request(request).on("error", done).on("connect", (_, socket) => {
    done(null, options.protocol === "http:" ? socket : require("tls").connect({ ...options, path: undefined, socket }));
  }).end();
}

if (hosts && proxy) {
  const { prototype } = require("https").Agent, { createConnection } = prototype, { fetch } = globalThis, { emit } = process;
  prototype.createConnection = function (options, done) {
    const isOurs = typeof done === "function" && !options.socket && isModels(options.host, options.port);
    return isOurs ? tunnel(options, done) : createConnection.apply(this, arguments);
  };
  process.emit = function (_, warning) {
    return warning?.code !== "UNDICI-EHPA" && emit.apply(this, arguments); // it is of loopguard's NODE_USE_ENV_PROXY
  };
  let dispatcher;
  if (fetch && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) globalThis.fetch = async (input, init) => {
    const { hostname: host, port, protocol } = new URL(input?.url ?? input);
    const portOf = (port, protocol) => port || (protocol === "http:" ? 80 : 443);
    if (!isModels(host, portOf(port, protocol))) return fetch(input, init);
    new Headers(); // loads undici, which makes its global dispatcher
    const Agent = globalThis[Symbol.for("undici.globalDispatcher.1")].constructor;
    const connect = ({ hostname: host, port, protocol, servername }, done) =>
      tunnel({ host, port: portOf(port, protocol), protocol, servername: servername || undefined }, done);
    return fetch(input, Agent.name === "Agent" ? { dispatcher: (dispatcher ??= new Agent({ connect })), ...init } : init);
  };
}
