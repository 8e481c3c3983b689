import { expect } from "chai";
import type { Pod } from "../../provider/plan/objects";
import { lastingFailure } from "../../provider/plan/workloads";

describe("a container that cannot be configured", () => {
  const cases: [string, boolean][] = [
    ['secret "missing" not found', true],
    ["services have not yet been read at least once, cannot construct envvars", false],
    ["failed to sync configmap cache: timed out waiting for the condition", false],
  ];
  for (const [message, isLasting] of cases)
    it(`${isLasting ? "ends a wait" : "is waited for"} with: ${message}`, () => {
      const waiting = { reason: "CreateContainerConfigError", message };
      const status = { containerStatuses: [{ restartCount: 0, state: { waiting } }] };
      const pod = { metadata: { name: "a", namespace: "b" }, spec: { nodeName: "h1" }, status } as unknown as Pod;
      expect(lastingFailure(pod) !== undefined).to.equal(isLasting);
    });
});
