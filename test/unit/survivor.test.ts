import { expect } from "chai";
import { newestOf, type SurvivorData } from "../../provider/procedures/restore/survivor-rules";

describe("the newest survivor", () => {
  const data = (lastTerm: number, lastIndex: number, revision = 10, etcdClusterId = "1"): SurvivorData => ({
    lastTerm,
    lastIndex,
    revision,
    etcdClusterId,
  });
  const cases: [string, SurvivorData, SurvivorData][] = [
    ["has the longer log of one term", data(2, 51), data(2, 50)],
    ["has the later term, and is no leader that was cut off with a longer log", data(3, 50), data(2, 60, 20)],
    ["has missed no restore, although a restore begins a new log", data(2, 5, 2e9, "2"), data(9, 900)],
  ];
  for (const [title, newer, older] of cases)
    it(title, () => expect([newestOf([newer, older]), newestOf([older, newer])]).to.have.members([newer, newer]));
});
