import { expect } from "chai";
import type { Pod } from "../../provider/plan/objects";
import { FailureJudge } from "../../provider/plan/pod-failures";

/** The second of a look, and the container's reason, restarts and message. */
type Look = [number, string, number?, string?];

const podOf = ([, reason, restartCount = 0, message = ""]: Look) =>
  ({
    metadata: { name: "a", namespace: "b", uid: "1" },
    spec: { nodeName: "h1" },
    status: { containerStatuses: [{ name: "c", restartCount, state: { waiting: { reason, message } } }] },
  }) as unknown as Pod;

describe("a wait ends", () => {
  const [CONFIG, PULL, CRASH] = ["CreateContainerConfigError", "ImagePullBackOff", "CrashLoopBackOff"];
  const syncing = "failed to sync configmap cache: timed out waiting for the condition";
  const cases: [string, Look[], number?][] = [
    ["at once for an image's name that cannot be", [[0, "InvalidImageName"]], 0],
    [
      "after a minute for a missing Secret",
      [
        [0, CONFIG],
        [50, CONFIG],
        [61, CONFIG],
      ],
      61,
    ],
    [
      "never for a kubelet that fills its caches",
      [
        [0, CONFIG, 0, syncing],
        [99, CONFIG, 0, syncing],
      ],
    ],
    [
      "after a minute of failed pulls",
      [
        [0, "ErrImagePull"],
        [20, PULL],
        [61, PULL],
      ],
      61,
    ],
    [
      "only with a new pull, if the back-off is an earlier run's",
      [
        [0, PULL],
        [99, PULL],
        [200, "ErrImagePull"],
      ],
      200,
    ],
    [
      "at the fourth restart",
      [
        [0, CRASH, 1],
        [40, CRASH, 3],
        [90, CRASH, 4],
      ],
      90,
    ],
    [
      "only with a new crash, if the others are an earlier run's",
      [
        [0, CRASH, 7],
        [99, CRASH, 7],
        [200, CRASH, 8],
      ],
      200,
    ],
  ];
  for (const [title, looks, second] of cases)
    it(title, () => {
      const judge = new FailureJudge(1);
      expect(looks.find((look) => judge.lastingFailure(podOf(look), look[0] * 1000))?.[0]).to.equal(second);
    });
});
