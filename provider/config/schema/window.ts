import { z } from "zod";
import { DAYS } from "../values/window";
import { list, mergedObject, reject } from "./builders";
import { checked } from "./values";

const day = z
  .string()
  .trim()
  .transform(
    (given, context) =>
      DAYS.find((name) => given.length >= 2 && name.toLowerCase().startsWith(given.toLowerCase())) ??
      reject(context, `"${given}" is not a day of the week. List each day by itself, such as ["Sat", "Sun"].`),
  );

const timeOfDay = z
  .string({ error: 'must be a time in quotes, such as "22:00".' })
  .pipe(
    checked(
      (time) => /^(([01]?\d|2[0-3]):[0-5]\d|24:00)$/.test(time),
      'is not a time of day. Use the 24-hour clock, as in "22:00".',
    ),
  )
  .transform((time) => time.padStart(5, "0"));

function isTimeZone(timeZone: string): boolean {
  try {
    return !!new Intl.DateTimeFormat("en", { timeZone });
  } catch {
    return false;
  }
}

export const window = mergedObject(
  {
    days: list(day).min(1, "is empty. List some days, or leave it out for every day."),
    timeZone: checked(isTimeZone, 'is not a time zone. Write one such as "Europe/Berlin".'),
  },
  { from: timeOfDay, to: timeOfDay },
);
