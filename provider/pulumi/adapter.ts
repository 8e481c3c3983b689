// Turns a Definition into what Pulumi's dynamic provider calls.
import { isDeepStrictEqual } from "node:util";
import type { dynamic } from "@pulumi/pulumi";
import { InvalidInput } from "../config/schema/parse";
import { slownessOf } from "../config/settings";
import { asJson, type Bag, omit, pick } from "../config/values/objects";
import { hasUnknown } from "../config/values/unknown";
import { HostError, messageOf } from "../errors";
import { textsOf } from "../plan/actions";
import { changedPaths } from "../plan/changes";
import { takeLease } from "../runtime/lease";
import { perRun, type Run } from "../runtime/run";
import { WindowClosed } from "../runtime/window";
import {
  hasUnfinishedWork,
  type Kind,
  observedKeysOf,
  pendingIf,
  progressSchema,
  refuseNewerState,
  STATE_VERSION,
} from "../stored/state";
import { FORMER_INPUTS, migratedState } from "../stored/state-migrations";
import type { Change, Definition, Named, Raw, State } from "./definition";
import type { Engine } from "./engine";
import { unpacked } from "./packing";
import { held, isPaused, PAUSED_DELETION } from "./pause";
import { IS_PREVIEW } from "./preview";
import { ResourcePreview } from "./resource-preview";
import { comparablePaths, hideSecrets, markCopies, seal } from "./secrets";
import { dependsOnFailure } from "./skipped";
import { newTask, type ResourceTask } from "./task";

const DISPLAY_ONLY = [...FORMER_INPUTS, "drift", "flags"];
/** Inputs that are there for the display or for Pulumi, and never a reason to update. */
const INCIDENTAL = [...DISPLAY_ONLY, "foreignFlags", "resourceUrn", "__provider", "stateVersion"];
/** Short, so that a refresh reports a cluster that is down instead of waiting for it. */
const READ_SECONDS = 10;

/** By URN: whether each resource that this run's program declares is paused. */
const pausedByUrn = perRun(() => new Map<unknown, boolean>());
/** By URN: the checks that a resource's `check` left for its `diff`, which alone is given the state. */
const stateChecks = perRun(() => new Map<string, (state: Bag) => void>());

/**
 * Redacts an error for display. For some calls Pulumi prints "<error>: <stack>" beside the message, so both are
 * replaced with short labels.
 */
function presentable({ secrets }: Run, error: unknown, title: string, call: string): Error {
  const isBug = error instanceof TypeError || error instanceof RangeError || error instanceof SyntaxError;
  const message = isBug ? `This is a bug in pulumi-kubeadm. Please report it:\n${error.stack}` : messageOf(error);
  const phase = error instanceof HostError && error.phase ? `\nThe step that failed: ${error.phase}.` : "";
  return Object.assign(new Error(secrets.redact(message + phase)), { stack: `${call} failed`, toString: () => title });
}

function received({ secrets }: Run, properties: Bag): void {
  hideSecrets(secrets, properties);
  refuseNewerState(properties);
}

