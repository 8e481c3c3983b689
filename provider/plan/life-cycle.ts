// What a manifest's annotations say of when its objects are made and deleted, in the words of the tools that it was written for.
import type { KubeObject } from "../config/values/manifests";

type Annotated = { metadata: Pick<KubeObject["metadata"], "annotations"> };

const wordsOf = ({ metadata }: Annotated, annotation: string): string[] =>
  String(metadata.annotations?.[annotation] ?? "")
    .split(",")
    .map((word) => word.trim().toLowerCase())
    .filter(Boolean);

const KEEP_MARKS = {
  "helm.sh/resource-policy": ["keep"],
  "argocd.argoproj.io/sync-options": ["prune=false", "delete=false"],
  "kustomize.toolkit.fluxcd.io/prune": ["disabled"],
  "cli-utils.sigs.k8s.io/on-remove": ["keep"],
  "client.lifecycle.config.k8s.io/deletion": ["detach"],
  "kapp.k14s.io/delete-strategy": ["orphan"],
};

/** The annotation that keeps the object from being deleted, if it has one. */
export const keepMarkOf = (object: Annotated): string | undefined =>
  Object.entries(KEEP_MARKS).find(([name, words]) => wordsOf(object, name).some((word) => words.includes(word)))?.[0];

export type Occasion = "install" | "upgrade" | "delete";
export type HookEvent = `${"pre" | "post"}-${Occasion}`;

const ARGO_EVENTS: Record<string, HookEvent[] | undefined> = {
  presync: ["pre-install", "pre-upgrade"],
  postsync: ["post-install", "post-upgrade"],
  predelete: ["pre-delete"],
  postdelete: ["post-delete"],
};
/** Hooks of these events are applied with the other objects. */
const ORDINARY = ["crd-install", "sync"];

/** Empty for an ordinary object. An event such as "test" never comes. */
function eventsOf(object: KubeObject): string[] {
  const ofArgo = wordsOf(object, "argocd.argoproj.io/hook").flatMap((word) => ARGO_EVENTS[word] ?? word);
  const ofHelm = wordsOf(object, "helm.sh/hook");
  const events = ofHelm.length > 0 ? ofHelm : ofArgo;
  return events.some((event) => ORDINARY.includes(event)) ? [] : events;
}

export const isHook = (object: KubeObject): boolean => eventsOf(object).length > 0;

/** The objects that the cluster may have while the manifests are installed. */
export const installedObjects = (objects: KubeObject[]): KubeObject[] =>
  objects.filter((one) => !isHook(one) || eventsOf(one).some((event) => /^(pre|post)-(install|upgrade)$/.test(event)));

const weightOf = (hook: KubeObject): number =>
  Number([...wordsOf(hook, "helm.sh/hook-weight"), ...wordsOf(hook, "argocd.argoproj.io/sync-wave")][0]) || 0;

export const runsToCompletion = ({ kind }: KubeObject): boolean => kind === "Job" || kind === "Pod";

/** In the order of running. Among those of one weight, a Job comes after what it may need. */
export const hooksOf = (objects: KubeObject[], event: HookEvent): KubeObject[] =>
  objects
    .filter((one) => eventsOf(one).includes(event))
    .sort(
      (a, b) =>
        weightOf(a) - weightOf(b) ||
        Number(runsToCompletion(a)) - Number(runsToCompletion(b)) ||
        a.metadata.name.localeCompare(b.metadata.name, "en"),
    );

export const endsWithItsEvent = (hook: KubeObject): boolean =>
  wordsOf(hook, "helm.sh/hook-delete-policy").includes("hook-succeeded") ||
  wordsOf(hook, "argocd.argoproj.io/hook-delete-policy").includes("hooksucceeded");
