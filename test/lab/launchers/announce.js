// The engine may probe a plugin with a request whose path is empty. Recent Node.js releases drop the connection on that,
// which costs 10 s of retries a plugin. So such a request is answered here.
const net = require("node:net");

const bytes = (hex) => Buffer.from(hex.replaceAll(" ", ""), "hex");
// HTTP/2 frames: length, type, flags, stream, payload.
const GOAWAY_AND_RESET = bytes("000008 07 00 00000000 00000001 00000000  000004 03 00 00000001 00000002");
/** The headers of stream 1, in HPACK: POST, http, and a path of no length. */
const PROBE = bytes("01 04 00000001 83 86 45 00");

function relay(engine, port) {
  const plugin = net.connect({ host: "127.0.0.1", port, noDelay: true }).on("error", () => engine.destroy());
  plugin.pipe(engine);
  engine.on("error", () => engine.destroy()).on("close", () => plugin.destroy());
  engine.on("data", (chunk) => {
    if (!chunk.includes(PROBE)) return plugin.write(chunk);
    plugin.unpipe(engine);
    engine.end(GOAWAY_AND_RESET);
  });
}

/** Tells the engine of a port that leads to the plugin's server. */
module.exports = function announce(port) {
  const front = net.createServer({ noDelay: true }, (engine) => relay(engine, port));
  front.listen(0, "127.0.0.1", () => process.stdout.write(`${front.address().port}\n`));
};
