// Logs through the engine's gRPC service, which can put a message on a resource's own row. What a dynamic provider
// prints itself lands on the Stack's row.
import type * as Grpc from "@grpc/grpc-js";
import { createRequire } from "node:module";
import { EngineClient } from "@pulumi/pulumi/proto/engine_grpc_pb";
import { GetRootResourceRequest, LogRequest, LogSeverity } from "@pulumi/pulumi/proto/engine_pb";

const WATCH_MS = 1000;

/** The Pulumi engine, as resources speak to it. */
export interface Engine {
  /** Called before any work on hosts. */
  connect(): void;
  /** Replaces the text on a resource's row. */
  status(urn: string, text: string): Promise<void>;
  /** Shows a text below the rows. */
  inform(urn: string, text: string): Promise<void>;
  warn(urn: string, text: string): Promise<void>;
}

export class GrpcEngine implements Engine {
  private client: EngineClient | undefined;

  /** `onGone` is called when the engine no longer answers, as when the CLI was killed. */
  constructor(
    private readonly address: string,
    private readonly onGone: () => void,
  ) {}

  connect(): EngineClient {
    if (this.client) return this.client;
    const grpc = createRequire(require.resolve("@pulumi/pulumi"))("@grpc/grpc-js") as typeof Grpc;
    const client = new EngineClient(this.address, grpc.credentials.createInsecure());
    const onAnswer = (error: Grpc.ServiceError | null): unknown =>
      error?.code === grpc.status.UNAVAILABLE && this.onGone();
    setInterval(() => client.getRootResource(new GetRootResourceRequest(), onAnswer), WATCH_MS).unref();
    return (this.client = client);
  }

  status(urn: string, text: string): Promise<void> {
    return this.log(urn, LogSeverity.INFO, text, true);
  }

  inform(urn: string, text: string): Promise<void> {
    return this.log(urn, LogSeverity.INFO, text);
  }

  warn(urn: string, text: string): Promise<void> {
    return this.log(urn, LogSeverity.WARNING, text);
  }

  private log(urn: string, severity: LogSeverity, text: string, isEphemeral = false): Promise<void> {
    const request = new LogRequest().setUrn(urn).setSeverity(severity).setMessage(text);
    request.setEphemeral(isEphemeral);
    return new Promise((resolve) => this.connect().log(request, () => resolve()));
  }
}
