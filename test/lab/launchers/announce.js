// Engine 3.125 first probes a plugin with a request whose path is empty. Recent Node.js releases drop the
// connection on that, which costs 10 s of retries a plugin. So the first connection is answered here.
const net = require("node:net");

const frames = (hex) => Buffer.from(hex.replaceAll(" ", ""), "hex");
// HTTP/2 frames: length, type, flags, stream, payload.
const SETTINGS = frames("000000 04 00 00000000");
const GOAWAY_AND_RESET = frames("000008 07 00 00000000 00000001 00000000  000004 03 00 00000001 00000002");
const PROBE_HEADERS = frames("01 04 00000001");

function refuseProbe(socket) {
  const chunks = [];
  socket.write(SETTINGS);
  socket.on("data", (chunk) => {
    chunks.push(chunk);
    if (socket.writable && Buffer.concat(chunks).includes(PROBE_HEADERS)) socket.end(GOAWAY_AND_RESET);
  });
}

/** Tells the engine of a port that leads to the plugin's server. */
module.exports = function announce(port) {
  let isProbed = false;
  const front = net.createServer({ noDelay: true }, (socket) => {
    socket.on("error", () => socket.destroy());
    if (!isProbed) {
      isProbed = true;
      return refuseProbe(socket);
    }
    const plugin = net.connect({ host: "127.0.0.1", port, noDelay: true }).on("error", () => socket.destroy());
    socket.pipe(plugin).pipe(socket);
  });
  front.listen(0, "127.0.0.1", () => process.stdout.write(`${front.address().port}\n`));
};
