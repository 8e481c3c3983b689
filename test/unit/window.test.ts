import { expect } from "chai";
import fc from "fast-check";
import { isOpen } from "../../provider/config/values/window";
import { clusterSettings } from "../support/settings";

const windowOf = (window: object) => clusterSettings("c", { version: "1.37.2", window }).window!;

describe("a window", () => {
  const night = { days: [" sat"], from: "22:00", to: "4:00" };
  // 2027-01-02 is a Saturday.
  const cases: [object, string, boolean][] = [
    [night, "2027-01-02T21:59:59Z", false],
    [night, "2027-01-02T22:00:00Z", true],
    [night, "2027-01-03T00:00:00Z", true],
    [night, "2027-01-03T04:00:00Z", false],
    [night, "2027-01-03T23:00:00Z", false],
    [night, "2027-01-02T01:00:00Z", false],
    [{ ...night, days: ["SUNDAY"] }, "2027-01-04T01:00:00Z", true],
    [{ ...night, timeZone: "Asia/Tokyo" }, "2027-01-02T13:00:00Z", true],
    [{ from: "09:00", to: "10:00", timeZone: "Europe/Berlin" }, "2027-07-01T07:30:00Z", true],
    [{ from: "09:00", to: "10:00", timeZone: "Europe/Berlin" }, "2027-01-01T07:30:00Z", false],
    [{ days: ["Sat"], from: "00:00", to: "24:00" }, "2027-01-02T23:59:59Z", true],
    [{ days: ["Sat"], from: "22:00", to: "00:00" }, "2027-01-03T00:00:00Z", false],
  ];
  for (const [given, time, expected] of cases)
    it(`${JSON.stringify(given)} is ${expected ? "open" : "closed"} at ${time}`, () =>
      void expect(isOpen(windowOf(given), Date.parse(time))).to.equal(expected));

  it("is open exactly when the rest of the day is closed", () => {
    const time = fc.nat(1439).map((minutes) => new Date(minutes * 60_000).toISOString().slice(11, 16));
    fc.assert(
      fc.property(time, time, fc.nat(), fc.constantFrom("UTC", "America/St_Johns"), (from, to, seconds, timeZone) => {
        fc.pre(from !== to);
        return (
          isOpen({ from, to, timeZone }, seconds * 1000) !== isOpen({ from: to, to: from, timeZone }, seconds * 1000)
        );
      }),
    );
  });

  const refused: [object, string][] = [
    [{ ...night, days: ["Mon-Fri"] }, "List each day by itself"],
    [{ ...night, days: ["S"] }, "is not a day of the week"],
    [{ ...night, from: 1320 }, "must be a time in quotes"],
    [{ ...night, from: "10pm" }, "24-hour clock"],
    [{ ...night, timeZone: "Berlin" }, "is not a time zone"],
    [{ ...night, to: "22:00" }, "are the same"],
    [{ from: "22:00" }, "window.to is required"],
  ];
  for (const [given, message] of refused)
    it(`refuses ${JSON.stringify(given)}`, () => void expect(() => windowOf(given)).to.throw(message));
});
