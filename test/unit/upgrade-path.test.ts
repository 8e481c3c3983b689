import { holds } from "../support/seed";
import fc from "fast-check";
import { expect } from "chai";
import { KUBELET_SKEW, minorOf } from "../../provider/config/values/versions";
import { kubeletStops, upgradePath, upgradeRefusal } from "../../provider/plan/upgrade";

const release = (minor: number) => `1.${minor}.2`;
const ALL = [31, 32, 33, 34, 35, 36, 37].map(release);
const minor = fc.integer({ min: 31, max: 37 });

describe("an upgrade through several releases", () => {
  it("takes the newest of each minor release in between, in order, and ignores the rest", () =>
    void expect(
      upgradePath("1.31.4", "1.34.3", ["1.35.0", "1.33.1", "1.32.9", "1.32.10", "1.31.9", "1.34.1"]),
    ).to.deep.equal(["1.32.10", "1.33.1", "1.34.3"]));

  it("is accepted with the line that its refusal prints", () =>
    holds(
      fc.property(minor, minor, fc.subarray(ALL), (from, to, via) => {
        fc.pre(from <= to);
        const [, line] = /upgradeVia: (\[.*\])/.exec(upgradeRefusal(release(from), release(to), via) ?? "") ?? [];
        const full = line ? (JSON.parse(line) as string[]) : via;
        expect(upgradeRefusal(release(from), release(to), full)).to.equal(undefined);
        expect(upgradePath(release(from), release(to), full)).to.have.length(Math.max(1, to - from));
      }),
    ));

  it("keeps each kubelet within its skew, never past its own version, with as few stops as can be", () =>
    holds(
      fc.property(minor, minor, minor, (kubelet, target, cluster) => {
        fc.pre(kubelet <= target && target <= cluster && cluster - target <= KUBELET_SKEW);
        const stops = kubeletStops(release(kubelet), release(target), release(cluster), ALL);
        const versions = [kubelet, ...stops.map(({ version }) => minorOf(version!))];
        for (const [index, { at }] of stops.entries())
          expect(at).to.be.within(versions[index + 1]!, versions[index]! + KUBELET_SKEW);
        expect(versions.at(-1)).to.be.within(cluster - KUBELET_SKEW, target);
        expect(stops).to.have.length(Math.max(0, Math.ceil((cluster - kubelet) / KUBELET_SKEW) - 1));
      }),
    ));
});
