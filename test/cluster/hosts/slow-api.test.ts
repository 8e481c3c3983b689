// HAProxy on h4 and keepalived on h1 to h3, set up by our own steps, in front of fake API servers.
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "chai";
import { haproxy, keepalived } from "../../../provider/components/endpoint";
import { LOOPBACK_PORT } from "../../../provider/config/values/addresses";
import type { Remote } from "../../../provider/runtime/remote";
import { converge, driftOf, type Steps } from "../../../provider/runtime/step";
import { formerHaproxyConfig } from "../../../provider/stored/former-files";
import { CONFIG_DIR } from "../../../provider/stored/paths";
import { h1, h2, h3, h4, type LabHost } from "../../lab/host";
import { NETWORK } from "../../lab/settings";
import { eventually } from "../../lab/wait";
import { FakeApi, type Readyz } from "../../support/fake-api";
import { closeConnections, remote } from "../../support/remote";
import { scenario } from "../../support/scenario";

const VIRTUAL_IP = `${NETWORK}.100`;
const FRONT = `https://127.0.0.1:${LOOPBACK_PORT}`;
const HAPROXY_FILE = `${CONFIG_DIR}/haproxy.cfg`;
const CHECK_FILE = `${CONFIG_DIR}/check-api.sh`;
const FORMER_CHECK = `#!/bin/sh
curl -q -sS --noproxy '*' -k -m 2 -o /dev/null -w '%{http_code}' 'https://127.0.0.1:6443/readyz' 2>/dev/null | grep -Eq '200|401'
`;

const apis = [h1, h2, h3].map((host) => new FakeApi(host));
const namesOf = (some: FakeApi[]): string[] => some.map(({ host }) => host.name);
const addressesOf = (some: FakeApi[]): string[] => some.map(({ host }) => host.address);
const others = (api: FakeApi): FakeApi[] => apis.filter((other) => other !== api);
const remoteOf = ({ address }: LabHost): Remote => remote({}, [], "30s", { address });

const UNREADY: Record<string, Readyz> = {
  "takes 2.5 s": { status: 200, delayMs: 2500 },
  "takes 30 s": { status: 200, delayMs: 30_000 },
  "answers 500": { status: 500 },
};
const DEATHS: Record<string, (api: FakeApi) => Promise<void>> = {
  stopped: (api) => api.stop(),
  frozen: (api) => api.freeze(),
  "cut off": (api) => api.host.disconnect(),
};

function setReadyz(some: FakeApi[], readyz: Readyz): void {
  for (const api of some) api.readyz = readyz;
}

/** Waits for enough checks of each server that HAProxy and keepalived have both judged it. */
async function checked(some: FakeApi[], count = 16): Promise<void> {
  const before = some.map(({ checks }) => checks);
  await eventually("more health checks", () => some.every(({ checks }, index) => checks >= before[index]! + count));
}

const haproxySteps = (some: FakeApi[]): Steps => [
  haproxy(
    remoteOf(h4),
    undefined,
    addressesOf(some).map((nodeIp) => ({ nodeIp })),
  ),
];
const pointAt = (some: FakeApi[]): Promise<void> => converge(remoteOf(h4), haproxySteps(some));

/** Who answers six new connections. A failure counts as "nobody". */
async function answerers(): Promise<string[]> {
  const printed = await h4.run(`for _ in {1..6}; do curl -fsk -m 5 ${FRONT}/name || printf nobody; echo; done`);
  return [...new Set(printed.split("\n"))].sort();
}

async function servedBy(some: FakeApi[]): Promise<void> {
  const names = namesOf(some).join();
  await eventually(`${names} alone to serve`, async () => (await answerers()).join() === names);
}

/** The servers with which the last `openSessions` still has a session. */
async function sessions(): Promise<string[]> {
  const printed = await h4.run(
    "cd /root/sessions; for unit in *; do if systemctl -q is-active $unit; then cat $unit; echo; fi; done",
  );
  return [...new Set(printed.split("\n").filter(Boolean))].sort();
}

let opened = 0;
async function openSessions(some: FakeApi[]): Promise<void> {
  await h4.run("rm -rf /root/sessions; mkdir /root/sessions");
  await eventually("a session with each server", async () => {
    const unit = `session-${opened++}`;
    await h4.run(`systemd-run -q --collect -u ${unit} curl -skN -o /root/sessions/${unit} ${FRONT}/watch`);
    await sleep(250);
    return (await sessions()).join() === namesOf(some).join();
  });
}

async function sessionsOnlyWith(some: FakeApi[]): Promise<void> {
  const names = namesOf(some).join();
  await eventually(`sessions with ${names} alone`, async () => (await sessions()).join() === names, 30);
}

