#!/usr/bin/env node
// Stands in for pulumi-language-nodejs: runs programs, and installs nothing.
const { spawn } = require("node:child_process");
const { createRequire } = require("node:module");
const announce = require("./announce");

const fromProgram = createRequire(`${process.cwd()}/`);
const runner = fromProgram.resolve("@pulumi/pulumi/cmd/run");
const grpc = createRequire(runner)("@grpc/grpc-js");
const { RunResponse, GetRequiredPluginsResponse } = fromProgram("@pulumi/pulumi/proto/language_pb");
const { LanguageRuntimeService } = fromProgram("@pulumi/pulumi/proto/language_grpc_pb");
const { PluginInfo } = fromProgram("@pulumi/pulumi/proto/plugin_pb");

const EXITED_AFTER_LOGGING_ITS_ERROR = 32;

function commandLine(request, options) {
  const info = request.getInfo();
  const flags = Object.entries({
    monitor: request.getMonitorAddress(),
    engine: process.argv.at(-1),
    organization: request.getOrganization(),
    project: request.getProject(),
    stack: request.getStack(),
    "root-directory": info.getRootDirectory(),
    pwd: info.getProgramDirectory(),
    parallel: String(request.getParallel()),
  }).flatMap(([name, value]) => (value ? [`--${name}`, value] : []));
  if (request.getDryrun()) flags.push("--dry-run");
  return [...(options.nodeargs?.match(/\S+/g) ?? []), runner, ...flags, info.getEntryPoint(), ...request.getArgsList()];
}

function run({ request }, reply) {
  const options = request.getInfo().getOptions()?.toJavaScript() ?? {};
  const env = {
    ...process.env,
    PULUMI_CONFIG: JSON.stringify(Object.fromEntries(request.getConfigMap().toArray())),
    PULUMI_CONFIG_SECRET_KEYS: JSON.stringify(request.getConfigsecretkeysList()),
    ...(options.typescript !== false && { PULUMI_NODEJS_TYPESCRIPT: "true" }),
    ...(options.tsconfig && { PULUMI_NODEJS_TSCONFIG_PATH: options.tsconfig }),
  };
  spawn(process.execPath, commandLine(request, options), { env, stdio: "inherit" }).on("close", (code, signal) => {
    const response = new RunResponse();
    if (code === EXITED_AFTER_LOGGING_ITS_ERROR) response.setBail(true);
    else if (code !== 0) response.setError(`Program exited with ${signal ?? `code ${code}`}`);
    reply(null, response);
  });
}

const server = new grpc.Server();
server.addService(LanguageRuntimeService, {
  run,
  getPluginInfo: (_, reply) => reply(null, new PluginInfo()),
  getRequiredPlugins: (_, reply) => reply(null, new GetRequiredPluginsResponse()),
});
server.bindAsync("127.0.0.1:0", grpc.ServerCredentials.createInsecure(), (error, port) => {
  if (error) throw error;
  announce(port);
});
