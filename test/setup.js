// Lets `npm test` and `npm run demo` start from a fresh clone. It may use nothing that npm installs.
const { spawnSync } = require("node:child_process");
const { statSync } = require("node:fs");

const changedAt = (file) => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
const isInstalled = changedAt("node_modules/.package-lock.json") >= changedAt("package-lock.json");
const npm = (...args) => spawnSync("npm", args, { stdio: "inherit" }).status ?? 1;

// An install builds too.
if (!isInstalled) process.exitCode = npm("ci", "--include=dev", "--no-audit", "--no-fund");
else if (!process.argv.includes("--no-build")) process.exitCode = npm("run", "--silent", "build");
