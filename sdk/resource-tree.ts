// All the resources of the program. Pulumi's types leave out the fields that are read here, and its public
// `registerStackTransformation` misses the children of every resource that has been declared already.
import * as pulumi from "@pulumi/pulumi";
import { nextTurn } from "./node-registry";

type TreeNode = pulumi.Resource & {
  __childResources?: Set<TreeNode>;
  __protect?: boolean;
  __transformations?: pulumi.ResourceTransformation[];
};

const withDescendants = (resource: TreeNode): TreeNode[] => [
  resource,
  ...[...(resource.__childResources ?? [])].flatMap(withDescendants),
];

/** The Stack, and all that has been declared in it so far. */
function declaredResources(): TreeNode[] {
  const stack = pulumi.runtime.getStackResource();
  return stack ? withDescendants(stack) : [];
}

/** Shows `watch` every resource that is declared from now on. */
export function watchNewResources(watch: pulumi.ResourceTransformation): void {
  for (const resource of declaredResources())
    resource.__transformations = [...(resource.__transformations ?? []), watch];
}

/** The resources that are `isWanted`, once they are registered, with those that an `apply` on their outputs declares. */
export function registeredResources(
  isWanted: (resource: pulumi.Resource) => boolean,
): pulumi.Output<pulumi.Resource[]> {
  const list = (): pulumi.Resource[] => declaredResources().slice(1).filter(isWanted);
  const known = list();
  return pulumi
    .all(known.map(({ urn }) => urn))
    .apply(nextTurn)
    .apply(() => (list().length > known.length ? registeredResources(isWanted) : pulumi.output(known)));
}

/** By its own option, or by a parent's. */
export const isProtected = (resource: TreeNode): boolean =>
  resource.__protect ?? declaredResources().some((one) => !!one.__childResources?.has(resource) && isProtected(one));
