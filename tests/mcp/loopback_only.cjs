// Preloaded into the conformance suite. Its mock servers would listen on every interface, and one scenario
// fetches the client's metadata URL, which names a made-up host.
const dns = require("node:dns");
const net = require("node:net");

const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  // The suite reads the port right after this call, and with a host, Node binds only after a lookup.
  const lookup = dns.lookup;
  dns.lookup = (address, _options, done) => done(null, [{ address, family: 4 }]);
  try {
    return listen.call(this, port, "127.0.0.1", ...rest.filter((each) => typeof each === "function"));
  } finally {
    dns.lookup = lookup;
  }
};

const fetch = globalThis.fetch;
globalThis.fetch = async (target, options) => {
  const { hostname } = new URL(target.url ?? target);
  if (!["127.0.0.1", "localhost"].includes(hostname)) throw new TypeError(`${hostname} is not loopback`);
  return fetch(target, options);
};
