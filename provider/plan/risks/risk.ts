// A risk is a reason not to begin an upgrade. The program can accept it by its id.
import { unique } from "../../config/values/objects";
import type { Explanation } from "../../errors";
import { someOf } from "../summary";

export interface Risk extends Explanation {
  /** Its kind, and then what it concerns, such as "budget/default/web". It is the same from run to run. */
  id: string;
}

/** The start of an id stands for all ids below it. */
export const isAccepted = ({ id }: Risk, accepted: string[] = []): boolean =>
  accepted.some((one) => `${id}/`.startsWith(one.replace(/\/?$/, "/")));

export const describeRisk = ({ id, problem, because, next }: Risk): string =>
  `${id}: ${problem}${because ? `: ${because}` : ""}. ${next}`;

/** One risk for each id, which names all the nodes that have it. */
export function onNodes(found: (Risk & { node: string })[]): Risk[] {
  return unique(found.map(({ id }) => id)).map((id) => {
    const same = found.filter((one) => one.id === id);
    const { problem, next } = same[0]!;
    return { id, problem: `${problem}, on ${someOf(unique(same.map(({ node }) => node)))}`, next };
  });
}
