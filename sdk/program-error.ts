import { RunError } from "@pulumi/pulumi";

/**
 * An error for a mistake in the user's program. The stack is replaced by the message, since Pulumi prints the stack of
 * any error that is thrown after the program's first `await`.
 */
export const programError = (message: string): Error => Object.assign(new RunError(message), { stack: message });
