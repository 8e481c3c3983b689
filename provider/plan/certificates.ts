import { milliseconds } from "../config/duration";

export interface Lifetimes {
  validity: string;
  renewBefore?: string;
}

const DEFAULT_LEAD_MS = milliseconds("30d");

/** `expiresAt` is an ISO date. By default, renewal is due 30 days before it, or a third of the validity if that is less. */
export function isRenewalDue(
  expiresAt: string | undefined,
  { validity, renewBefore }: Lifetimes,
  now = Date.now(),
): boolean {
  const lead = renewBefore ? milliseconds(renewBefore) : Math.min(DEFAULT_LEAD_MS, milliseconds(validity) / 3);
  return !!expiresAt && Date.parse(expiresAt) - lead <= now;
}

export const hasExpired = (expiresAt: string | undefined, now = Date.now()): boolean =>
  !!expiresAt && Date.parse(expiresAt) <= now;
