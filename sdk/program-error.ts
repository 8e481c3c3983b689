import { RunError } from "@pulumi/pulumi";

/** A mistake in the user's program. Once that has yielded, Pulumi prints an error's stack, whatever its class. */
export const programError = (message: string): Error => Object.assign(new RunError(message), { stack: message });