const keepalivedSteps = (host: LabHost): Steps => [
  keepalived(remoteOf(host), { virtualIp: VIRTUAL_IP }, host.address, () => addressesOf(apis)),
];

async function holders(): Promise<FakeApi[]> {
  const holds = await Promise.all(apis.map(({ host }) => host.succeeds(`ip addr | grep -qF ${VIRTUAL_IP}/`)));
  return apis.filter((_, index) => holds[index]);
}

const holderAmong = (some: FakeApi[]): Promise<FakeApi> =>
  eventually(`one of ${namesOf(some).join()} to hold the virtual IP`, async () => {
    const found = (await holders()).filter((api) => some.includes(api));
    return found.length === 1 && found[0];
  });

/** Ends every fault, opens a session with each server, and returns the holder of the virtual IP. */
async function healthy(): Promise<FakeApi> {
  setReadyz(apis, { status: 200 });
  for (const api of apis) await api.recover();
  await checked(apis);
  await servedBy(apis);
  await openSessions(apis);
  return holderAmong(apis);
}

scenario("API servers that are slow, not ready or dead", { hosts: 4 }, () => {
  afterEach(closeConnections);
  before(async () => {
    const install = `apt-get -q update
      DEBIAN_FRONTEND=noninteractive apt-get -qy install --no-install-recommends curl haproxy keepalived
      systemctl -q disable --now haproxy keepalived`;
    await Promise.all([h1, h2, h3, h4].map((host) => host.run(install)));
    for (const api of apis) await api.create();
    for (const { host } of apis) await converge(remoteOf(host), keepalivedSteps(host));
    await pointAt(apis);
  });

  for (const [fault, readyz] of Object.entries(UNREADY)) {
    it(`keeps sessions, service and the virtual IP when every /readyz ${fault}`, async () => {
      const holder = await healthy();
      setReadyz(apis, readyz);
      await checked(apis);
      expect(await sessions()).to.deep.equal(namesOf(apis));
      expect(await answerers()).to.deep.equal(namesOf(apis));
      expect(namesOf(await holders())).to.deep.equal(namesOf([holder]));
    });

    it(`moves them all to the first server that is then ready, from those whose /readyz ${fault}`, async () => {
      const ready = others(await holderAmong(apis)).slice(0, 1);
      setReadyz(ready, { status: 401 });
      await sessionsOnlyWith(ready);
      await servedBy(ready);
      await holderAmong(ready);
    });
  }

  for (const [death, cause] of Object.entries(DEATHS)) {
    for (const status of [200, 500]) {
      it(`leaves a server that is ${death}, while the others answer ${status}`, async () => {
        const holder = await healthy();
        setReadyz(apis, { status });
        await checked(apis);
        await cause(holder);
        await sessionsOnlyWith(others(holder));
        await servedBy(others(holder));
        await holderAmong(others(holder));
      });
    }
  }

  it("keeps old and new sessions across a reload to one server, whose /readyz is slow", async () => {
    await healthy();
    const only = apis.slice(0, 1);
    setReadyz(apis, UNREADY["takes 30 s"]!);
    await pointAt(only);
    await servedBy(only);
    expect(await sessions()).to.deep.equal(namesOf(apis));
    await openSessions(only);
    await checked(only);
    expect(await sessions()).to.deep.equal(namesOf(only));
    expect(await answerers()).to.deep.equal(namesOf(only));
    await pointAt(apis);
  });

  it("takes the first release's files for no drift, and replaces them without a cut", async () => {
    const holder = await healthy();
    const steps = (): Steps => [...haproxySteps(apis), ...keepalivedSteps(holder.host)];
    const files = (): Promise<string[]> =>
      Promise.all([h4.run(`cat ${HAPROXY_FILE}`), holder.host.run(`cat ${CHECK_FILE} ${CONFIG_DIR}/keepalived.conf`)]);
    const current = await files();
    await h4.write(HAPROXY_FILE, formerHaproxyConfig(addressesOf(apis.slice(1))));
    expect(await driftOf(steps())).to.deep.equal([`${HAPROXY_FILE} is missing or differs`]);

    await h4.write(HAPROXY_FILE, formerHaproxyConfig(addressesOf(apis)));
    await holder.host.write(CHECK_FILE, FORMER_CHECK, "755");
    await holder.host.run(`sed -i 's/timeout 5/timeout 3/' ${CONFIG_DIR}/keepalived.conf`);
    expect(await driftOf(steps())).to.deep.equal([]);

    await pointAt(apis);
    await converge(remoteOf(holder.host), keepalivedSteps(holder.host));
    expect(await files()).to.deep.equal(current);
    await checked(apis);
    expect(await sessions()).to.deep.equal(namesOf(apis));
    expect(namesOf(await holders())).to.deep.equal(namesOf([holder]));
  });
});
