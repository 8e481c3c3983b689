import { expect } from "chai";
import fc from "fast-check";
import { effectiveFlags, etcdOverrides, ignoredFlagWarnings } from "../../provider/config/flag-rules";
import { flagName, type FlagSources, mergeFlags, setFlags, withoutNamesOf } from "../../provider/config/values/flags";
import { cascadeProbes } from "../../provider/config/probes";
import { toWire } from "../../sdk/wire";
import { awkwardText, holds } from "../support/seed";
import { clusterSettings } from "../support/settings";

const NONE = { managed: [], defaults: [], foreign: [], user: [] };
const cluster = (args: object) => clusterSettings("c", toWire({ version: "1.34.3", ...args }));

describe("merging flags", () => {
  const cases: [string, Partial<FlagSources>, string[]][] = [
    ["a managed flag wins", { managed: ["--port=1"], user: ["--port=2"], foreign: ["--port=3"] }, ["--port=1"]],
    ["a default gives way", { defaults: ["--a=1", "--b=1"], user: ["--a=2"] }, ["--b=1", "--a=2"]],
    [
      "the user's come last, in order, with repeats",
      { managed: ["--z=1"], user: ["--i=z", "--a=1", "--i=b"] },
      ["--z=1", "--i=z", "--a=1", "--i=b"],
    ],
    [
      "foreign ones are sorted in, and their repeats keep their order",
      { managed: ["--a=1"], defaults: ["--c=1"], foreign: ["--b=2", "--b=1"] },
      ["--a=1", "--b=2", "--b=1", "--c=1"],
    ],
    ["null removes a foreign one", { foreign: ["--a=1"], user: ["!a"] }, []],
    [
      "null leaves a default",
      { defaults: ["--authorization-mode=RBAC"], user: ["!authorization-mode"] },
      ["--authorization-mode=RBAC"],
    ],
    [
      "authorization-config displaces the mode",
      { defaults: ["--authorization-mode=RBAC"], user: ["--authorization-config=f"] },
      ["--authorization-config=f"],
    ],
  ];
  for (const [name, sources, merged] of cases)
    it(name, () => void expect(mergeFlags({ ...NONE, ...sources })).to.deep.equal(merged));

  const name = fc.constantFrom("a", "a-b", "b", "c", "d", "e");
  const flags = fc.array(fc.tuple(name, fc.nat(3)).map(([key, value]) => `--${key}=${value}`));
  const sources = fc.record({
    managed: flags,
    defaults: flags,
    foreign: flags,
    user: fc
      .tuple(flags, fc.array(name, { maxLength: 1 }))
      .map(([set, nulls]) => [...set, ...nulls.map((key) => `!${key}`)]),
  });

  it("is idempotent: its own result, found on the live program, adds nothing", () => {
    holds(
      fc.property(
        sources,
        (given) => void expect(mergeFlags({ ...given, foreign: mergeFlags(given) })).to.deep.equal(mergeFlags(given)),
      ),
    );
  });

  it("always holds the managed flags", () => {
    holds(
      fc.property(sources, (given) => {
        const names = given.managed.map(flagName);
        expect(mergeFlags(given).filter((flag) => names.includes(flagName(flag)))).to.have.members(given.managed);
      }),
    );
  });

  it("always ends with the user's flags as written", () => {
    holds(
      fc.property(sources, (given) => {
        const [merged, users] = [mergeFlags(given), setFlags(withoutNamesOf(given.user, given.managed))];
        expect(merged.slice(merged.length - users.length)).to.deep.equal(users);
      }),
    );
  });

  it("reads a map and a list alike", () => {
    holds(
      fc.property(
        fc.uniqueArray(fc.tuple(name, fc.array(awkwardText, { minLength: 1 })), { selector: ([key]) => key }),
        (entries) => {
          const list = entries.flatMap(([key, values]) => values.map((value) => `--${key}=${value}`));
          for (const extraArgs of [list, Object.fromEntries(entries)])
            expect(cluster({ scheduler: { extraArgs } }).scheduler.extraArgs).to.deep.equal(list);
        },
      ),
    );
  });
});

describe("the API server's flags", () => {
  const cases = [
    [["--enable-admission-plugins=A"], ["--enable-admission-plugins=NodeRestriction,A"]],
    [["--enable-admission-plugins=A,NodeRestriction"], ["--enable-admission-plugins=A,NodeRestriction"]],
    [
      ["--disable-admission-plugins=NodeRestriction"],
      ["--disable-admission-plugins=NodeRestriction", "--enable-admission-plugins="],
    ],
    [["--secure-port=9443", "--v=1"], ["--v=1"]],
  ];
  for (const [given, effective] of cases)
    it(given!.join(" "), () => void expect(effectiveFlags("apiServer", given!)).to.deep.equal(effective));

  it("warn of a managed one, with the argument to use", () => {
    expect(ignoredFlagWarnings("apiServer", "x", ["--service-cluster-ip-range=1", "--v=1"])).to.deep.equal([
      "--service-cluster-ip-range in x is ignored, since the cluster depends on it. Use networking.serviceSubnet.",
    ]);
  });

  it("route resources to other etcds", () => {
    const resourceServers = [
      { resource: "events", endpoints: ["a", "https://b"] },
      { resource: "/pods", endpoints: ["c"] },
    ];
    expect(etcdOverrides(cluster({ etcd: { resourceServers } }).etcd.resourceServers)).to.deep.equal([
      "--etcd-servers-overrides=/events#https://a;https://b,/pods#https://c",
    ]);
  });
});

describe("probes", () => {
  it("cascade by type and by field, and 0 is a value", () => {
    const global = { readiness: { periodSeconds: 20, timeoutSeconds: 2 }, startup: { initialDelaySeconds: 5 } };
    expect(
      cascadeProbes(global, {
        readiness: { periodSeconds: 30 },
        startup: { initialDelaySeconds: 0 },
        liveness: { periodSeconds: 10 },
      }),
    ).to.deep.equal({
      readiness: { periodSeconds: 30, timeoutSeconds: 2 },
      startup: { initialDelaySeconds: 0 },
    });
  });

  it("refuse what Kubernetes would", () => {
    expect(() => cluster({ probes: { liveness: { successThreshold: 2 } } })).to.throw(
      /probes\.liveness\.successThreshold must be 1/,
    );
    expect(() => cluster({ scheduler: { probes: { readiness: { periodSeconds: 0 } } } })).to.throw(
      /scheduler\.probes\.readiness\.periodSeconds must be a whole number from 1/,
    );
  });
});
