// Leads Node, which mostly ignores HTTPS_PROXY, to the relay for model hosts. It acts on the socket, below every HTTP
// client and below mocks such as nock, so they all still see the real host.
const net = require("net");
const { LOOPGUARD_MODEL_HOSTS: hosts, HTTPS_PROXY: proxy, LOOPGUARD_NODE_SHIM: shim, PATH: path } = process.env;
if (shim && path && !path.includes(shim)) process.env.PATH = `${shim}:${path}`; // the shim takes itself off
const { connect } = net.Socket.prototype;

function tunnel(program, host) {
  const { hostname, port, username, password } = new URL(proxy);
  const relay = connect.call(new net.Socket({ noDelay: true }), Number(port), hostname);
  const login = Buffer.from(`${username}:${password}`).toString("base64");
  relay.write(`CONNECT ${host} HTTP/1.1\r\nHost: ${host}\r\nProxy-Authorization: Basic ${login}\r\n\r\n`);
  relay.once("data", (head) => (/^\S+ 200/.test(head) ? program.pipe(relay).pipe(program) : program.destroy()));
  for (const socket of [program, relay]) socket.unref().on("error", () => [program.destroy(), relay.destroy()]);
}

// A TLS socket cannot send CONNECT first, so it connects to a listener of this process, which does.
net.Socket.prototype.connect = function (...args) {
  const [options, onConnect] = Array.isArray(args[0]) ? args[0] : args;
  const host = `${options?.host}:${options?.port}`;
  if (!hosts || !proxy || !new RegExp(`^(${hosts})$`).test(host)) return connect.apply(this, args);
  const bridge = net.createServer({ noDelay: true }, (program) => [bridge.close(), tunnel(program, host)]);
  bridge.listen({ host: "127.0.0.1", port: 0, exclusive: true }, () => {
    if (this.destroyed) bridge.close();
    else connect.call(this, { ...options, host: "127.0.0.1", port: bridge.unref().address().port }, onConnect);
  });
  this.connecting = true;
  return this;
};