export function adapt<Inputs extends object, Observed extends object, Sent>(
  run: Run,
  engine: Engine,
  kind: Kind,
  definition: Definition<Inputs, Observed, Sent>,
): dynamic.ResourceProvider<Bag, Bag> {
  // Pulumi passes untyped property maps. These casts are safe because this package wrote the maps: the SDK builds the
  // raw inputs, `check` returns the inputs, and `create` and `update` return the state. Parsing them again would
  // reject the unknown values of a preview.
  type Checked = Bag & Named & Inputs & Partial<Observed> & { drift?: string[] };
  type Stored = Bag & State<Inputs, Observed>;
  const asRaw = (properties: Bag): Raw<Sent> => properties as Raw<Sent>;
  const asInputs = (properties: Bag): Checked => properties as Checked;
  const asState = (properties: Bag): Stored => migratedState(kind, properties) as Stored;

  const declared = pausedByUrn(run);
  const redact = (text: string): string => run.secrets.redact(text);
  const warn = (urn: string, text: string): Promise<void> => engine.warn(urn, redact(text));
  const notInputs = [...observedKeysOf(kind), ...Object.keys(progressSchema.shape)];
  const inputsOf = (state: Bag): Bag => omit(state, notInputs);
  const differences = (olds: Bag, news: Bag): string[] =>
    changedPaths(
      omit(inputsOf(olds), INCIDENTAL),
      omit<Bag, string>({ ...news, secretPaths: comparablePaths(olds, news) }, INCIDENTAL),
    );
  const outputs = (inputs: Bag, ...rest: object[]): Bag =>
    seal(asJson(rest.reduce<Bag>((all, more) => ({ ...all, ...more }), omit(inputs, DISPLAY_ONLY))));
  const taskOn = (properties: Bag, { isRead = false } = {}): ResourceTask => {
    const inputs = asInputs(properties);
    const timeouts = definition.timeouts(inputs);
    const slowness = slownessOf(timeouts);
    const short = `${READ_SECONDS * slowness}s`;
    const limits = isRead ? { ...timeouts, connect: short, retry: short } : timeouts;
    return newTask(run, engine, inputs.resourceUrn, limits, slowness);
  };
  const changeOf = (id: string, state: Bag, news: Bag): Change<Inputs, Observed> => ({
    id,
    state: asState(state),
    news: asInputs(news),
    changed: differences(state, news),
    isDeclared: declared.has(news.resourceUrn),
  });

  /**
   * Runs one provider call, and redacts its errors. `halfDone` returns the partial state to record if the call fails.
   */
  async function guarded<T>(
    call: string,
    given: [Bag] | [Bag, Bag],
    action: () => T | Promise<T>,
    halfDone?: () => { id: string; properties: Bag } | undefined,
  ): Promise<T> {
    try {
      for (const properties of given) received(run, properties);
      return await action();
    } catch (cause) {
      const [olds, latest = olds] = given;
      const error = presentable(run, cause, `${kind} "${String(latest.name)}"`, call);
      const partial = halfDone?.();
      throw partial ? Object.assign(error, partial, { reasons: [error.message] }) : error;
    }
  }

  const realDifferences = (olds: Bag, news: Bag): string[] =>
    differences(olds, news).filter((path) => path !== "paused");

  const preview = new ResourcePreview(run, engine, kind, definition, (olds, news) =>
    realDifferences(olds as Bag, news as Bag),
  );

  async function check(olds: Bag, raw: Raw<Sent>): Promise<dynamic.CheckResult<Bag>> {
    const previous = olds.stateVersion === undefined ? undefined : asInputs(olds);
    if (dependsOnFailure(kind, raw)) {
      definition.onFailedCreate?.();
      return { inputs: seal(previous ? olds : pick(raw, ["name", "resourceUrn"])) };
    }
    const warnings: string[] = [];
    try {
      const merged = {
        ...definition.check(
          raw,
          previous,
          (text) => warnings.push(text),
          (later) => stateChecks(run).set(raw.resourceUrn, (state) => later(asState(state))),
        ),
        ...pick<Named, keyof Named>(raw, ["name", "resourceUrn", "secretPaths"]),
      };
      const inputs = markCopies(
        raw,
        asJson({ ...merged, ...definition.shown?.(merged, previous ?? {}), stateVersion: STATE_VERSION }),
      );
      declared.set(merged.resourceUrn, isPaused(inputs));
      for (const warning of warnings) await warn(merged.resourceUrn, warning);
      if (run.declared.isPreview && !isPaused(inputs)) await preview.checked(raw, asInputs(inputs), previous);
      if (!previous && isPaused(inputs)) await warn(merged.resourceUrn, "It is paused, so setting it up is held.");
      if (!previous || !isPaused(inputs)) return { inputs: seal(inputs) };
      const plan = textsOf(preview.planOf(raw, { ...previous, pending: previous.drift }, asInputs(inputs)));
      const kept = asJson(held(omit(olds, FORMER_INPUTS), inputs));
      const what =
        plan.length > 0
          ? plan
          : differences(kept, inputs)
              .filter((path) => path !== "secretPaths")
              .map((path) => `change ${path}`);
      if (what.length > 0) await warn(merged.resourceUrn, `It is paused, so this is held: ${what.join("; ")}.`);
      return { inputs: seal(kept) };
    } catch (error) {
      if (!(error instanceof InvalidInput)) throw error;
      // `property` stays empty, because the engine would print the named property's value, which may be secret.
      return { failures: error.problems.map((reason) => ({ property: "", reason: redact(reason) })) };
    }
  }

  async function looking(change: Change<Inputs, Observed>): Promise<boolean> {
    const task = taskOn(change.news as Bag);
    const hasFound = await definition.look?.(task, change);
    await task.clear();
    return !!hasFound;
  }

  async function takeTurn(task: ResourceTask, properties: Bag): Promise<void> {
    const { ssh, controlPlanes } = definition.leasedOn(asInputs(properties));
    await takeLease({ task, ssh }, controlPlanes);
  }

  async function diff(id: string, state: Bag, news: Bag): Promise<dynamic.DiffResult> {
    const change = changeOf(id, state, news);
    const { replaces = [], updates = change.changed.length > 0, warning } = definition.diff(change);
    if (replaces.length === 0) stateChecks(run).get(change.news.resourceUrn)?.(state);
    // A paused resource keeps its old inputs, so a replacement here means that its machine is about to be deleted.
    if (isPaused(news) && replaces.length > 0) throw new Error(`${kind} "${String(state.name)}" ${PAUSED_DELETION}`);
    const { unread = false, isWaiting = false } = change.state;
    if (isPaused(news)) return { changes: unread || changedPaths(state, asJson(held(state, news))).length > 0 };
    if (warning) await warn(change.news.resourceUrn, warning);
    const mayLook =
      definition.look && replaces.length === 0 && change.isDeclared && !run.declared.isPreview && !hasUnknown(news);
    const hasFound = !!mayLook && (await looking(change));
    const changes =
      replaces.length > 0 || updates || unread || isWaiting || hasFound || hasUnfinishedWork(change.state);
    if (changes && replaces.length === 0) await preview.updating(change.state, change.news);
    return { changes, replaces };
  }

  async function read(id: string, state: Bag): Promise<dynamic.ReadResult<Bag>> {
    const task = taskOn(state, { isRead: true });
    const { pending: before = [], needs: neededBefore } = asState(state);
    let unread: true | undefined;
    // A refresh has only the old inputs. Failing it would block the very edit that fixes the problem, such as a new SSH
    // key or a restore.
    const found = await definition.read(task, id, asState(state)).catch(async (error: unknown) => {
      if (!(error instanceof HostError)) throw error;
      unread = definition.isFatalToRead?.(error) || undefined;
      await task.warn(
        `Left as it was last seen${unread ? ", and `pulumi up` fails until this is fixed" : ""}. ${error.message}`,
      );
      return { drift: before, needs: neededBefore, observed: undefined };
    });
    if (found === "gone") return {};
    const drift = found.drift.length > 0 ? found.drift.map(redact) : undefined;
    const [was, now] = [asState(state), { ...asState(state), ...found.observed }];
    const props = outputs(now, { pending: drift, needs: pendingIf([], found.needs).needs, unread });
    // Pulumi's diff shows only inputs, so drift is returned as an input too.
    const [shownBefore, shown] = [was, now].map((one) => asJson({ ...definition.shown?.(one, one) }));
    if (isDeepStrictEqual([drift ?? [], shown], [before, shownBefore])) return { id, props };
    return { id, props, inputs: seal(asJson({ ...inputsOf(state), ...shown, drift })) };
  }

  async function updated(task: ResourceTask, id: string, state: Bag, news: Bag): Promise<Bag> {
    const change = changeOf(id, state, news);
    try {
      return { ...news, ...(await definition.update(task, change)) };
    } catch (error) {
      if (!(error instanceof WindowClosed)) throw error;
      const plan = textsOf(definition.plan(change.changed, change.news, change.state));
      await task.warn(`${error.message}${plan.length > 0 ? ` Left to do: ${plan.join("; ")}.` : ""}`);
      return { ...omit(held(asState(state), news), ["unread"]), ...error.observed, isWaiting: true };
    }
  }

  /** Repeats a read that the last refresh could not make. */
  async function readAgain(id: string, state: Bag): Promise<void> {
    await definition.read(taskOn(state, { isRead: true }), id, asState(state)).catch((error: unknown) => {
      if (!(error instanceof HostError) || definition.isFatalToRead?.(error)) throw error;
    });
  }

  return {
    check(olds, sent) {
      const { [IS_PREVIEW]: isPreview, ...raw } = unpacked(sent);
      run.declared.isPreview = isPreview === true;
      return guarded("check", [olds, raw], () => check(olds, asRaw(raw)));
    },
    diff: (id, state, news) => guarded("diff", [state, news], () => diff(id, state, news)),
    // Pulumi finds this provider through a property of the state, so `read` is never called without state.
    read: (id, state = {}) => guarded("refresh", [state], () => read(id, state)),
    delete: (id, state) =>
      guarded("delete", [state], async () => {
        // The run that unpauses a resource may also replace it.
        if (isPaused(state) && declared.get(state.resourceUrn) !== false)
          throw new Error(`${kind} "${String(state.name)}" ${PAUSED_DELETION}`);
        const task = taskOn(state);
        await takeTurn(task, state);
        await definition.delete(task, id, asState(state));
        await task.finish();
      }),
    create(news) {
      const task = taskOn(news);
      let partial: { id: string; properties: Bag } | undefined;
      const recordAs = (id: string, observed: Observed): void => {
        partial = { id, properties: outputs(news, observed, { incomplete: true }) };
      };
      const create = async (): Promise<dynamic.CreateResult<Bag>> => {
        if (!isPaused(news)) await takeTurn(task, news);
        const { id, observed } = await definition.create({ task, recordAs }, asInputs(news));
        await task.finish();
        return { id, outs: outputs(news, observed) };
      };
      return guarded("create", [news], create, () => {
        definition.onFailedCreate?.();
        return task.hasChanged ? partial : undefined;
      });
    },
    update(id, state, news) {
      const task = taskOn(news);
      const update = async (): Promise<dynamic.UpdateResult<Bag>> => {
        if (!isPaused(news)) await takeTurn(task, news);
        const result = isPaused(news) ? omit(held(state, news), ["unread"]) : await updated(task, id, state, news);
        if (state.unread) await readAgain(id, result);
        if (!isPaused(news)) await task.finish();
        return { outs: outputs(result) };
      };
      return guarded("update", [state, news], update, () =>
        task.hasChanged
          ? { id, properties: outputs(asState(state), { incomplete: true }, pendingIf([], task.needs)) }
          : undefined,
      );
    },
  };
}
