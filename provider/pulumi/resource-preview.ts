// Shows in a preview what an update will do: on the resource's row, and in its cluster's summary. The words are logged,
// and are no input, since Pulumi would compare an input with the last run's.
import { type Action, disrupts, present, textsOf } from "../plan/actions";
import type { PlannedChange } from "../plan/summary";
import type { Run } from "../runtime/run";
import type { Kind, Progress } from "../stored/state";
import type { Definition, Named, Raw } from "./definition";
import type { Engine } from "./engine";
import { previewOf } from "./preview";

export class ResourcePreview<Inputs extends object, Observed, Sent> {
  /** By URN: what the SDK sent to each resource that waits for its diff. */
  private readonly sent = new Map<string, Raw<Sent>>();

  constructor(
    private readonly run: Run,
    private readonly engine: Engine,
    private readonly kind: Kind,
    private readonly definition: Definition<Inputs, Observed, Sent>,
    private readonly differences: (olds: Inputs, news: Inputs) => string[],
  ) {}

  planOf(raw: Raw<Sent>, olds: Inputs & Partial<Observed> & Progress, news: Inputs): Action[] {
    const changed = this.differences(olds, news);
    return present([
      ...this.definition.plan(changed, news, olds),
      ...(olds.pending ?? []).map((difference) => disrupts(`fix: ${difference}`, { isFix: true })),
      olds.incomplete && { brief: "fix: the last run did not finish", isFix: true },
      ...((changed.length > 0 && this.definition.origins?.(raw, changed, news, olds)) || []),
    ]);
  }

  /** `olds` is unset for a resource that is new, or that replaces another. */
  async checked(raw: Raw<Sent>, news: Named & Inputs, olds: Inputs | undefined): Promise<void> {
    const preview = previewOf(this.run, this.definition.place(news).cluster);
    if (this.kind === "Cluster") preview.urn = news.resourceUrn;
    if (olds) this.sent.set(news.resourceUrn, raw);
    else this.note(news, { actions: this.definition.creation?.(news) ?? [], isNew: true });
    // Pulumi checks a replacement twice.
    const summary = !preview.isShown && this.definition.summary?.(raw, news, olds);
    if (!summary) return;
    preview.isShown = true;
    await this.engine[summary.losesData ? "warn" : "inform"](
      preview.urn ?? news.resourceUrn,
      this.run.secrets.redact(summary.text),
    );
  }

  /** Does nothing outside a preview. */
  async updating(state: Inputs & Observed & Progress, news: Named & Inputs): Promise<void> {
    const raw = this.sent.get(news.resourceUrn);
    if (!raw) return;
    const actions = this.planOf(raw, state, news);
    this.note(news, { actions });
    const texts = textsOf(actions);
    if (texts.length > 0)
      await this.engine.status(
        news.resourceUrn,
        this.run.secrets.redact(`plan for ${news.name}: ${texts.join(" | ")}`),
      );
  }

  private note(news: Named & Inputs, change: Pick<PlannedChange, "actions" | "isNew">): void {
    const { cluster, ...share } = this.definition.place(news);
    previewOf(this.run, cluster).changes.set(news.resourceUrn, {
      kind: this.kind,
      name: news.name,
      ...share,
      ...change,
    });
  }
}
