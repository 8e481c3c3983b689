import { expect } from "chai";
import { addressOf } from "../fake/world";
import { program, runningCluster } from "./support";

describe("the summary of 3 + 1", () => {
  const apiServer = { extraArgs: ["--event-ttl=2h"] };

  it("says that the API stays up through a restart of its servers", async () => {
    const stack = await runningCluster();
    expect(await stack.summary(program({ cluster: { apiServer } }))).to.deep.equal([
      'Cluster "main" will change, in this order:',
      "1. a, b and c, one at a time: restart kube-apiserver",
      "The API stays up.",
    ]);
  });

  it("says that the API pauses if its endpoint is one control plane's address", async () => {
    const endpoint = `${addressOf("h2")}:6443`;
    const stack = await runningCluster(program({ cluster: { endpoint } }));
    expect(await stack.summary(program({ cluster: { endpoint, apiServer } }))).to.include(
      "The API pauses, since b is its endpoint.",
    );
  });

  it("warns that containerd may restart for the first mirror, and not for a second", async () => {
    const mirroring = (...registries: string[]) =>
      program({
        cluster: {
          install: {
            registries: Object.fromEntries(registries.map((one) => [one, { mirrors: ["https://mirror.example.com"] }])),
          },
        },
      });
    const stack = await runningCluster();
    expect((await stack.summary(mirroring("docker.io"))).join()).to.include("restart containerd if");
    await stack.up(mirroring("docker.io"));
    expect(await stack.summary(mirroring("docker.io", "quay.io"))).to.deep.equal([
      'Cluster "main": only settings change, and nothing restarts.',
    ]);
  });
});
