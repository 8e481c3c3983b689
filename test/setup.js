// Lets `npm test` and `npm run demo` start from a fresh clone. It may use nothing that npm installs.
const { spawnSync } = require("node:child_process");
const { statSync } = require("node:fs");

const changedAt = (file) => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
const isInstalled = changedAt("node_modules/.package-lock.json") >= changedAt("package-lock.json");
// An install builds too.
const args = isInstalled ? ["run", "--silent", "build"] : ["ci", "--include=dev", "--no-audit", "--no-fund"];
process.exitCode = spawnSync("npm", args, { stdio: "inherit" }).status ?? 1;
