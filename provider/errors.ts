export interface Explanation {
  problem: string;
  because?: string;
  next: string;
}

export const RERUN = "then run `pulumi up` again.";

/** A failure that trying again will not fix. It names the host, the cause and the next action. */
export class HostError extends Error {
  /** The innermost phase of an operation in which it was thrown. */
  phase?: string;

  constructor(
    readonly where: string,
    readonly explanation: Explanation,
  ) {
    const { problem, because, next } = explanation;
    const cause = because ? `${problem}:${because.includes("\n") ? "\n" : " "}${because.trimEnd()}` : problem;
    super(`${where}: ${cause}${/\n|[.!?]$/.test(cause) ? "" : "."}\n${next}`);
  }
}

/** A temporary failure: a lost connection, a restarting API server, a leader change, a rate limit. */
export class TransientError extends HostError {
  constructor(
    where: string,
    explanation: Explanation,
    readonly retryAfterMs = 0,
  ) {
    super(where, explanation);
  }

  /** The same failure once its deadline has passed, so that no outer loop starts the wait again. */
  exhausted(): HostError {
    return new HostError(this.where, this.explanation);
  }
}

/** Nothing answers at the machine's address. */
export class UnreachableError extends HostError {}

/** The machine's address answers with a different host key: a rebuilt machine, or an impostor. */
export class HostKeyError extends HostError {}

/** Has the messages of all the errors, and the `where` and `explanation` of the first. */
export class SeveralErrors extends HostError {
  constructor(errors: HostError[]) {
    const [first] = errors;
    if (!first) throw new TypeError("SeveralErrors needs at least one error.");
    super(first.where, first.explanation);
    this.message = errors.map(({ message }) => message).join("\n");
  }
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** The cause alone, to quote inside another message. */
export const causeOf = (error: unknown): string =>
  error instanceof HostError ? (error.explanation.because ?? error.explanation.problem) : messageOf(error);

export const listed = (items: string[]): string => items.map((item) => `  - ${item}\n`).join("");

/** For `catch`: turns a host's failure into `fallback`, and passes on any other error, such as a bug or a cancellation. */
export const orIfHostError =
  <T>(fallback: T) =>
  (error: unknown): T => {
    if (error instanceof HostError) return fallback;
    throw error;
  };
