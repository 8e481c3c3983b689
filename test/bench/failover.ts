// `npm run bench:failover -- [rounds]`: how long a worker cannot read from the API when a control plane is killed.
import { h1, h2, h3, h4, h5 } from "../lab/host";
import { bootHosts, startLab, stopLab } from "../lab/lab";
import { NETWORK } from "../lab/settings";
import { eventually } from "../lab/wait";
import { program } from "../support/program";
import { ETCDCTL, reachesApi } from "../support/scenario";
import { Stack } from "../support/stack";
import { API_OF_NODE, startCalling } from "../support/traffic";

const ROUNDS = Number(process.argv[2] ?? 3);
const VIRTUAL_IP = `${NETWORK}.100`;

/** The worst one to lose: the holder of the virtual IP if there is one, and else etcd's leader. */
async function victim(hasVirtualIp: boolean) {
  const isIt = hasVirtualIp
    ? `ip addr | grep -qF ${VIRTUAL_IP}/`
    : `${ETCDCTL} endpoint status | cut -d, -f5 | grep -q true`;
  for (const host of [h1, h2, h3]) if (await host.succeeds(isIt)) return host;
  return undefined;
}

async function measure(endpoint?: object): Promise<number[]> {
  await startLab();
  await bootHosts(5);
  const stack = await Stack.create();
  await stack
    .write(program({ cluster: { endpoint }, controlPlanes: { a: h1, b: h2, c: h3 }, workers: { w1: h4, w2: h5 } }))
    .up();
  const gaps = [];
  for (let round = 0; round < ROUNDS; round++) {
    const host = await eventually("a leader", () => victim(!!endpoint));
    const stop = await startCalling(h4, "api", API_OF_NODE);
    await host.kill();
    for (let answers = 0; answers < 20; answers++) await reachesApi(h4);
    gaps.push((await stop()).gapSeconds);
    await host.boot();
    await eventually("it to be back", () => host.succeeds("curl -fsk https://127.0.0.1:6443/readyz"));
  }
  stack.remove();
  return gaps;
}

async function main(): Promise<void> {
  for (const [name, endpoint] of Object.entries({
    "HAProxy on the loopback": undefined,
    "virtual IP": { virtualIp: VIRTUAL_IP },
  })) {
    console.log(`${name}: ${(await measure(endpoint)).map((gap) => `${gap.toFixed(1)} s`).join(", ")}`);
  }
}

void main().finally(stopLab);
