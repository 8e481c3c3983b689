import { isIPv6 } from "node:net";
import { canonical } from "../config/values/addresses";
import { milliseconds } from "../config/values/duration";

export interface Lifetimes {
  validity: string;
  renewBefore?: string;
}

const DEFAULT_LEAD_MS = milliseconds("30d");

/** How long before its end a certificate is renewed: by default 30 days, or a third of the validity if that is less. */
export const renewalLeadMs = ({ validity, renewBefore }: Lifetimes): number =>
  renewBefore ? milliseconds(renewBefore) : Math.min(DEFAULT_LEAD_MS, milliseconds(validity) / 3);

/** The last part of the lead, in which the renewal timer waits for nothing, and `pulumi up` steps in for it. */
export const urgentLeadMs = (lifetimes: Lifetimes): number => renewalLeadMs(lifetimes) / 4;

/** How long before their end `pulumi up` renews a control plane's certificates. */
export const controlPlaneLeadMs = (lifetimes: Lifetimes & { autoRenew?: boolean }): number =>
  lifetimes.autoRenew ? urgentLeadMs(lifetimes) : renewalLeadMs(lifetimes);

/** `expiresAt` is an ISO date. */
export const isRenewalDue = (expiresAt: string | undefined, lifetimes: Lifetimes, now = Date.now()): boolean =>
  hasExpired(expiresAt, now + renewalLeadMs(lifetimes));

export const hasExpired = (expiresAt: string | undefined, now = Date.now()): boolean =>
  !!expiresAt && Date.parse(expiresAt) <= now;

const spelled = (name: string): string => (isIPv6(name) ? canonical(name) : name);

/** How the SANs in an API server's certificate differ from those wanted. `standard` are the SANs that kubeadm adds. */
export function nameDifferences(present: string[], wanted: string[], standard: string[]): string[] {
  const outside = (names: string[], others: string[]): string[] =>
    names.map(spelled).filter((name) => !others.map(spelled).includes(name));
  return [
    ...outside(wanted, present).map((name) => `the API server's certificate lacks ${name}`),
    ...outside(present, [...wanted, ...standard]).map((name) => `the API server's certificate has ${name}`),
  ];
}
