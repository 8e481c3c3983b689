// The hours in which a run may disturb a cluster.

export const DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

export interface MaintenanceWindow {
  days?: string[];
  /** Both are "HH:MM", and so compare as texts. */
  from: string;
  to: string;
  timeZone?: string;
}

/** A window that spans midnight belongs to the day on which it opens. */
export function isOpen({ days = DAYS, from, to, timeZone = "UTC" }: MaintenanceWindow, now: number): boolean {
  const today = new Date(now).toLocaleDateString("en-GB", { timeZone, weekday: "long" });
  const time = new Date(now).toLocaleTimeString("en-GB", { timeZone, timeStyle: "short" });
  if (from < to) return days.includes(today) && from <= time && time < to;
  return time >= from ? days.includes(today) : time < to && days.includes(DAYS.at(DAYS.indexOf(today) - 1)!);
}

export const describeWindow = ({ days, from, to, timeZone = "UTC" }: MaintenanceWindow): string =>
  `${days?.map((day) => day.slice(0, 3)).join(", ") ?? "daily"} from ${from} to ${to} ${timeZone}`;
