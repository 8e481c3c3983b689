#!/usr/bin/env node
// Stands in for pulumi-resource-pulumi-nodejs: starts the dynamic provider of the program's own SDK.
const { createRequire } = require("node:module");
const announce = require("./announce");

// The server's first line is its port.
const { log } = console;
console.log = (port) => {
  console.log = log;
  announce(Number(port));
};

createRequire(`${process.cwd()}/`)("@pulumi/pulumi/cmd/dynamic-provider");
