// A dynamic provider's own output lands on the Stack's row. The engine's log service takes a resource's URN.
import { createRequire } from "node:module";
import type * as Grpc from "@grpc/grpc-js";
import { EngineClient } from "@pulumi/pulumi/proto/engine_grpc_pb";
import { GetRootResourceRequest, LogRequest, LogSeverity } from "@pulumi/pulumi/proto/engine_pb";
import type { Timeouts } from "../config/settings";
import { messageOf } from "../errors";
import type { Task } from "../runtime/task";
import { redact } from "../redaction";
import { stepRecorder, TIMELINE_VARIABLE } from "./timeline";

const WATCH_MS = 1000;

let client: EngineClient | undefined;

function engine(): EngineClient {
  if (client) return client;
  const grpc = createRequire(require.resolve("@pulumi/pulumi"))("@grpc/grpc-js") as typeof Grpc;
  client = new EngineClient(process.argv.at(-1)!, grpc.credentials.createInsecure());
  // A killed CLI leaves this process running. It must not go on changing hosts behind the next run's back.
  const stopIfOrphaned = (error: Grpc.ServiceError | null): unknown =>
    error?.code === grpc.status.UNAVAILABLE && process.exit(1);
  setInterval(() => client!.getRootResource(new GetRootResourceRequest(), stopIfOrphaned), WATCH_MS).unref();
  return client;
}

function log(urn: string, severity: LogSeverity, text: string): Promise<void> {
  const request = new LogRequest().setUrn(urn).setSeverity(severity).setMessage(redact(text));
  request.setEphemeral(severity === LogSeverity.INFO);
  return new Promise((resolve) => engine().log(request, () => resolve()));
}

export const warn = (urn: string, text: string): Promise<void> => log(urn, LogSeverity.WARNING, text);

/** A row keeps its last message. */
const DONE = "done";

export function newTask(urn: string, timeouts: Timeouts): Task & { finish(): Promise<void> } {
  const record = stepRecorder(urn.split("::").at(-1)!);
  let shown: string | undefined;
  engine();
  return {
    timeouts,
    hasChanged: false,
    async report(text) {
      if (text === shown) return;
      record(redact(text));
      await log(urn, LogSeverity.INFO, (shown = text));
    },
    warn: (text) => warn(urn, text),
    async finish() {
      try {
        record();
      } catch (error) {
        await warn(urn, `Cannot write the timeline: ${messageOf(error)}. Correct ${TIMELINE_VARIABLE}.`);
      }
      await log(urn, LogSeverity.INFO, DONE);
    },
  };
}
