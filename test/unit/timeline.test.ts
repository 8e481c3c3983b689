import { expect } from "chai";
import { timelineSvg } from "../../provider/plan/timeline";

describe("a timeline", () => {
  it("has a bar in proportion for each step, and keeps their text as text", () => {
    const svg = timelineSvg(
      [
        { row: "w-10", step: "run <hook> & wait", start: 0, end: 10 },
        { row: "w-2", step: "kubeadm join", start: 10, end: 30 },
      ],
      { commands: 0, requests: 0 },
    );
    const bars = [...svg.matchAll(/<rect x="[\d.]+" y="(\d+)" width="([\d.]+)"/g)].map(([, y, width]) => [
      Number(y),
      Number(width),
    ]);
    expect(bars[1]![1]).to.equal(2 * bars[0]![1]!);
    expect(bars[1]![0]).to.be.below(bars[0]![0]!);
    expect(svg).not.to.include("<hook>");
  });
});
